"""Doubts about the labels: images that fit another identity, and identities that are one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.data.columns import coded
from tercet.labels import Codes
from tercet.model.embedded import Embedded

# The lists hold this share of the images, or of the identities, within these bounds.
LISTED, FEWEST, MOST = 0.1, 20, 100_000
# An identity is compared with so many others at most, which keeps the time linear.
MOST_RIVALS = 20_000
SCORES_AT_ONCE = 1 << 23

Array = NDArray[Any]


@dataclass(frozen=True)
class WrongLabel:
    """`lead` is how much nearer the image is to the centre of `looks_like` than to its own.

    `typical` are the most central images of the two identities.
    """

    path: str
    label: str
    looks_like: str
    lead: float
    typical: tuple[str, str]


@dataclass(frozen=True)
class LookAlikes:
    """`separation` is the centres' squared distance, over the variance within identities.

    What chance adds to that distance is taken off, so one identity under two names scores near 0.
    """

    identities: tuple[str, str]
    separation: float
    typical: tuple[str, str]


def find_suspects(found: Embedded) -> tuple[list[WrongLabel], list[LookAlikes]]:
    """Both lists, the likeliest first."""
    (names, labels), vectors, paths = coded(found.data.labels), found.embeddings, found.data.paths
    if len(names) < 2:
        return [], []
    sizes, sums = np.bincount(labels), np.zeros((len(names), vectors.shape[1]), np.float32)
    np.add.at(sums, labels, vectors)
    lengths = np.linalg.norm(sums, axis=1).clip(1e-6)
    variance = max(float((sizes - lengths**2 / sizes).sum()) / max((sizes - 1).sum(), 1), 1e-6)

    own, rival, rivals = np.zeros(len(labels)), np.zeros(len(labels)), np.zeros_like(labels)
    gaps, twins = np.zeros(len(names)), np.zeros(len(names), int)
    shuffled = np.random.default_rng(0).permutation(len(names))
    for some in np.array_split(shuffled, -(-len(names) // MOST_RIVALS)):
        some.sort()
        rows, means = np.flatnonzero(np.isin(labels, some)), sums[some] / sizes[some, None]
        directions = sums[some] / lengths[some, None]
        best, rival[rows], own[rows] = _best_other(
            vectors, rows, directions, 0, some.searchsorted(labels[rows])
        )
        rivals[rows] = some[best]
        bias = np.square(means).sum(1) - variance / sizes[some]
        places = np.arange(len(some))
        best, scores, _ = _best_other(2 * means, places, means, bias, places)
        twins[some], gaps[some] = some[best], (bias - scores) / variance

    typical = np.lexsort((-own, labels))[sizes.cumsum() - sizes]
    # An image is judged by the others of its identity, since it pulls their centre its own way.
    along = own * lengths[labels]
    apart = (along - 1) / np.sqrt((lengths[labels] ** 2 - 2 * along + 1).clip(1e-6))
    leads, judged = 2 * (rival - apart), np.flatnonzero(sizes[labels] > 1)

    def pictures(first: int, second: int) -> tuple[str, str]:
        return paths[typical[first]], paths[typical[second]]

    wrong = [
        WrongLabel(
            paths[row], names[labels[row]], names[rivals[row]], float(leads[row]),
            pictures(labels[row], rivals[row]),
        )
        for row in judged[np.argsort(-leads[judged], kind="stable")][: _listed(len(labels))]
    ]  # fmt: skip
    pairs = {
        tuple(sorted((i, twins[i]))): gaps[i] for i in gaps.argsort()[: 2 * _listed(len(names))]
    }
    alike = [
        LookAlikes((names[a], names[b]), float(gap), pictures(a, b))
        for (a, b), gap in pairs.items()
    ]
    return wrong, alike[: _listed(len(names))]


def _best_other(
    vectors: Array, rows: Codes, columns: Array, bias: Array | float, own: Codes
) -> tuple[Codes, Array, Array]:
    """For each row, the best column other than its `own`, that score, and its own score."""
    found, step = [], max(SCORES_AT_ONCE // len(columns), 1)
    for first in range(0, len(rows), step):
        scores = vectors[rows[first : first + step]] @ columns.T - bias
        mine = np.arange(len(scores)), own[first : first + step]
        theirs = scores[mine]
        scores[mine] = -np.inf
        found.append((scores.argmax(1), scores.max(1), theirs))
    best, scores, theirs = map(np.concatenate, zip(*found, strict=True))
    return best, scores, theirs


def _listed(count: int) -> int:
    return min(max(round(LISTED * count), FEWEST), MOST)
