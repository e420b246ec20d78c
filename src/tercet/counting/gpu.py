"""The mining rules in Triton, for NVIDIA GPUs. They take the place of `tiled.weigh`.

One program serves one anchor. It finds its own number of positives, so that no table has to be
sized on the host, and takes them a few at a time over the anchor's row of products.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tercet.counting import rules
from tercet.counting.rules import Rule
from tercet.counting.tiled import Tile, rounding

TILE_ENTRIES = 1 << 27
POSITIVES_AT_ONCE = 8
COLUMNS_AT_ONCE = 256

SEMIHARD, HARD, NEAREST_FARTHER, RANDOM, PAIRS = map(
    tl.constexpr, (rules.SEMIHARD, rules.HARD, rules.NEAREST_FARTHER, rules.RANDOM, rules.PAIRS)
)
ROUNDING = tl.constexpr(rounding(torch.float32))
FAR = tl.constexpr(float("inf"))


def weigh(tile: Tile, rule: Rule) -> tuple[Tensor, Tensor]:
    """A float32 tile's weights on squared distances, and each anchor's totals."""
    weights = torch.zeros_like(tile.products)
    height, width = weights.shape
    totals = weights.new_empty((height, rules.TOTALS), dtype=torch.float64)
    drawn = rule.mining == rules.RANDOM
    seed = torch.randint(1 << 31, (1,), device=weights.device) if drawn else tile.ids
    with torch.cuda.device_of(weights):
        weigh_row[(height,)](*tile, weights, totals, seed, width, rule.margin, **constants(rule))
    return weights, totals


def constants(rule: Rule) -> dict[str, Any]:
    return {
        "MINING": rule.mining,
        "PICKS": rule.mining in (rules.HARD, rules.NEAREST_FARTHER, rules.RANDOM),
        "SOFT": rule.soft,
        "SQUARED": rule.squared,
        "SURVEY": rule.survey,
        "TOTALS": rules.TOTALS,
        "K": POSITIVES_AT_ONCE,
        "J": COLUMNS_AT_ONCE,
    }


@triton.jit
def _read(row: tl.tuple, columns: tl.tensor, wanted: tl.tensor, SQUARED: tl.constexpr) -> tl.tuple:
    """The distances to these columns, and which of them are wanted and not barred."""
    products, norm, column_norms, own_id, column_ids = row
    norms = norm + tl.load(column_norms + columns, wanted, 0.0)
    distance = norms - 2 * tl.load(products + columns, wanted, 0.0)
    distance = tl.where(distance <= norms * ROUNDING, 0.0, distance)
    if not SQUARED:
        distance = tl.sqrt_rn(distance)
    return distance, wanted & (tl.load(column_ids + columns, wanted, 0) != own_id)


@triton.jit
def _negatives(
    row: tl.tuple, columns: tl.tensor, span: tl.tuple, SQUARED: tl.constexpr
) -> tl.tuple:
    start, stop, width = span
    wanted = (columns < start) | ((columns >= stop) & (columns < width))
    return _read(row, columns, wanted, SQUARED)


@triton.jit
def _slope(distance: tl.tensor, SQUARED: tl.constexpr) -> tl.tensor:
    """The distance's derivative with respect to its square, taken as 0 where there is none."""
    if SQUARED:
        slope = tl.full(distance.shape, 1.0, tl.float32)
    else:
        slope = tl.where(distance > 0, 0.5 / tl.where(distance > 0, distance, 1.0), 0.0)
    return slope


@triton.jit
def _count(
    row: tl.tuple, span: tl.tuple, low: tl.tensor, high: tl.tensor, weights: tl.tensor,
    written: tl.tensor, SQUARED: tl.constexpr, WEIGH: tl.constexpr,
    K: tl.constexpr, J: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Count the negatives from `low` up to `high` for each positive, and sum their losses."""
    counts = tl.zeros((K, J), tl.int32)
    losses = tl.zeros((K, J), tl.float32)
    for first in range(0, span[2], J):
        columns = first + tl.arange(0, J)
        distance, negative = _negatives(row, columns, span, SQUARED)
        across = tl.where(negative, distance, FAR)[None, :]
        hit = (low[:, None] <= across) & (across < high[:, None])
        counts += hit.to(tl.int32)
        if WEIGH:
            losses += tl.where(hit, high[:, None] - across, 0.0)
            push = tl.sum(hit.to(tl.float32), 0) * _slope(distance, SQUARED)
            earlier = tl.load(weights + columns, negative & (columns < written), 0.0)
            tl.store(weights + columns, earlier - push, negative)
    tl.debug_barrier()  # the next positives read these weights, perhaps from other threads
    return tl.sum(counts, 1), tl.sum(losses)


@triton.jit
def _pick(
    row: tl.tuple, span: tl.tuple, near: tl.tensor, where: tl.tensor, seed: tl.tensor,
    MINING: tl.constexpr, SQUARED: tl.constexpr, K: tl.constexpr, J: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """For each positive, the column of the negative with the least key, or −1 if there is none."""
    least = tl.full((K, J), FAR, tl.float32)
    least_at = tl.full((K, J), -1, tl.int32)
    farthest = tl.full((J,), -1.0, tl.float32)
    farthest_at = tl.full((J,), -1, tl.int32)
    for first in range(0, span[2], J):
        columns = first + tl.arange(0, J)
        distance, negative = _negatives(row, columns, span, SQUARED)
        if MINING == RANDOM:
            key = tl.rand(seed, where[:, None] * span[2] + columns[None, :])
        elif MINING == NEAREST_FARTHER:
            key = tl.where(distance[None, :] > near[:, None], distance[None, :], FAR)
        else:
            key = tl.broadcast_to(distance[None, :], (K, J))
        better = negative[None, :] & (key < least)
        least, least_at = tl.where(better, key, least), tl.where(better, columns[None, :], least_at)
        farther = negative & (distance > farthest)
        farthest = tl.where(farther, distance, farthest)
        farthest_at = tl.where(farther, columns, farthest_at)
    picks = tl.max(tl.where(least == tl.min(least, 1)[:, None], least_at, -1), 1)
    fallback = tl.max(tl.where(farthest == tl.max(farthest), farthest_at, -1))
    return tl.where(picks >= 0, picks, fallback)


@triton.jit
def _farthest_positive(
    row: tl.tuple, start: tl.tensor, stop: tl.tensor, SQUARED: tl.constexpr, J: tl.constexpr
) -> tl.tensor:
    most = tl.full((), -1.0, tl.float32)
    most_at = start
    for first in range(start, stop, J):
        distance, positive = _read(
            row, first + tl.arange(0, J), first + tl.arange(0, J) < stop, SQUARED
        )
        found, found_at = tl.max(tl.where(positive, distance, -1.0), 0, return_indices=True)
        most_at = tl.where(found > most, first + found_at, most_at)
        most = tl.maximum(most, found)
    return most_at


@triton.jit
def _wide_sum(values: tl.tensor) -> tl.tensor:
    return tl.sum(values.to(tl.float64))


@triton.jit(do_not_specialize=["width"])
def weigh_row(
    products: tl.tensor, norms: tl.tensor, starts: tl.tensor, stops: tl.tensor, ids: tl.tensor,
    column_norms: tl.tensor, column_ids: tl.tensor, weights: tl.tensor, totals: tl.tensor,
    seeds: tl.tensor, width: tl.tensor, margin: tl.tensor,
    MINING: tl.constexpr, PICKS: tl.constexpr, SOFT: tl.constexpr, SQUARED: tl.constexpr,
    SURVEY: tl.constexpr, TOTALS: tl.constexpr, K: tl.constexpr, J: tl.constexpr,
) -> None:  # fmt: skip
    a = tl.program_id(0).to(tl.int64)
    row = (products + a * width, tl.load(norms + a), column_norms, tl.load(ids + a), column_ids)
    start, stop = tl.load(starts + a).to(tl.int32), tl.load(stops + a).to(tl.int32)
    span = (start, stop, width)
    weights += a * width
    margin = tl.cast(margin, tl.float32)  # torch.compile and the interpreter may pass it wider
    zero = tl.zeros((), tl.float64)
    loss, selected, active, hard, uneasy, positives, near_sum = (
        zero,
        zero,
        zero,
        zero,
        zero,
        zero,
        zero,
    )

    seen = tl.zeros((J,), tl.int32)
    far_sum = tl.zeros((J,), tl.float32)
    inside = tl.zeros((J,), tl.float32)
    for first in range(0, width, J):
        columns = first + tl.arange(0, J)
        distance, negative = _negatives(row, columns, span, SQUARED)
        seen += negative.to(tl.int32)
        if SURVEY:
            far_sum += tl.where(negative, distance, 0.0)
        if MINING == PAIRS:
            pushed = negative & (distance < margin)
            inside += tl.where(pushed, margin - distance, 0.0)
            tl.store(weights + columns, -_slope(distance, SQUARED), pushed)
    negatives = _wide_sum(seen)

    begin, end = start, stop
    if MINING == HARD:
        hardest = _farthest_positive(row, start, stop, SQUARED, J)
        if not SURVEY:
            begin, end = hardest, tl.minimum(hardest + 1, stop)
    for first in range(begin, end, K):
        where = first + tl.arange(0, K)
        near, positive = _read(row, where, where < end, SQUARED)
        positives += _wide_sum(positive)
        none = tl.full((K,), -1.0, tl.float32)
        level, high = tl.where(positive, near, none), tl.where(positive, near + margin, none)
        if SURVEY:
            near_sum += _wide_sum(tl.where(positive, near, 0.0))
            hard += _wide_sum(_count(row, span, none, level, weights, 0, SQUARED, False, K, J)[0])
            uneasy += _wide_sum(_count(row, span, none, high, weights, 0, SQUARED, False, K, J)[0])

        if MINING == PAIRS:
            pulls = positive.to(tl.float32)
            loss += _wide_sum(pulls * near)
        elif PICKS:
            seed = tl.load(seeds) + (a << 32)
            picks = _pick(row, span, near, where, seed, MINING, SQUARED, K, J)
            chosen = positive & (picks >= 0)
            if MINING == HARD:
                chosen &= where == hardest
            far = _read(row, picks, chosen, SQUARED)[0]
            gap = near - far
            if SOFT:
                live = chosen
                pulls = tl.where(live, tl.sigmoid(gap), 0.0)
                terms = tl.maximum(gap, 0.0) + tl.log(1 + tl.exp(-tl.abs(gap)).to(tl.float64))
            else:
                live = chosen & (far < high)
                pulls, terms = live.to(tl.float32), gap + margin
            loss += _wide_sum(tl.where(live, terms, 0.0))
            selected += _wide_sum(chosen)
            active += _wide_sum(live)
            tl.atomic_add(weights + picks, -pulls * _slope(far, SQUARED), live)
        else:
            written = tl.where(first > begin, width, 0)  # by the earlier positives
            low = level if MINING == SEMIHARD else none
            counts, summed = _count(row, span, low, high, weights, written, SQUARED, True, K, J)
            pulls = counts.to(tl.float32)
            loss += summed.to(tl.float64)
            active += _wide_sum(counts)
        tl.store(weights + where, pulls * _slope(near, SQUARED), positive)

    triplets = positives * negatives
    if MINING == PAIRS:
        loss += _wide_sum(inside)
        selected, active = positives + negatives, positives + negatives
    elif not PICKS:
        selected = active if MINING == SEMIHARD else triplets
    found = (
        loss, selected, active, triplets, hard, uneasy, positives, negatives, near_sum,
        _wide_sum(far_sum),
    )  # fmt: skip
    for i in tl.static_range(TOTALS):
        tl.store(totals + a * TOTALS + i, found[i])
