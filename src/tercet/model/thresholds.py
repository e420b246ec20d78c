"""How near two images of different identities come, and so at which distance to call them one.

docs/threshold-method.md has the formulas.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tercet.model.quality import Baseline

FAR = 0.001
FALSE_ACCEPTS = 0.01
# A threshold below this tells nothing apart: the model gives different identities one vector.
RESOLUTION = 1e-6

# A rate counts as measured once so many pairs of identities are expected within it.
FEWEST_PAIRS = 3
# Until a tail has been measured, its exponent is taken to be that of most networks of its kind.
FACE_EXPONENT, OTHER_EXPONENT, LEAST_EXPONENT = 0.08, 0.2, 0.02
# A publisher's threshold is trusted as much as a calibration on so many identities.
PUBLISHED_IDENTITIES = 30


@dataclass(frozen=True)
class Threshold:
    """`estimated` marks one that lies beyond the distances which were measured."""

    value: float
    source: str
    estimated: bool


@dataclass(frozen=True)
class Tail:
    """The distances within which given rates of impostor pairs fall, both in ascending order.

    Beyond the first, distance goes as rate ** exponent. Rates below `resolved` are estimates.
    """

    rates: Sequence[float]
    distances: Sequence[float]
    exponent: float
    resolved: float

    def at(self, rate: ArrayLike) -> Any:
        inside = np.interp(np.log(rate), np.log(self.rates), self.distances)
        return inside * np.minimum(np.divide(rate, self.rates[0]), 1) ** self.exponent

    def slope(self, low: float, high: float) -> float:
        """The exponent of the power law that joins two rates."""
        near, far = self.at([low, high]).clip(RESOLUTION / 2)
        return max(math.log(far / near) / math.log(high / low), LEAST_EXPONENT)

    @classmethod
    def of_pairs(
        cls, distances: NDArray[Any], accepted: NDArray[Any], identities: int, pairs: int = 0
    ) -> Self:
        """From how many impostor pairs each of the ascending distances accepts.

        They come from so many `pairs` of identities, by default all that there are.
        """

        def quantiles(rates: Any) -> Any:
            return distances[accepted.searchsorted(rates * accepted[-1], "right")]

        resolved = min(FEWEST_PAIRS / (pairs or math.comb(identities, 2)), 0.1)
        fitted = np.geomspace(
            min(max(resolved / 10, 5 / accepted[-1]), resolved / 2), resolved * 3, 16
        )
        slope = np.polyfit(np.log(fitted), np.log(quantiles(fitted).clip(RESOLUTION / 2)), 1)[0]
        # A slope that is too flat costs more strangers than one that is too steep saves.
        exponent = max(float(slope), LEAST_EXPONENT) * (1 + 1 / math.sqrt(identities))
        # Deep in the tail a few look-alikes decide the quantile. They may only lower the fit.
        rates = np.geomspace(min(10 / accepted[-1], resolved), 0.9, 64)
        bound = np.where(
            rates < resolved, quantiles(resolved) * (rates / resolved) ** exponent, np.inf
        )
        return cls(rates.tolist(), np.minimum(quantiles(rates), bound).tolist(), exponent, resolved)


@dataclass(frozen=True)
class Forgeries:
    """How near imitations come to their identity: one tail for each number of enrolled photos."""

    identities: int
    images: int
    tails: dict[int, Tail]

    def threshold(self, far: float, photos: int) -> Threshold:
        """Past the most photos that were measured, each further one counts as a further chance."""
        measured = min((each for each in self.tails if each >= photos), default=max(self.tails))
        tail, rate = self.tails[measured], far * min(measured / photos, 1)
        return Threshold(float(tail.at(rate)), "forgeries", rate < tail.resolved)


@dataclass(frozen=True)
class Calibration:
    """How near the images of different identities come, among identities that were held out.

    `learned` is the same among identities that the model was trained on, which pushed them apart.
    """

    identities: int
    images: int
    tail: Tail
    baseline: Baseline | None = field(default=None, repr=False, compare=False)
    source: str = field(default="calibration", repr=False)
    forgeries: Forgeries | None = None
    learned: Tail | None = None

    @classmethod
    def published(cls, threshold: float, exponent: float) -> Self:
        """A tail of the usual shape, drawn through a publisher's threshold at a FAR of 0.1%."""
        # Half of all pairs of unit vectors lie within a distance of about 2.
        exponent = max(min(exponent, math.log(2 / threshold) / math.log(0.5 / FAR)), LEAST_EXPONENT)
        rates = np.geomspace(FAR, 0.9, 16)
        distances = threshold * (rates / FAR) ** exponent
        tail = Tail(rates.tolist(), distances.tolist(), exponent, resolved=1)
        return cls(PUBLISHED_IDENTITIES, 0, tail, source="publisher")


def verification_threshold(calibration: Calibration | None, far: float = FAR) -> Threshold | None:
    """The distance within which this share of the pairs of different identities fall."""
    if calibration is None or (value := float(calibration.tail.at(far))) < RESOLUTION:
        return None
    return Threshold(value, calibration.source, far < calibration.tail.resolved)


def claim_threshold(
    calibration: Calibration | None, far: float = FAR, photos: int = 1,
    strangers: Threshold | None = None,
) -> Threshold | None:  # fmt: skip
    """`verify`'s threshold, which holds against strangers and against any known forgeries.

    A gallery gives its own threshold for `strangers`, and the claimed identity's number of photos.
    """
    limit = strangers or verification_threshold(calibration, far)
    if not (limit and calibration and calibration.forgeries):
        return limit
    return min(limit, calibration.forgeries.threshold(far, photos), key=lambda each: each.value)
