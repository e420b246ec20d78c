"""Exact search among a gallery's vectors, in memory."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tercet.model.preprocessing import Floats

if TYPE_CHECKING:
    from tercet.counting.quantised import Quantised

# A first pass keeps only each block's best score. The few best blocks are then measured exactly.
BLOCK = 128
QUERIES_AT_ONCE = 512
SCORES_AT_ONCE = 1 << 20
# Quantising takes the half second of loading Numba. It waits for so many vectors, and then for so
# many queries in all, so that a command which looks up one photo never pays for it.
LARGE, SEVERAL = 100_000, 4
# Products of unit rows in float32 are right to well within this.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Candidate:
    """An identity, and the distance to the nearest of its images, or of their blends."""

    identity: str
    distance: float


@dataclass(frozen=True)
class Rows:
    """Enrolled images. A distance to the `decoys` is NaN where it is not known."""

    names: Sequence[str]
    vectors: Floats
    ids: NDArray[Any]
    digests: NDArray[Any]
    decoys: Floats


class Searchable(Protocol):
    @property
    def identities(self) -> int: ...

    def names(self, most: int | None = None) -> list[str]:
        """All the identities, or so many from all through the gallery."""

    def among(self, names: Sequence[str]) -> list[str]:
        """Those of these names that it has."""

    def size(self, name: str) -> int:
        """How many images an identity has, which a search has found."""

    def rows(self, names: Sequence[str]) -> list[Rows]:
        """Each identity's images, in order of enrolment."""

    def search(self, queries: Floats, count: int) -> Iterator[list[Candidate]]:
        """For each query, the `count` identities with the nearest images."""


class Index:
    """Threads can share it, also while it grows."""

    def __init__(self, dimension: int) -> None:
        self.vectors: Floats = np.empty((0, dimension), np.float32)
        self._room, self._facts = self.vectors, np.empty(0, _FACTS)
        self._names, self._members, self._lock = (
            list[str](),
            dict[str, list[int]](),
            threading.Lock(),
        )
        self._quantised: Quantised | None = None
        self._queries = 0

    @property
    def identities(self) -> int:
        return len(self._members)

    def reserve(self, more: int) -> None:
        """Leave room to spare, so that one more image does not move all the others."""
        if (needed := (count := len(self.vectors)) + more) > len(self._room):
            room = np.empty((needed + needed // 4, self.vectors.shape[1]), np.float32)
            facts = np.empty(len(room), _FACTS)
            room[:count], facts[:count] = self.vectors, self._facts[:count]
            self._room, self._facts = room, facts

    def extend(self, rows: Rows) -> None:
        with self._lock:
            self.reserve(len(rows.names))
            new = slice(first := len(self.vectors), first + len(rows.names))
            self._room[new] = rows.vectors
            for name in _FACTS.names or ():
                self._facts[name][new] = getattr(rows, name)
            self._names += rows.names
            for row, name in enumerate(rows.names, first):
                self._members.setdefault(name, []).append(row)
            self.vectors = self._room[: new.stop]

    def names(self, most: int | None = None) -> list[str]:
        with self._lock:
            names = list(self._members)
        count = min(most or len(names), len(names))
        return [names[place * len(names) // count] for place in range(count)]

    def lacks_decoys(self) -> bool:
        return bool(np.isnan(self._facts["decoys"][: len(self.vectors)]).any())

    def set_decoys(self, decoys: dict[int, float]) -> None:
        facts = self._facts[: len(self.vectors)]
        for row in np.flatnonzero(np.isin(facts["ids"], list(decoys))):
            facts["decoys"][row] = decoys[facts["ids"][row]]

    def among(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self._members]

    def size(self, name: str) -> int:
        return len(self._members[name])

    def rows(self, names: Sequence[str]) -> list[Rows]:
        found = []
        with self._lock:
            for name in names:
                facts = self._facts[own := self._members[name]]
                columns = facts["ids"], facts["digests"], facts["decoys"]
                found.append(Rows([name] * len(own), self.vectors[own], *columns))
        return found

    def search(self, queries: Floats, count: int) -> Iterator[list[Candidate]]:
        with self._lock:
            vectors, count = self.vectors, min(count, self.identities)
            quantised = self._quantise(len(queries))
        for first in range(0, len(queries), QUERIES_AT_ONCE):
            some = queries[first : first + QUERIES_AT_ONCE]
            for query, bounds in zip(some, _bounds(vectors, quantised, some), strict=True):
                yield self._nearest(vectors, query, bounds, count)

    def _quantise(self, queries: int) -> Quantised | None:
        """All the whole blocks in eight bits, once that is worth it. Only new ones cost time."""
        if len(self.vectors) >= LARGE:
            self._queries += queries
        if self._queries >= SEVERAL:
            from tercet.counting.quantised import Quantised

            earlier = self._quantised or Quantised.empty(self.vectors.shape[1], BLOCK)
            self._quantised = earlier.extended(self.vectors, len(self._room))
        return self._quantised

    def _nearest(
        self, vectors: Floats, query: Floats, bounds: Floats, count: int
    ) -> list[Candidate]:
        taken = count + 1
        while True:
            more = taken < len(bounds)
            blocks = bounds.argpartition(taken)[: taken + 1] if more else np.arange(len(bounds))
            rows = (np.sort(blocks[:taken])[:, None] * BLOCK + np.arange(BLOCK)).ravel()
            rows = rows[rows < len(vectors)]
            gaps = vectors[rows]
            gaps -= query
            distances = np.einsum("ij,ij->i", gaps, gaps)
            found: dict[str, float] = {}
            for i in distances.argsort(kind="stable"):
                found.setdefault(self._names[rows[i]], float(distances[i]))
                if len(found) == count:
                    break
            reach = max(found.values()) if len(found) == count else np.inf
            if not more or reach <= bounds[blocks[-1]]:
                return [Candidate(*each) for each in found.items()]
            taken = min(4 * taken, len(bounds) - int(np.count_nonzero(bounds >= reach)))


_FACTS = np.dtype([("ids", np.int64), ("digests", np.int64), ("decoys", np.float32)])


def _bounds(vectors: Floats, quantised: Quantised | None, queries: Floats) -> Floats:
    """For each query and block, a distance that none of the block's rows comes under.

    For the last block, if it is not full, that is simply 0.
    """
    whole = len(vectors) // BLOCK * BLOCK
    bounds = np.zeros((len(queries), -(-len(vectors) // BLOCK)), np.float32)
    if quantised:
        quantised.write_bounds(bounds, queries)
    else:
        step = SCORES_AT_ONCE // len(queries) // BLOCK * BLOCK
        for first in range(0, whole, step):
            scores = queries @ vectors[first : min(first + step, whole)].T
            best = scores.reshape(len(queries), -1, BLOCK).max(axis=2)
            bounds[:, first // BLOCK :][:, : best.shape[1]] = 2 - 2 * best
    bounds -= np.float32(ROUNDING)
    return bounds
