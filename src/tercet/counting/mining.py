"""The mining rules on the CPU, for one anchor at a time.

Each rule reads the anchor's distances and writes weights: the derivative of the summed loss with
respect to each distance. Those of positives go to `pulls`. Those of negatives go to `pushes`, with
the sign left off.
"""

import math

import numpy as np

from tercet.counting import rules
from tercet.counting.jit import Array, kernel
from tercet.counting.scans import (
    FEW,
    count_below,
    far,
    farthest,
    find,
    nearest_beyond,
    places,
    sort_together,
)


@kernel
def count_triplets(
    row: Array,
    near: Array,
    pulls: Array,
    pushes: Array,
    spare: Array,
    margin: float,
    semihard: bool,
) -> int:
    """Weigh every active triplet, or the semi-hard ones, and return how many there are."""
    for k in range(len(near)):
        spare[k] = near[k] + margin
    count_below(row, spare[: len(near)], pulls, pushes, 1)
    if semihard:
        count_below(row, near, pulls, pushes, -1)
    active = 0
    for k in range(len(near)):
        active += int(pulls[k])
    return active


@kernel
def weighted_sum(weights: Array, distances: Array) -> float:
    """In float64, because the loss is the small difference of two such sums."""
    total = 0.0
    for j in range(len(distances)):
        total += np.float64(weights[j]) * np.float64(distances[j])
    return total


@kernel
def pick_nearest_farther(row: Array, near: Array, picks: Array) -> None:
    """For each positive, the nearest negative beyond it, or else the farthest negative."""
    last = farthest(row)
    if len(near) <= FEW // 4:
        for k in range(len(near)):
            picks[k] = find(row, nearest_beyond(row, near[k], last))
        return
    ascending, columns = row.copy(), np.arange(len(row))
    sort_together(ascending, columns)
    fallback = find(row, last)
    for k, place in enumerate(places(ascending, near)):
        picks[k] = columns[place] if near[k] < last else fallback


@kernel
def pick_at_random(row: Array, picks: Array, state: np.uint64) -> None:
    """Draw columns until they are negatives. The generator is SplitMix64."""
    k = 0
    while k < len(picks):
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        picks[k] = ((bits >> np.uint64(32)) * np.uint64(len(row))) >> np.uint64(32)
        k += int(row[picks[k]] < far(row))


@kernel
def weigh_picks(
    row: Array, near: Array, picks: Array, pulls: Array, pushes: Array, margin: float, soft: bool
) -> tuple[float, int]:
    """Weigh one triplet for each positive, and return their loss and how many are active."""
    loss, active = 0.0, 0
    for k in range(len(near)):
        gap = np.float64(near[k]) - np.float64(row[picks[k]])
        if soft:
            loss += max(gap, 0.0) + math.log1p(math.exp(-abs(gap)))
            slope = math.exp(min(gap, 0.0)) / (1 + math.exp(-abs(gap)))
        elif gap + margin > 0:
            loss += gap + margin
            slope = 1.0
        else:
            continue
        pulls[k] = slope
        pushes[picks[k]] += slope
        active += 1
    return loss, active


@kernel
def weigh_pairs(row: Array, near: Array, pulls: Array, pushes: Array, margin: float) -> float:
    """The contrastive loss: pull every positive, and push the negatives inside the margin."""
    number = row.dtype.type
    loss = 0.0
    for k in range(len(near)):
        pulls[k] = 1
        loss += near[k]
    inside, none, one = number(0), number(0), number(1)
    for j in range(len(row)):
        depth = number(margin) - row[j]
        pushes[j] = one if depth > none else none
        inside += depth if depth > none else none
    return loss + np.float64(inside)


@kernel
def count_only(row: Array, near: Array, scratch: Array, margin: float) -> int:
    """The triplets whose negative is nearer than the positive plus the margin."""
    scratch[0, : len(near)] = 0
    return count_triplets(row, near, scratch[0], scratch[1], scratch[2], margin, False)


@kernel
def survey(
    row: Array, near: Array, scratch: Array, rule: int, margin: float, active: int, totals: Array
) -> None:
    """Add this anchor's hard and not-easy triplets, and its distances, to the totals."""
    hard = count_only(row, near, scratch, 0.0)
    totals[rules.HARD_TRIPLETS] += hard
    if rule in (rules.ALL, rules.SEMIHARD):
        totals[rules.UNEASY_TRIPLETS] += active if rule == rules.ALL else active + hard
    else:
        totals[rules.UNEASY_TRIPLETS] += count_only(row, near, scratch, margin)
    for k in range(len(near)):
        totals[rules.POSITIVE_DISTANCE] += near[k]
    beyond = far(row)
    none = total = row.dtype.type(0)
    for j in range(len(row)):
        total += row[j] if row[j] < beyond else none
    totals[rules.NEGATIVE_DISTANCE] += total
