"""Exact search among a gallery's vectors, in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tercet.model.preprocessing import Floats
from tercet.model.thresholds import Crowd

# A first pass keeps only each block's best score. The few best blocks are then measured exactly.
BLOCK = 128
QUERIES_AT_ONCE = 512
SCORES_AT_ONCE = 1 << 20
# From so many vectors and queries on, the compiled kernel repays the half second of loading it.
LARGE, SEVERAL = 100_000, 4
# Products of unit rows in float32 are right to well within this.
ROUNDING = 1e-5
MOST_TRAINED = 0.1
# An open gallery measures its crowd again once it has grown by this share.
STALE = 0.02


@dataclass(frozen=True)
class Candidate:
    """An identity, and the distance to the nearest of its images."""

    identity: str
    distance: float


class Searchable(Protocol):
    @property
    def identities(self) -> int: ...

    @property
    def crowd(self) -> Crowd | None:
        """None if the model was trained on these identities, since that pushed them apart."""

    def images_of(self, name: str) -> int:
        """Of an identity that a search has found."""

    def search(self, queries: Floats, count: int) -> Iterator[list[Candidate]]:
        """For each query, the `count` nearest identities."""


class Index:
    """Unit vectors and their names, after an `earlier` index's. Threads can share it."""

    def __init__(
        self, names: list[str], vectors: Floats, trained: frozenset[str] = frozenset(),
        earlier: "Index | None" = None,
    ) -> None:  # fmt: skip
        self.names, self.vectors, self.trained = names, vectors, trained
        self.sizes, self._firsts = dict[str, int](), list[int]()
        self._measured: tuple[int, Crowd | None] = 0, None
        if earlier:
            self.names, self.trained = earlier.names + names, earlier.trained | trained
            self.vectors = np.concatenate([earlier.vectors, vectors])
            self.sizes, self._firsts = earlier.sizes.copy(), earlier._firsts.copy()
            self._measured = earlier._measured
        for row, name in enumerate(names, len(self.names) - len(names)):
            self.sizes[name] = self.sizes.get(name, 0) + 1
            if self.sizes[name] == 1:
                self._firsts.append(row)

    @property
    def identities(self) -> int:
        return len(self.sizes)

    @property
    def crowd(self) -> Crowd | None:
        if len(self.trained) > MOST_TRAINED * self.identities:
            return None
        if self.identities > (1 + STALE) * self._measured[0]:
            self._measured = self.identities, Crowd.of(self.vectors, np.array(self._firsts))
        return self._measured[1]

    def images_of(self, name: str) -> int:
        return self.sizes[name]

    def search(self, queries: Floats, count: int) -> Iterator[list[Candidate]]:
        count = min(count, len(self.sizes))
        for first in range(0, len(queries), QUERIES_AT_ONCE):
            some = queries[first : first + QUERIES_AT_ONCE]
            for query, bounds in zip(some, self._bounds(some), strict=True):
                yield self._nearest(query, bounds, count)

    def _bounds(self, queries: Floats) -> Floats:
        """For each query and block, a distance that none of the block's rows comes under.

        For the last block, if it is not full, that is simply 0.
        """
        whole = len(self.vectors) // BLOCK * BLOCK
        bounds = np.zeros((len(queries), -(-len(self.vectors) // BLOCK)), np.float32)
        if whole >= LARGE and len(queries) >= SEVERAL:
            from tercet.counting.nearest import block_minima

            bounds[:, : whole // BLOCK] = block_minima(self.vectors[:whole], queries, BLOCK).T
        else:
            step = SCORES_AT_ONCE // len(queries) // BLOCK * BLOCK
            for first in range(0, whole, step):
                scores = queries @ self.vectors[first : min(first + step, whole)].T
                best = scores.reshape(len(queries), -1, BLOCK).max(axis=2)
                bounds[:, first // BLOCK :][:, : best.shape[1]] = 2 - 2 * best
        return bounds - np.float32(ROUNDING)

    def _nearest(self, query: Floats, bounds: Floats, count: int) -> list[Candidate]:
        taken = count + 1
        while True:
            more = taken < len(bounds)
            blocks = bounds.argpartition(taken)[: taken + 1] if more else np.arange(len(bounds))
            rows = (np.sort(blocks[:taken])[:, None] * BLOCK + np.arange(BLOCK)).ravel()
            rows = rows[rows < len(self.vectors)]
            gaps = self.vectors[rows] - query
            distances = np.einsum("ij,ij->i", gaps, gaps)
            found: dict[str, float] = {}
            for i in distances.argsort(kind="stable"):
                found.setdefault(self.names[rows[i]], float(distances[i]))
                if len(found) == count:
                    break
            if not more or (len(found) == count and max(found.values()) <= bounds[blocks[-1]]):
                return [Candidate(*each) for each in found.items()]
            taken *= 4
