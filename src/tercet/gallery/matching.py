"""From a vector to a name, or to none."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tercet.errors import require_rate
from tercet.faces.face import Box
from tercet.gallery.index import Candidate, Searchable
from tercet.model.embedder import Embedder, Sample
from tercet.model.thresholds import Threshold, identification_threshold

CANDIDATES = 3


@dataclass(frozen=True)
class Match:
    """Who this is. `identity` is None for a stranger, or if nothing supports a threshold.

    `box` is a face's left, top, width and height in the upright photo. `distance` and `threshold`
    are the nearest candidate's. In a `near_tie`, the second is within its threshold too.
    """

    path: str
    box: Box | None
    identity: str | None
    distance: float
    threshold: float | None
    candidates: list[Candidate]
    near_tie: bool = False
    threshold_source: str | None = None
    estimated: bool = False
    advice: str | None = None


class Matcher:
    def __init__(
        self, index: Searchable, model: Embedder, false_accepts: float, gallery: str
    ) -> None:
        require_rate("--false-accepts", false_accepts)
        self._index, self._model, self._false_accepts = index, model, false_accepts
        self._advice = (
            f"Nothing supports a threshold, so no one is named. {model.calibration_advice}\n"
            f"Then run: tercet gallery adopt {gallery} --model calibrated"
        )
        self._thresholds: dict[int, Threshold | None] = {}

    def match(self, samples: list[tuple[str, Sample]]) -> Iterator[Match]:
        """One match for each path and sample."""
        found = self._index.search(np.array([sample.vector for _, sample in samples]), CANDIDATES)
        for (path, sample), candidates in zip(samples, found, strict=True):
            nearest = candidates[0]
            if (limit := self.threshold(nearest)) is None:
                yield Match(
                    path, sample.box, None, nearest.distance, None, candidates, advice=self._advice
                )
                continue
            name = nearest.identity if self.accepts(nearest) else None
            tie = bool(name and candidates[1:] and self.accepts(candidates[1]))
            yield Match(
                path,
                sample.box,
                name,
                nearest.distance,
                limit.value,
                candidates,
                tie,
                limit.source,
                limit.estimated,
            )

    def accepts(self, candidate: Candidate) -> bool:
        limit = self.threshold(candidate)
        return limit is not None and candidate.distance <= limit.value

    def threshold(self, candidate: Candidate) -> Threshold | None:
        index, model, images = self._index, self._model, self._index.images_of(candidate.identity)
        if images not in self._thresholds:
            self._thresholds[images] = identification_threshold(
                model.calibration,
                index.crowd,
                index.identities,
                self._false_accepts,
                images,
                model.config.published_threshold,
            )
        return self._thresholds[images]
