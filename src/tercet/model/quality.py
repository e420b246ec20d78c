"""How much of a photo's vector is its subject, and how much is the way that it was taken.

Poor photos gather in one place, whoever they show. Two distances give one away: to its own decoys,
and to other identities' damaged photos. docs/threshold-method.md has the formulas.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tercet.model.damage import Pixels, damaged, scrambled

Array = Any  # NumPy's own types lose track of most arithmetic
Embed = Callable[[Pixels], Array]

# So many identities each lend a photo to be damaged.
DONORS = 16
# This share of ordinary photos lies below the fence. Quality falls by this power of the shortfall.
FENCE, STEEPNESS = 0.05, 3
# For normally spread values, that fence is so many median absolute deviations below the median.
FENCE_DEVIATIONS = 2.44
# A photo is poor below this quality.
POOR = 0.7
TINY = 1e-9


@dataclass(frozen=True)
class Photos:
    """Identities with equally many photos: unit `vectors` as (identities, photos, d).

    `decoys` holds each photo's distance to its decoys, or NaN.
    """

    identities: Array
    vectors: Array
    decoys: Array


def decoy_distances(embed: Embed, crops: Pixels, vectors: Array) -> Array:
    """Each crop's mean distance to its own decoys."""
    distances = [np.square(embed(decoys) - vectors).sum(1) for decoys in scrambled(crops)]
    return np.mean(distances, axis=0)


@dataclass(frozen=True)
class Donors:
    """The damaged photos of some identities, as (identities, kinds of damage, d)."""

    identities: Array
    vectors: Array

    @classmethod
    def of(cls, vectors: dict[Any, Array]) -> Self | None:
        return cls(np.array(list(vectors)), np.stack(list(vectors.values()))) if vectors else None

    def distances(self, identities: Array, vectors: Array) -> Array:
        """From (n, photos, d) to (n, photos, kinds): the mean distances to the other donors."""
        others = identities[:, None] != self.identities
        total, counts = vectors @ self.vectors.sum(0).T, others.sum(1)
        for row, donor in zip(*np.nonzero(~others), strict=True):
            total[row] -= vectors[row] @ self.vectors[donor].T
        return 2 - 2 * total / np.where(counts, counts, np.nan)[:, None, None]


@dataclass(frozen=True)
class Usual:
    """The median of a log distance among ordinary photos, and how far below it the fence lies."""

    median: float
    gap: float

    @classmethod
    def of(cls, distances: Array) -> Self:
        fence, median = np.quantile(np.log(distances.clip(TINY)), [FENCE, 0.5]).tolist()
        return cls(median, median - fence)

    def moved_towards(self, distances: Array, weight: float) -> Usual:
        """Towards a gallery's own photos, by measures that a few poor ones cannot sway."""
        if not len(logs := _known_logs(distances)):
            return self
        median = float(np.median(logs))
        # Of two values, either may be the poor one, so their spread says nothing.
        gap = FENCE_DEVIATIONS * float(np.median(np.abs(logs - median))) if len(logs) > 2 else 0
        return Usual(weight * median + (1 - weight) * self.median, max(self.gap, weight * gap))

    def lowered_to(self, distances: Array) -> Usual:
        logs = np.sort(_known_logs(distances))
        return replace(self, median=min(self.median, logs[len(logs) // 2])) if len(logs) else self

    def quality(self, distances: Array) -> Array:
        """1 above the fence, and where the distance is not known."""
        shortfall = np.fmin(np.log(distances.clip(TINY)) - (self.median - self.gap), 0)
        return np.exp(STEEPNESS * shortfall)


@dataclass(frozen=True)
class Baseline:
    """What a calibration knows of quality. `damaged` is the donors' mean vector for each kind."""

    damaged: Array
    decoy: Usual
    damage: Usual

    @classmethod
    def of(cls, embed: Embed, crops: Pixels, vectors: Array, identities: Array) -> Self:
        firsts = np.sort(np.unique(identities, return_index=True)[1])
        copies = np.stack([embed(damaged(crops[row])) for row in firsts[:DONORS]])
        donors = Donors(identities[firsts[:DONORS]], copies)
        return cls(
            copies.mean(0),
            Usual.of(decoy_distances(embed, crops, vectors)),
            Usual.of(donors.distances(identities, vectors[:, None]).min(2)),
        )

    def distances(self, identities: Array, vectors: Array) -> Array:
        """As `Donors.distances`. These donors are strangers to everyone."""
        return 2 - 2 * vectors @ self.damaged.T


@dataclass(frozen=True)
class Fences:
    """The two distances that ordinary photos keep, and the damaged photos for the second."""

    damaged: Baseline | Donors | None
    decoy: Usual
    damage: Usual

    def moved_towards(self, cohort: Sequence[Photos], weight: float) -> Fences:
        decoy, damage = self._of_first_photos(cohort)
        moved = self.decoy.moved_towards(decoy, weight), self.damage.moved_towards(damage, weight)
        return Fences(self.damaged, *moved)

    def lowered_to(self, cohort: Sequence[Photos]) -> Fences:
        """So that what most of a gallery's photos share is no flaw."""
        decoy, damage = self._of_first_photos(cohort)
        return Fences(self.damaged, self.decoy.lowered_to(decoy), self.damage.lowered_to(damage))

    def quality(self, photos: Photos) -> Array:
        """From 0 to 1 for each photo: the factor by which its own threshold is tightened."""
        by_damage = self.damage.quality(self._to_damaged(photos).min(2))
        return np.minimum(self.decoy.quality(photos.decoys), by_damage)

    def _of_first_photos(self, cohort: Sequence[Photos]) -> tuple[Array, Array]:
        decoy = np.concatenate([each.decoys[:, 0] for each in cohort])
        return decoy, np.concatenate([self._to_damaged(each)[:, 0].min(1) for each in cohort])

    def _to_damaged(self, photos: Photos) -> Array:
        if self.damaged is None:
            return np.full((*photos.decoys.shape, 1), np.nan, np.float32)
        return self.damaged.distances(photos.identities, photos.vectors)


def _known_logs(distances: Array) -> Array:
    return np.log(distances[~np.isnan(distances)].clip(TINY))
