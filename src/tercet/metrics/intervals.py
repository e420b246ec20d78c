"""95% confidence intervals that resample identities, since one identity's images err together."""

from dataclasses import dataclass

import numpy as np

from tercet.counting.jit import Array

Interval = tuple[float, float]

_STUDENT = (12.706, 4.303, 3.182, 2.776)


@dataclass(frozen=True)
class Difference:
    """How far a second score lies above a first, on the same queries."""

    value: float
    interval: Interval
    exceeds_noise: bool


def interval(
    scores: Array, identities: Array, rivals: Array | None = None, draws: Array | None = None
) -> Interval:
    """Wilson's interval for the mean of scores from 0 to 1, at their effective sample size.

    If the scores come from random galleries, `draws` says which, and their variance is added.
    """
    mean = float(scores.mean())
    variance, count = _jackknife(scores, identities, rivals)
    if count < 2:
        return 0.0, 1.0
    if draws is not None:
        variance += _jackknife(scores, draws, None)[0]
    # With no spread to go by, as when every query is right, each identity is one observation.
    size = mean * (1 - mean) / variance if variance > 1e-20 else count
    t2 = _student(count - 1) ** 2
    centre = (size * mean + t2 / 2) / (size + t2)
    half = (t2 * (size * mean * (1 - mean) + t2 / 4)) ** 0.5 / (size + t2)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


def difference(
    first: Array, second: Array, identities: Array, rivals: Array | None = None
) -> Difference:
    gains = second - first
    mean = float(gains.mean())
    variance, count = _jackknife(gains, identities, rivals)
    half = _student(count - 1) * variance**0.5 if count > 1 else 2.0
    return Difference(mean, (max(mean - half, -1), min(mean + half, 1)), abs(mean) > half + 1e-12)


def _jackknife(scores: Array, identities: Array, rivals: Array | None) -> tuple[float, int]:
    """The mean's variance, from leaving out each identity in turn, and the number of identities.

    `rivals` is the identity that each query is most easily taken for. Look-alikes fail together,
    so the covariance of each identity with its main rival is added.
    """
    present, codes = np.unique(identities, return_inverse=True)
    count, sizes = len(present), np.bincount(codes)
    if count < 2:
        return 0.0, count
    without = (scores.sum() - np.bincount(codes, scores)) / (len(scores) - sizes)
    shifts = without - without.mean()
    variance = shifts @ shifts
    if rivals is not None:
        known = np.isin(rivals, present)
        pairs, votes = np.unique(
            codes[known] * count + present.searchsorted(rivals[known]), return_counts=True
        )
        own, other = np.divmod(pairs[np.argsort(-votes, kind="stable")], count)
        main = np.unique(own, return_index=True)[1]
        links = np.unique(np.sort([own[main], other[main]], axis=0), axis=1)
        variance += max(0.0, 2 * shifts[links[0]] @ shifts[links[1]])
    return float(variance * (count - 1) / count), count


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t. From 5 degrees of freedom, this series is good to 0.01."""
    if freedom <= len(_STUDENT):
        return _STUDENT[freedom - 1]
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3
