"""At which distance to say yes. docs/thresholds.md explains the method.

A threshold is a quantile of strangers' distances. Two samples of those are at hand: a model's
calibration, and the distances among a gallery's own identities. Where a sample is too small for
the rate that is asked, a power law is fitted to its tail.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

FAR = 0.001
FALSE_ACCEPTS = 0.01
# A threshold below this tells nothing apart: the model gives different identities one vector.
RESOLUTION = 1e-6

# A rate counts as measured once so many pairs of identities are expected within it.
FEWEST_PAIRS = 3
# A gallery says something of strangers from this size on, and as much as a calibration at the next.
FEWEST_ENROLLED, EVEN_ENROLLED = 20, 100
# A calibration's own rates are uncertain. So it raises its exponent, and aims lower than it is
# asked, by these over the root of its number of identities.
CAUTION, RESERVE = 1.0, 2.5
# Bounds on the work of measuring a gallery.
MOST_PROBES, FEWEST_PROBES, MOST_DISTANCES, DISTANCES_AT_ONCE = 4000, 400, 10**8, 1 << 22
# Identities nearer than this share of the usual nearest distance are one photo under two names.
COPY = 0.02


@dataclass(frozen=True)
class Threshold:
    """`estimated` marks one that lies beyond the distances which were measured."""

    value: float
    source: Literal["calibration", "gallery", "calibration and gallery", "publisher"]
    estimated: bool


@dataclass(frozen=True)
class Tail:
    """The distances within which given rates of strangers fall, both in ascending order.

    Beyond the first, distance goes as rate ** exponent. Rates below `resolved` are estimates.
    """

    rates: Sequence[float]
    distances: Sequence[float]
    exponent: float
    resolved: float

    def at(self, rate: float) -> float:
        inside = np.interp(math.log(rate), np.log(self.rates), self.distances)
        return float(inside * min(1.0, rate / self.rates[0]) ** self.exponent)

    @classmethod
    def of_pairs(cls, distances: NDArray[Any], accepted: NDArray[Any], identities: int) -> Self:
        """From how many pairs of different identities each of the ascending distances accepts."""

        def quantiles(rates: Any) -> Any:
            return distances[accepted.searchsorted(rates * accepted[-1], "right")]

        resolved = min(FEWEST_PAIRS / math.comb(identities, 2), 0.1)
        fitted = np.geomspace(
            min(max(resolved / 10, 5 / accepted[-1]), resolved / 2), resolved * 3, 16
        )
        exponent = _slope(fitted, quantiles(fitted)) * (1 + CAUTION / math.sqrt(identities))
        # Deep in the tail a few look-alikes decide the quantile. They may only lower the fit.
        rates = np.geomspace(min(10 / accepted[-1], resolved), 0.9, 64)
        bound = np.where(
            rates < resolved, quantiles(resolved) * (rates / resolved) ** exponent, np.inf
        )
        return cls(rates.tolist(), np.minimum(quantiles(rates), bound).tolist(), exponent, resolved)


@dataclass(frozen=True)
class Calibration:
    """How near the images of different identities come, among identities that were held out."""

    identities: int
    images: int
    tail: Tail


@dataclass(frozen=True)
class Crowd:
    """How near a gallery's identities come to one another, and so how near strangers will come.

    The tail's rates are the numbers of identities that a stranger is expected to come so near to.
    """

    tail: Tail
    slope: float
    noise: float

    @classmethod
    def of(cls, vectors: NDArray[Any], rows: NDArray[Any]) -> Self | None:
        """From one row for each identity."""
        if len(rows) < FEWEST_ENROLLED:
            return None
        return cls._fit(_nearest_others(vectors if len(rows) == len(vectors) else vectors[rows]))

    @classmethod
    def of_two_nearest(cls, distances: NDArray[Any]) -> Self | None:
        """From some identities' distances to the nearest other and, if that is a copy, the next."""
        if len(distances) < FEWEST_ENROLLED:
            return None
        first, second = distances.T
        return cls._fit(np.sort(np.where(first < _copy_floor(first), second, first)))

    @classmethod
    def _fit(cls, nearest: NDArray[Any]) -> Self:
        count = len(nearest)
        rates = -np.log1p(-np.arange(1, count + 1) / (count + 1))
        # The very nearest are few, and may be one person under two names, so they are not fitted.
        anchor, end = min(count // 4, 30), min(count // 2, 300)
        fitted = slice(anchor // 2, end)
        slope = _slope(rates[fitted], nearest[fitted])
        exponent = slope * (1 + FEWEST_ENROLLED / 2 / count)  # cautious where the fit is rough
        kept = np.unique(np.geomspace(anchor, count - 1, 32).astype(int))
        tail = Tail(
            rates[kept].tolist(), nearest[kept].tolist(), exponent, FEWEST_PAIRS * 2 / count
        )
        return cls(tail, slope, (2 / anchor) ** 0.5)


def verification_threshold(
    calibration: Calibration | None, far: float, published: float | None = None
) -> Threshold | None:
    """The distance within which this share of the pairs of different identities fall."""
    if calibration is None:
        return None if published is None else Threshold(published, "publisher", estimated=True)
    value = calibration.tail.at(far / (1 + RESERVE / calibration.identities**0.5))
    return _usable(Threshold(value, "calibration", far < calibration.tail.resolved))


def identification_threshold(
    calibration: Calibration | None,
    crowd: Crowd | None,
    identities: int,
    false_accepts: float,
    images: int = 1,
    published: float | None = None,
) -> Threshold | None:
    """The distance within which this share of strangers come to some enrolled identity.

    Each identity gets an equal part of that share, and divides it among its `images`. So one with
    many images draws no more strangers than the others. A `published` threshold stands in for a
    calibration, and a gallery can only tighten it.
    """
    rate = -math.log1p(-false_accepts) / images
    own = verification_threshold(calibration, rate / identities, published)
    if crowd is None:
        return own
    gallery = Threshold(crowd.tail.at(rate), "gallery", rate < crowd.tail.resolved)
    if calibration is None:
        return own if own and own.value < gallery.value else _usable(gallery)
    if own is None:
        return None

    # The threshold is a level, read where the gallery has measured, and a drop from there.
    anchor = max(rate, crowd.tail.rates[0])
    level = calibration.tail.at(anchor / identities)
    crowding = crowd.tail.at(anchor) / level
    # A gallery that is more crowded than chance can explain is believed, however small it is.
    chance = math.exp(2.5 * crowd.noise * calibration.tail.exponent)
    correction = min(crowding ** (identities / (identities + EVEN_ENROLLED)), crowding * chance)
    weight = identities / (identities + calibration.identities)
    drop = (own.value / level) ** (1 - weight) * (rate / anchor) ** (crowd.slope * weight)
    value = level * correction * drop
    return _usable(Threshold(value, "calibration and gallery", own.estimated and gallery.estimated))


def _usable(threshold: Threshold) -> Threshold | None:
    return threshold if threshold.value >= RESOLUTION else None


def _slope(rates: NDArray[Any], distances: NDArray[Any]) -> float:
    """The exponent of the power law that fits best."""
    return max(float(np.polyfit(np.log(rates), np.log(distances.clip(RESOLUTION / 2)), 1)[0]), 0.02)


def _copy_floor(nearest: NDArray[Any]) -> float:
    return COPY * float(np.quantile(nearest, 0.75))


def _nearest_others(vectors: NDArray[Any]) -> NDArray[Any]:
    """For a sample of the rows, the distance to the nearest other that is no copy, in order."""
    count = len(vectors)
    probes = min(max(MOST_DISTANCES // count, FEWEST_PROBES), MOST_PROBES, count)
    own = np.linspace(0, count - 1, probes).astype(int)
    lengths = np.einsum("ij,ij->i", vectors, vectors)

    def beyond(floor: float, rows: NDArray[Any]) -> NDArray[Any]:
        least, doubled = np.full(len(rows), np.inf), -2 * vectors[rows]
        step = DISTANCES_AT_ONCE // len(rows)
        for first in range(0, count, step):
            found = doubled @ vectors[first : first + step].T
            found += lengths[first : first + step]
            inside = (first <= rows) & (rows < first + step)
            found[inside, rows[inside] - first] = np.inf
            if floor:
                found[found < floor - lengths[rows, None]] = np.inf
            least = np.minimum(least, found.min(axis=1))
        return np.asarray(least + lengths[rows]).clip(0)

    nearest = beyond(0, own)
    floor = _copy_floor(nearest)
    if (copies := nearest < floor).any():
        nearest[copies] = beyond(floor, own[copies])
    return np.sort(nearest)
