"""Doubts about the labels: images that fit another identity, and identities that are one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tercet.data.columns import coded
from tercet.labels import Codes
from tercet.model.embedded import Embedded

# The lists hold every suspect, and at least this share of the images or of the identities.
LISTED, FEWEST, MOST = 0.1, 20, 100_000
# An identity is compared with so many others at most, which keeps the time linear.
MOST_RIVALS = 20_000
SCORES_AT_ONCE = 1 << 23
# Before it is looked at, a label is taken to be so many times as likely right as wrong.
PRIOR_ODDS = 20
# Two identities may be one below this share of the usual separation from a nearest neighbour.
TWINS = 0.15

Array = NDArray[Any]


@dataclass(frozen=True)
class WrongLabel:
    """`lead` is how much nearer the image is to the centre of `looks_like` than to its own.

    `typical` are the most central images of the two identities. It is `suspected` if the lead is
    more than the model's ordinary errors explain.
    """

    path: str
    label: str
    looks_like: str
    lead: float
    typical: tuple[str, str]
    suspected: bool


@dataclass(frozen=True)
class LookAlikes:
    """`separation` is the centres' squared distance, over the variance within identities.

    What chance adds to that distance is taken off, so one identity under two names scores near 0.
    They are `suspected` if that is far less than what parts other identities from their nearest.
    """

    identities: tuple[str, str]
    separation: float
    typical: tuple[str, str]
    suspected: bool


def find_suspects(found: Embedded) -> tuple[list[WrongLabel], list[LookAlikes], bool]:
    """Both lists, the likeliest first, and whether the model is good enough to suspect any."""
    (names, labels), vectors, paths = coded(found.data.labels), found.embeddings, found.data.paths
    if len(names) < 2:
        return [], [], True
    sizes, sums = np.bincount(labels), np.zeros((len(names), vectors.shape[1]), np.float32)
    np.add.at(sums, labels, vectors)
    lengths = np.linalg.norm(sums, axis=1).clip(1e-6)
    variance = max(float((sizes - lengths**2 / sizes).sum()) / max(int((sizes - 1).sum()), 1), 1e-6)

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

    limit = _suspicious_lead(leads[judged])
    able = limit < math.inf
    near = TWINS * np.quantile(gaps, 0.75) if able else -np.inf

    def pictures(first: int, second: int) -> tuple[str, str]:
        return paths[typical[first]], paths[typical[second]]

    listed = _listed(len(labels), leads[judged] > limit)
    wrong = [
        WrongLabel(
            paths[row], names[labels[row]], names[rivals[row]], float(leads[row]),
            pictures(labels[row], rivals[row]), bool(leads[row] > limit),
        )
        for row in judged[np.argsort(-leads[judged], kind="stable")][:listed]
    ]  # fmt: skip
    listed = _listed(len(names), gaps < near)
    pairs = {tuple(sorted((i, twins[i]))): gaps[i] for i in gaps.argsort()[: 2 * listed]}
    alike = [
        LookAlikes((names[a], names[b]), float(gap), pictures(a, b), bool(gap < near))
        for (a, b), gap in pairs.items()
    ]
    return wrong, alike[:listed], able


def _suspicious_lead(leads: Array) -> float:
    """The lead beyond which a label is more likely wrong than right.

    If right labels have leads of −m ± s, wrong ones have m ± s. So a lead x multiplies the odds of
    a wrong label by exp(2mx / s²). If m is not positive, the model cannot tell.
    """
    if not len(leads):
        return 0
    margin = -float(np.median(leads))
    spread = 1.48 * float(np.median(np.abs(leads + margin)))  # a deviation that outliers leave be
    return math.log(PRIOR_ODDS) * spread**2 / (2 * margin) if margin > 0 else math.inf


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


def _listed(count: int, suspected: Array) -> int:
    return min(max(round(LISTED * count), FEWEST, int(suspected.sum())), MOST)
