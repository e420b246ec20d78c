"""Trial galleries: who is recognised, and which strangers get in?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.counting.search import TIE
from tercet.metrics.intervals import Interval, interval
from tercet.metrics.problem import Problem
from tercet.metrics.verification import resolved
from tercet.model.impostors import COHORT, Impostors
from tercet.model.quality import Array, Photos
from tercet.model.statuses import is_near_tie
from tercet.model.thresholds import Calibration

WAYS = (5, 20)
FEWEST_DRAWS, MOST_DRAWS = 20, 200  # of a gallery
PROBES = 2000  # of the enrolled, and again of strangers, in each draw


@dataclass(frozen=True)
class OneShot:
    """How often the nearest of `ways` enrolled images shows the right identity."""

    ways: int
    accuracy: float
    interval: Interval


@dataclass(frozen=True)
class OpenSet:
    """Shares of images, as `identify` answers with so many enrolled, from so many `photos` each.

    `strangers_accepted` is None if too few were to resolve it. `recognised_in_hindsight` is what
    the best single threshold on the nearest photo would give, had the answers been known.
    """

    enrolled: int
    recognised: float
    recognised_interval: Interval
    strangers_accepted: float | None
    strangers_interval: Interval
    recognised_in_hindsight: float
    photos: int = 1


@dataclass(frozen=True)
class _Draw:
    """Rows of the gallery as (identities, photos), and rows of the queries."""

    enrolled: Array
    known: Array
    strangers: Array


@dataclass(frozen=True)
class _Answers:
    """`nearest` is the distance to the nearest photo, and `right` says if that is the query's."""

    identities: Array
    draws: Array
    nearest: Array
    right: Array
    named: Array
    named_rightly: Array

    @classmethod
    def joined(cls, parts: Sequence[_Answers]) -> _Answers:
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))


def one_shot(problem: Problem) -> list[OneShot]:
    available, results = np.unique(problem.gallery.labels), []
    for ways in sorted({min(ways, len(available)) for ways in WAYS}):
        draws = list(_draws(problem, available, ways, 1))
        right = np.concatenate([_nearest_is_right(problem, each) for each in draws])
        if len(right):
            identities = problem.queries.labels[np.concatenate([each.known for each in draws])]
            numbers = np.repeat(np.arange(len(draws)), [len(each.known) for each in draws])
            within = interval(right * 1.0, identities, draws=numbers)
            results.append(OneShot(ways, float(right.mean()), within))
    return results


class OpenSetTrials:
    """Galleries of some of the `available` identities, with the others as strangers."""

    def __init__(
        self, problem: Problem, available: Array, calibration: Calibration | None, exponent: float
    ) -> None:
        self._problem, self._available, self._prior = problem, available, (calibration, exponent)

    def run(self, false_accepts: float, photos: int, sizes: Sequence[int]) -> list[OpenSet]:
        """One row for each size that leaves a third of the identities as strangers."""
        results = []
        for size in (size for size in sizes if 3 * size <= 2 * len(self._available)):
            draws = enumerate(_draws(self._problem, self._available, size, photos))
            if not (found := [self._answer(draw, i, false_accepts) for i, draw in draws]):
                continue
            own, others = (_Answers.joined(side) for side in zip(*found, strict=True))
            if not (len(own.right) and len(others.right)):
                continue
            hindsight = np.sort(others.nearest)[int(false_accepts * len(others.nearest))]
            results.append(
                OpenSet(
                    enrolled=size,
                    recognised=float(own.named_rightly.mean()),
                    recognised_interval=_interval(own.named_rightly, own),
                    strangers_accepted=resolved(int(others.named.sum()), len(others.named)),
                    strangers_interval=_interval(others.named, others),
                    recognised_in_hindsight=float((own.right & (own.nearest < hindsight)).mean()),
                    photos=photos,
                )
            )
        return results

    def _answer(self, draw: _Draw, number: int, false_accepts: float) -> tuple[_Answers, _Answers]:
        queries, gallery, (size, count) = (
            self._problem.queries, self._problem.gallery, draw.enrolled.shape
        )  # fmt: skip
        names, vectors = gallery.labels[draw.enrolled[:, 0]], _unit(gallery.rows[draw.enrolled])
        decoys = np.full((size, count), np.nan, np.float32)
        cohort, rest = (
            Photos(names[part], vectors[part], decoys[part])
            for part in (slice(COHORT), slice(COHORT, None))
        )
        impostors = Impostors([cohort], size, *self._prior, near=[rest] if size > COHORT else [])
        templates = impostors.templates(Photos(names, vectors, decoys))
        stacked = np.concatenate([each.vectors for each in templates])
        scales = np.array([each.scales for each in templates])

        def answer(rows: Array) -> _Answers:
            labels, each = queries.labels[rows], np.arange(len(rows))
            distances = 2 - 2 * _unit(queries.rows[rows]) @ stacked.T
            distances = distances.clip(0).reshape(len(rows), *scales.shape)
            by_photo, by_template = distances[..., :count].min(2), distances.min(2)
            best, named = by_template.argmin(1), np.zeros(len(rows), bool)
            if impostors.threshold(false_accepts, size):
                by_template[each, best] = np.inf
                first, second = (
                    impostors.chance((distances[each, place] / scales[place]).min(1), size)
                    for place in (best, by_template.argmin(1))
                )
                named = (first <= false_accepts) & ~is_near_tie(first, second, false_accepts)
            return _Answers(
                labels, np.full(len(rows), number), by_photo.min(1),
                names[by_photo.argmin(1)] == labels, named, named & (names[best] == labels),
            )  # fmt: skip

        return answer(draw.known), answer(draw.strangers)


def _draws(problem: Problem, available: Array, size: int, photos: int) -> Iterator[_Draw]:
    """Random galleries, each with its own identities' other images, and strangers' images."""
    queries, gallery, random = problem.queries, problem.gallery, np.random.default_rng(size)
    pool = np.flatnonzero(np.isin(queries.labels, available))
    starts: Array = gallery.labels.searchsorted(available)
    ends: Array = gallery.labels.searchsorted(available, "right")
    # Without separate queries, an identity must have a photo to spare.
    spare = int(photos > 1 and queries is gallery)
    eligible = np.flatnonzero(ends - starts >= photos + spare)
    draws = int(np.clip(2000 // (size * photos), FEWEST_DRAWS, MOST_DRAWS))
    for _ in range(draws if len(eligible) >= size else 0):
        chosen: Array = random.choice(eligible, size, replace=False)
        enrolled: Array
        if photos == 1:
            enrolled = random.integers(starts[chosen], ends[chosen])[:, None]
        else:
            some = [random.choice(ends[i] - starts[i], photos, replace=False) for i in chosen]
            enrolled = starts[chosen, None] + np.array(some)
        place = np.full(len(problem.names), -1)
        place[available[chosen]] = np.arange(size)
        rows = pool[~np.isin(queries.ids[pool], gallery.ids[enrolled])]
        known, strangers = (rows[(place[queries.labels[rows]] >= 0) == own] for own in (1, 0))
        own_groups = gallery.groups[enrolled[place[queries.labels[known]]]]
        known = known[(queries.groups[known, None] != own_groups).all(1)]
        yield _Draw(
            enrolled,
            *(
                random.choice(own, min(len(own), PROBES), replace=False)
                for own in (known, strangers)
            ),
        )


def _nearest_is_right(problem: Problem, draw: _Draw) -> Array:
    """A tie counts as wrong."""
    queries, gallery, enrolled = problem.queries, problem.gallery, draw.enrolled[:, 0]
    own, references = (
        side - gallery.rows[enrolled[0]]
        for side in (queries.rows[draw.known], gallery.rows[enrolled])
    )
    distances = own @ (-2 * references.T) + np.square(references).sum(1)
    same = queries.labels[draw.known, None] == gallery.labels[enrolled]
    right = distances.min(1, where=same, initial=np.inf)
    wrong = distances.min(1, where=~same, initial=np.inf)
    return right + TIE * np.square(own).sum(1) < wrong


def _interval(hits: Array, answers: _Answers) -> Interval:
    return interval(hits * 1.0, answers.identities, draws=answers.draws)


def _unit(rows: Array) -> Array:
    """A gallery holds unit vectors, whatever the metrics were asked to do."""
    rows = rows.astype(np.float32)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-30)
