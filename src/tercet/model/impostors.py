"""How near strangers come to each identity of a gallery. docs/threshold-method.md has the formulas.

The enrolled identities are strangers to one another. Their distances, divided by each identity's
own scale, all follow one tail, from which every threshold and every chance is read.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tercet.model.power_law import LOG_RATES, RATES, PowerLaw
from tercet.model.quality import POOR, TINY, Array, Donors, Fences, Photos, Usual
from tercet.model.thresholds import (
    FEWEST_PAIRS,
    OTHER_EXPONENT,
    RESOLUTION,
    Calibration,
    Tail,
    Threshold,
)

# At most so many of a gallery's photos stand in for strangers, and so many of one identity.
COHORT, COHORT_EACH = 1000, 10
# A blend is a photo plus this much of its identity's mean direction.
PULL = 0.5
# Two photos with a correlation of r draw about r ** OVERLAP of the same strangers.
OVERLAP = 6
# Blends also come nearer to look-alikes, so k independent photos draw k ** BLENDS as many.
BLENDS = 1.25
# An identity's scale goes with the root of the distance to so many of its nearest strangers.
NEIGHBOURS = 10
# What was known before of ordinary photos counts as so many identities.
PRIOR_IDENTITIES = 6
# A gallery is unlike its calibration beyond this log-likelihood ratio, which is about 100 to 1.
UNLIKE = 4.6
# Without a calibration, a photo is poor below this share of the gallery's usual distances.
UNCALIBRATED_GAP = -math.log(0.85)
# Identities nearer than this share of the usual distance are one photo under two names.
COPY = 0.02


@dataclass(frozen=True)
class Templates:
    """What a query is compared with, for one identity. `quality` is that of each of its photos."""

    vectors: Array
    scales: Array
    quality: Array


def with_blends(vectors: Array, quality: Array) -> Array:
    """Each identity's photos, and then each of them drawn towards the mean of the good ones."""
    if vectors.shape[-2] == 1:
        return vectors
    weights = np.where(quality < POOR, 1e-3, 1).astype(vectors.dtype)
    mean = _unit(weights[..., None, :] @ vectors)
    return np.concatenate([vectors, _unit(vectors + PULL * mean)], axis=-2)


def for_each_template(scales: Array) -> Array:
    """From each photo's scale. Its blend takes that, and it only catches its own near copies."""
    return scales if scales.shape[-1] == 1 else np.concatenate([scales / 2, scales], axis=-1)


class Impostors:
    """A gallery's impostor distribution.

    Args:
        cohort: All of its identities, or a sample of them.
        identities: How many it has.
        exponent: The one that is expected of the tail, if there is no calibration.
        near: Identities outside the cohort that come nearest to those in it.
        donors: Its damaged photos, in case the calibration has none.
        trained: Whether the model was trained on these identities, which pushed them apart.
    """

    def __init__(
        self, cohort: Sequence[Photos], identities: int, calibration: Calibration | None,
        exponent: float = OTHER_EXPONENT, *, near: Sequence[Photos] = (),
        donors: Donors | None = None, trained: bool = False,
    ) -> None:  # fmt: skip
        self._calibration, self._identities = calibration, identities
        self._exponent = calibration.tail.slope(0.002, 0.2) if calibration else exponent
        self.trained, self.source, self._resolved, self._usual_reach = trained, "", 1.0, 0.0
        self._choose_probes(cohort)
        expected = self._learn_what_is_usual(cohort, donors)
        self.fences = expected.lowered_to(cohort)
        fit = self._measure(cohort, near)
        surprise = fit.surprise(_log_tail(calibration.tail)) if fit and calibration else 0
        # Two ordinary photos that are so near are more likely one identity than a new camera.
        ordinary_pair = identities == 2 and all(expected.quality(e).min() >= POOR for e in cohort)
        self.one_under_two_names = ordinary_pair and surprise > UNLIKE
        self._tail = self._combine(fit, unlike=surprise > UNLIKE)
        if ordinary_pair and surprise > 2 * UNLIKE:  # then there may be no known stranger at all
            self._tail = None
        if self.source != "gallery":  # only then does the tail not hold what all the photos share
            self.fences = expected

    def threshold(self, false_accepts: float, identities: int) -> Threshold | None:
        """For a scale of 1, the distance within which this share of strangers come to someone."""
        if self._tail is None:
            return None
        rate = -math.expm1(math.log1p(-false_accepts) / identities) if false_accepts < 1 else 1
        value = math.exp(np.interp(math.log(max(rate, RATES[0])), LOG_RATES, self._tail))
        return Threshold(value, self.source, rate < self._resolved) if value >= RESOLUTION else None

    def chance(self, distance: Any, identities: int) -> Any:
        """The share of strangers who come within this distance of someone, for a scale of 1."""
        assert self._tail is not None
        rate = np.exp(np.interp(np.log(distance + TINY), self._tail, LOG_RATES))
        return -np.expm1(identities * np.log1p(-rate * (1 - TINY)))

    def templates(self, photos: Photos) -> list[Templates]:
        vectors, scales, quality, reach, _ = self._score(photos)
        scales = (scales * self._local_scale(reach)).clip(TINY)
        return list(map(Templates, vectors, scales, quality, strict=True))

    def _choose_probes(self, cohort: Sequence[Photos]) -> None:
        """Equally many photos of each identity, so that none outweighs the others."""
        names = np.concatenate([each.identities for each in cohort])
        most = max(each.vectors.shape[1] for each in cohort)
        self._each = max(min(COHORT // len(names), COHORT_EACH, most), 1)
        spread = np.arange(self._each) / self._each
        probes = [each.vectors[:, (spread * each.vectors.shape[1]).astype(int)] for each in cohort]
        self._probes = np.concatenate(probes).reshape(len(names) * self._each, -1)
        self._places = {name: place for place, name in enumerate(names.tolist())}

    def _learn_what_is_usual(self, cohort: Sequence[Photos], donors: Donors | None) -> Fences:
        """The median distance between identities, and the fences for quality."""
        firsts, calibration = self._probes[:: self._each][:200], self._calibration
        between = (2 - 2 * firsts @ firsts.T)[np.triu_indices(len(firsts), 1)]
        others = len(self._places) - 1
        if calibration:
            near, median = np.log(calibration.tail.at([0.1, 0.5]).clip(TINY)).tolist()
            strangers, weight = Usual(median, median - near), others / (others + PRIOR_IDENTITIES)
        else:
            strangers, weight = Usual(math.log(2), UNCALIBRATED_GAP), 1
        self.usual_distance = math.exp(strangers.moved_towards(between, weight).median)
        self._copy = max(COPY * np.median(between), RESOLUTION) if others else 0

        if calibration and (baseline := calibration.baseline):
            return Fences(baseline, baseline.decoy, baseline.damage).moved_towards(cohort, weight)
        return Fences(donors, strangers, strangers).moved_towards(cohort, weight)

    def _score(self, photos: Photos) -> _Scored:
        """Compare the probes with these identities, as a query would be."""
        quality, multiplicity = self.fences.quality(photos), self._multiplicity(photos)
        vectors = with_blends(photos.vectors, quality)
        distances = self._to_probes(photos, vectors)
        scales = for_each_template(multiplicity * quality)
        reach = self._reach(distances.min(1) / multiplicity)
        return _Scored(vectors, scales, quality, reach, (distances / scales[..., None]).min(1))

    def _measure(self, cohort: Sequence[Photos], near: Sequence[Photos]) -> PowerLaw | None:
        scored, size = [self._score(each) for each in (*cohort, *near)], len(self._places)
        scores, reach = [each.scores for each in scored], np.concatenate([e.reach for e in scored])
        if np.isnan(reach[:size]).all():
            return None
        self._usual_reach = float(np.nanmedian(reach[:size]))
        found = (np.concatenate(scores) / self._local_scale(reach)).ravel()
        # Outside the cohort only the nearest were scored, but the others count too.
        copies = int(np.isinf(found).sum()) - len(self._probes)
        total = len(self._probes) * (self._identities - 1) - copies
        pairs = max(round(total / self._each - size * (size - 1) / 2), 1)
        return PowerLaw.of(found, total, pairs, self._identities, self._exponent)

    def _combine(self, fit: PowerLaw | None, unlike: bool) -> Array | None:
        """The log distance at each of `RATES`."""
        calibration = self._calibration
        if calibration is None:
            if fit is None or self.trained:
                return None
            self.source, self._resolved = "gallery", FEWEST_PAIRS / fit.pairs
            return fit.log_distances()
        expected = _log_tail(calibration.tail)
        self.source, self._resolved = calibration.source, calibration.tail.resolved
        if fit is None:
            return expected
        if unlike:
            self.source, self._resolved = "gallery", FEWEST_PAIRS / fit.pairs
            return np.minimum(fit.log_distances(), expected)
        if self.trained:
            return expected
        self.source += " and gallery"
        self._resolved = min(self._resolved, FEWEST_PAIRS / fit.pairs)
        weight = self._identities / (self._identities + calibration.identities / 2)
        own = fit.log_distances()
        if calibration.learned:  # other photos of the identities that it learned look no different
            pushed = (_log_tail(calibration.learned) - expected).clip(0)
            own -= (own - expected).clip(0, pushed)
        return weight * own + (1 - weight) * expected

    def _to_probes(self, photos: Photos, templates: Array) -> Array:
        """As (identities, templates, probes). An identity's own photos and copies are left out."""
        products = templates.reshape(-1, templates.shape[2]) @ self._probes.T
        distances = (2 - 2 * products).reshape(*templates.shape[:2], -1, self._each)
        for row, name in enumerate(photos.identities.tolist()):
            if name in self._places:
                distances[row, :, self._places[name]] = np.inf
        distances = distances.reshape(*templates.shape[:2], -1)
        return np.where(distances.min(1, keepdims=True) < self._copy, np.inf, distances)

    def _reach(self, scores: Array) -> Array:
        """Each identity's mean log distance to its nearest strangers, or NaN if it has none."""
        count = min(NEIGHBOURS * self._each, scores.shape[1])
        nearest = np.log(np.partition(scores, count - 1, axis=1)[:, :count])
        known = np.isfinite(nearest).sum(1)
        return nearest.sum(1, where=np.isfinite(nearest)) / np.where(known, known, np.nan)

    def _local_scale(self, reach: Array) -> Array:
        return np.exp(np.nan_to_num(reach - self._usual_reach) / 2)[:, None]

    def _multiplicity(self, photos: Photos) -> Array:
        """As (identities, 1): the scale that makes up for each photo being one more chance."""
        vectors = photos.vectors
        if (count := vectors.shape[1]) == 1:
            return np.ones((len(vectors), 1), vectors.dtype)
        distances = 2 - 2 * vectors[:, :: -(-count // 256)] @ vectors.swapaxes(1, 2)
        overlaps = (1 - distances / max(self.usual_distance, RESOLUTION)).clip(0, 1) ** OVERLAP
        independent = count * (1 / overlaps.sum(2).clip(1)).mean(1, keepdims=True)
        return independent ** (-BLENDS * self._exponent)


class _Scored(NamedTuple):
    """The `scales` and the probes' `scores` still lack the local scale that `reach` gives."""

    vectors: Array
    scales: Array
    quality: Array
    reach: Array
    scores: Array


def _log_tail(tail: Tail) -> Array:
    return np.log(tail.at(RATES).clip(TINY))


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(TINY)
