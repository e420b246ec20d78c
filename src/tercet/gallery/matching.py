"""From a vector to a name, or to none."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tercet.faces.face import Box
from tercet.gallery.cohort import as_photos
from tercet.gallery.index import Candidate, Searchable
from tercet.model.embedder import Sample
from tercet.model.impostors import Impostors, Templates
from tercet.model.preprocessing import Floats
from tercet.model.statuses import Status, judge
from tercet.model.thresholds import Threshold

CANDIDATES = 3
# So many identities' templates are kept at hand. Making them in bulk is far quicker, so a gallery
# of no more images gets them all once so many calls have each needed some.
MOST_KEPT, PATIENCE = 20_000, 8


@dataclass(frozen=True)
class Match:
    """Who this is. `identity` is set only if the `status` is "named".

    `chance` is the estimated share of strangers who would come this near to someone enrolled.
    `box` is a face's or a part's left, top, width and height in the upright photo. `distance` and
    `threshold` are the nearest candidate's. In a `near_tie`, the second is within its own too.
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
    status: Status = "unknown"
    chance: float | None = None


_NO_ONE = Match("", None, None, 4.0, None, [], chance=1.0)


@dataclass(frozen=True, order=True)
class Score:
    """A query against one identity, whose threshold is the gallery's times this `scale`."""

    distance: float
    identity: str
    scale: float

    @classmethod
    def of(cls, query: Floats, identity: str, vectors: Floats, scales: Floats) -> Score:
        """The distance is to the nearest template, but any template may accept the query."""
        gaps = vectors - query
        distances = np.einsum("ij,ij->i", gaps, gaps)
        nearest = int(distances.argmin())
        distance, scaled = float(distances[nearest]), float((distances / scales).min())
        return cls(distance, identity, distance / scaled if scaled else float(scales[nearest]))


class Matcher:
    """`advice` is what to tell a user if nothing supports a threshold. Threads can share it."""

    def __init__(self, index: Searchable, images: int, impostors: Impostors, advice: str) -> None:
        self.index, self.impostors, self.advice = index, impostors, advice
        self._patience = PATIENCE if images <= MOST_KEPT else 0
        self._kept: dict[str, Templates] = {}
        self._threshold = lru_cache(maxsize=8)(impostors.threshold)

    def match(self, samples: Sequence[tuple[str, Sample]], false_accepts: float) -> Iterator[Match]:
        """One match for each path and sample."""
        found = self.scores(np.array([sample.vector for _, sample in samples]))
        for (path, sample), scores in zip(samples, found, strict=True):
            yield self.decide(scores, false_accepts, path, sample.box)

    def match_vectors(
        self, queries: Floats, false_accepts: float, rejected: Sequence[Collection[str]]
    ) -> Iterator[Match]:
        """One match for each query, among the identities that were not rejected for it."""
        found = self.scores(queries, CANDIDATES + max(map(len, rejected)))
        for scores, names in zip(found, rejected, strict=True):
            left = [each for each in scores if each.identity not in names][:CANDIDATES]
            yield self.decide(left, false_accepts) if left else _NO_ONE

    def score(self, query: Floats, identity: str) -> Score:
        """Against one identity, however far it is."""
        (rows,) = self.index.rows([identity])
        own = self.templates({identity: len(rows.ids)})[identity]
        return Score.of(query, identity, own.vectors, own.scales)

    def scores(self, queries: Floats, count: int = CANDIDATES) -> Iterator[list[Score]]:
        """For each query, the identities with the nearest images, scored by all their templates."""
        found = list(self.index.search(queries, count))
        kept = self.templates(
            {each.identity: self.index.size(each.identity) for own in found for each in own}
        )

        def score(query: Floats, candidate: Candidate) -> Score:
            own = kept[candidate.identity]
            if len(own.scales) == 1:
                return Score(candidate.distance, candidate.identity, float(own.scales[0]))
            return Score.of(query, candidate.identity, own.vectors, own.scales)

        for query, candidates in zip(queries, found, strict=True):
            yield sorted(score(query, each) for each in candidates)

    def decide(
        self, scores: list[Score], false_accepts: float, path: str = "", box: Box | None = None
    ) -> Match:
        nearest, limit = scores[0], self.threshold(false_accepts)
        candidates = [Candidate(each.identity, each.distance) for each in scores]
        if limit is None:
            always = false_accepts == 1
            return Match(
                path, box, nearest.identity if always else None, nearest.distance, None, candidates,
                advice=None if always else self.advice, status="named" if always else "doubtful",
            )  # fmt: skip
        chance = self.chance(nearest)
        status, tie = judge(chance, self.chance(scores[1]) if scores[1:] else 1, false_accepts)
        value = 4 if false_accepts == 1 else limit.value * nearest.scale
        return Match(
            path, box, nearest.identity if status == "named" else None, nearest.distance,
            float(value), candidates, tie, limit.source, limit.estimated, None, status, chance,
        )  # fmt: skip

    def threshold(self, false_accepts: float) -> Threshold | None:
        return self._threshold(false_accepts, self.index.identities)

    def chance(self, score: Score) -> float:
        return float(self.impostors.chance(score.distance / score.scale, self.index.identities))

    def templates(self, sizes: dict[str, int]) -> dict[str, Templates]:
        """Those of each identity, which now has so many images."""
        found = {
            name: own
            for name, size in sizes.items()
            if (own := self._kept.get(name)) and len(own.quality) == size
        }
        if len(found) == len(sizes):
            return found
        self._patience -= 1
        missing = sizes.keys() - found.keys() if self._patience else self.index.names()
        return found | self._make(missing)

    def _make(self, names: Iterable[str]) -> dict[str, Templates]:
        made: dict[str, Templates] = {}
        for photos in as_photos(self.index.rows(sorted(names))):
            made |= zip(photos.identities.tolist(), self.impostors.templates(photos), strict=True)
        if len(self._kept) > MOST_KEPT:
            self._kept = {}
        self._kept.update(made)
        return made
