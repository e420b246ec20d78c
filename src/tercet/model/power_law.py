"""Extending the few nearest pairs of a gallery to rates far too small for it to measure."""

import math
from dataclasses import dataclass

import numpy as np

from tercet.model.quality import TINY, Array

# The tail is tabulated at these rates of pairs.
RATES = np.geomspace(1e-16, 1, 129)
LOG_RATES = np.log(RATES)
# It is fitted to at most so many pairs, and so many for each identity.
MOST_PAIRS, PAIRS_EACH = 60, 1.5
# The exponent that was expected counts as so many pairs.
PRIOR_PAIRS = 6


@dataclass(frozen=True)
class PowerLaw:
    """A power law through the `distance` within which `rank` of a gallery's `pairs` fall."""

    distance: float
    rank: int
    pairs: int
    exponent: float

    @classmethod
    def of(cls, scores: Array, total: int, pairs: int, identities: int, prior: float) -> PowerLaw:
        """From the least of `total` scores, which come from so many `pairs` of identities."""
        # The very nearest pairs may be one identity under two names, so they count for little.
        rank = max(min(MOST_PAIRS, round(PAIRS_EACH * identities), round(pairs / 3)), min(pairs, 2))
        ranks = np.arange(max(rank // 10, 1), rank + 1)
        # Rounding down keeps a poor photo's inflated scores out, even if they are half of all.
        places = np.ceil((ranks[[0, -1]] - 0.5) / pairs * total).astype(int) - 1
        nearest, distance = np.partition(scores, places)[places].tolist()
        exponent = prior
        if len(spacings := 1 / ranks[:-1]):
            slope = np.clip(math.log(distance / nearest) / spacings.sum(), prior / 4, prior * 4)
            worth = spacings.sum() ** 2 / np.square(spacings).sum()
            exponent *= (slope / prior) ** (worth / (worth + PRIOR_PAIRS))
        # A slope that is too flat costs more strangers than one that is too steep saves.
        return cls(distance, rank, pairs, exponent * (1 + rank**-0.75))

    def log_distances(self) -> Array:
        rate = self.rank / (self.pairs + 1)
        return math.log(self.distance) + self.exponent * (LOG_RATES - math.log(rate))

    def surprise(self, expected: Array) -> float:
        """The log-likelihood ratio for there being more near pairs than `expected` explains."""
        rate = math.exp(np.interp(math.log(self.distance), expected, LOG_RATES))
        if rate >= (share := self.rank / self.pairs):
            return 0
        farther = (self.pairs - self.rank) * math.log(max(1 - share, TINY) / (1 - rate))
        return self.rank * math.log(share / rate) + farther
