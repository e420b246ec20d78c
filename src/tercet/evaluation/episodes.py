"""Trial galleries with one image per identity: who is recognised, and which strangers get in?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.counting.jit import Array
from tercet.counting.search import TIE
from tercet.metrics.intervals import Interval, interval
from tercet.metrics.problem import Problem
from tercet.metrics.verification import resolved
from tercet.model.thresholds import Calibration, Crowd, identification_threshold

WAYS = (5, 20)
GALLERY_SIZES = (2, 5, 20, 100, 300, 1000, 3000)
PROBES = 2000  # of the enrolled, and again of strangers, in each draw


@dataclass(frozen=True)
class OneShot:
    """How often the nearest of `ways` enrolled images shows the right identity."""

    ways: int
    accuracy: float
    interval: Interval


@dataclass(frozen=True)
class OpenSet:
    """Shares of images, at the threshold that `identify` would use with this many enrolled.

    `strangers_accepted` is None if too few were to resolve it. `recognised_in_hindsight` is what
    the best threshold for the rate that was asked would give, had the answers been known.
    """

    enrolled: int
    recognised: float
    recognised_interval: Interval
    strangers_accepted: float | None
    strangers_interval: Interval
    recognised_in_hindsight: float


@dataclass(frozen=True)
class _Probes:
    identities: Array
    nearest: Array
    right: Array
    draws: Array

    def interval(self, hits: Array) -> Interval:
        return interval(hits * 1.0, self.identities, draws=self.draws)


def one_shot(problem: Problem) -> list[OneShot]:
    available = np.unique(problem.gallery.labels)
    results = []
    for ways in sorted({min(ways, len(available)) for ways in WAYS}):
        own = _joined([own for _, own, _ in _draws(problem, available, ways, strangers=False)])
        if len(own.right):
            results.append(OneShot(ways, float(own.right.mean()), own.interval(own.right)))
    return results


def open_set(
    problem: Problem, available: Array, calibration: Calibration | None, false_accepts: float,
    sizes: Sequence[int] = GALLERY_SIZES,
) -> list[OpenSet]:  # fmt: skip
    """One row for each size that leaves a third of the `available` identities as strangers."""
    results = []
    for size in (size for size in sizes if 3 * size <= 2 * len(available)):
        crowds, known, unknown = zip(*_draws(problem, available, size, strangers=True), strict=True)
        found = [
            identification_threshold(calibration, each, size, false_accepts) for each in crowds
        ]
        limits = np.array([each.value if each else -1 for each in found])
        own, others = _joined(known), _joined(unknown)
        if not (any(found) and len(own.right) and len(others.right)):
            continue
        named = own.right & (own.nearest <= limits[own.draws])
        let_in = others.nearest <= limits[others.draws]
        hindsight = np.sort(others.nearest)[int(false_accepts * len(let_in))]
        results.append(
            OpenSet(
                enrolled=size,
                recognised=float(named.mean()),
                recognised_interval=own.interval(named),
                strangers_accepted=resolved(int(let_in.sum()), len(let_in)),
                strangers_interval=others.interval(let_in),
                recognised_in_hindsight=float((own.right & (own.nearest < hindsight)).mean()),
            )
        )
    return results


def _draws(
    problem: Problem, available: Array, size: int, strangers: bool
) -> Iterator[tuple[Crowd | None, _Probes, _Probes]]:
    """Random galleries, each with its crowd, its own identities' other images, and strangers'."""
    queries, gallery, random = problem.queries, problem.gallery, np.random.default_rng(size)
    pool = np.flatnonzero(np.isin(queries.labels, available))

    def probe(rows: Array, enrolled: Array, draw: int) -> _Probes:
        rows = random.choice(rows, min(len(rows), PROBES), replace=False)
        own, references = (
            side - gallery.rows[enrolled[0]]
            for side in (queries.rows[rows], gallery.rows[enrolled])
        )
        distances = own @ (-2 * references.T)
        distances += np.square(references).sum(1)
        same = queries.labels[rows, None] == gallery.labels[enrolled]
        right = distances.min(1, where=same, initial=np.inf)
        wrong = distances.min(1, where=~same, initial=np.inf)
        lengths = np.square(own).sum(1)
        nearest, clear = np.minimum(right, wrong) + lengths, right + TIE * lengths < wrong
        return _Probes(queries.labels[rows], nearest, clear, np.full(len(rows), draw))

    for draw in range(int(np.clip(2000 // size, 20, 200))):
        chosen = random.choice(available, size, replace=False)
        enrolled = random.integers(
            gallery.labels.searchsorted(chosen), gallery.labels.searchsorted(chosen, "right")
        )
        enrolled_as = np.full(len(problem.names), -1)
        enrolled_as[chosen] = enrolled
        rows = pool[~np.isin(queries.ids[pool], gallery.ids[enrolled])]
        own = enrolled_as[queries.labels[rows]]
        known = rows[(own >= 0) & (queries.groups[rows] != gallery.groups[own])]
        crowd = Crowd.of(gallery.rows, enrolled) if strangers else None
        yield (
            crowd,
            probe(known, enrolled, draw),
            probe(rows[(own < 0) & strangers], enrolled, draw),
        )


def _joined(parts: Sequence[_Probes]) -> _Probes:
    return _Probes(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
