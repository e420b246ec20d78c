"""Counting the triplets of a batch against itself, in half the arithmetic.

Since d(a,n) = d(n,a), one tile of distances serves the anchors of its rows and of its columns.
Their weights add up to S = W + Wᵀ, which is applied once. The batch is cut into blocks of whole
identities, so that a block's own tile gives its thresholds, and all other tiles hold negatives.
"""

from typing import NamedTuple

import numpy as np

from tercet.counting import mining, rules
from tercet.counting.gradient import (
    SPARSE,
    add_gradient,
    apply_directly,
    cancelling,
    replace_with_weights,
)
from tercet.counting.jit import Array, Integer, inner, kernel, unwritten
from tercet.counting.products import (
    add_product,
    distances,
    gather,
    new_tile,
    padded,
    panels_for,
    transpose,
    whole_blocks,
    write_columns,
    write_factors,
)
from tercet.counting.rules import Rule
from tercet.counting.scans import add_to, bar, take_roots, total
from tercet.counting.threads import share_out
from tercet.counting.tournament import (
    CLOSING,
    MEETING,
    OPENING,
    OVER,
    finish,
    new_tournament,
    next_match,
)

# A block has up to so many embeddings. A tile and its mirror stay in the second-level cache.
SIDE = 256


class SortedBatch(NamedTuple):
    """What is given and asked for. `order` sorts it by label, and `cuts` divide that in blocks."""

    embeddings: Array
    ids: Array  # in that order
    shared_ids: bool
    runs: Array
    order: Array
    cuts: Array
    seats: Array  # 0, 1, 2 and so on: the places in a block
    origin: Array
    losses: Array
    gradient: Array


class Blocks(NamedTuple):
    """What each block keeps between its meetings."""

    rows: Array
    columns: Array
    factors: Array
    sums: Array
    masses: Array
    positives: Array
    near: Array
    where: Array
    pulls: Array
    totals: Array


def suits(rule: Rule, runs: Array) -> bool:
    """Whether the rule counts, and the batch makes several blocks of whole identities."""
    counts = rule.mining in (rules.ALL, rules.SEMIHARD)
    return counts and len(runs) >= 2 * SIDE and _most_images(runs) <= SIDE // 2


def sweep(
    rule: Rule, embeddings: Array, ids: Array | None, runs: Array, order: Array, origin: Array,
    losses: Array, gradient: Array,
) -> Array:  # fmt: skip
    """Write each anchor's loss, add to the gradient, and return the totals."""
    cuts, size, most = _cut(runs, order), embeddings.shape[1], _most_images(runs)
    count, lanes = len(cuts) - 1, padded(1, embeddings)
    panels = -(-size // lanes)
    batch = SortedBatch(
        embeddings, order if ids is None else ids[order], ids is not None, runs, order, cuts,
        np.arange(SIDE), origin, losses, gradient,
    )  # fmt: skip
    blocks = Blocks(
        rows=np.empty((count, SIDE, size), embeddings.dtype),
        columns=unwritten((count, SIDE // lanes, size, lanes), embeddings),
        factors=unwritten((count, panels, SIDE, lanes), embeddings),
        sums=unwritten((count, SIDE, panels * lanes + 16), embeddings),
        masses=np.zeros((count, SIDE), embeddings.dtype),
        positives=np.empty((count, SIDE), np.int64),
        near=np.empty((count, SIDE, most), embeddings.dtype),
        where=np.empty((count, SIDE, most), np.int64),
        pulls=np.zeros((count, SIDE, most), embeddings.dtype),
        totals=np.zeros((count, rules.TOTALS)),
    )
    played = new_tournament(count)
    share_out(
        lambda *_: _play(rule, batch, blocks, played), len(order) * embeddings.size, count // 2
    )
    return blocks.totals.sum(0)


@inner
def _most_images(runs: Array) -> int:
    most = 0
    for a in range(len(runs)):
        most = max(most, runs[a, 1] - runs[a, 0])
    return most


@kernel
def _cut(runs: Array, order: Array) -> Array:
    """The bounds of an even number of blocks, of which the last may be empty."""
    cuts, count = np.zeros(2 * len(order) // SIDE + 3, np.int64), 0
    while cuts[count] < len(order) or count % 2:
        end = cuts[count] + SIDE
        count += 1
        cuts[count] = runs[order[end], 0] if end < len(order) else len(order)
    return cuts[: count + 1]


@kernel
def _play(rule: Rule, batch: SortedBatch, blocks: Blocks, played: Array) -> None:
    like = batch.embeddings
    tile, mirror, scratch = (
        new_tile(SIDE, SIDE, like),
        new_tile(SIDE, SIDE, like),
        new_tile(5, SIDE, like),
    )
    while True:
        stage, i, j = next_match(played)
        if stage == OVER:
            return
        if stage == MEETING:
            _meet(rule, batch, blocks, i, j, tile, mirror, scratch)
        for b in (i, j):
            if stage == OPENING:
                _open(rule, batch, blocks, b, tile, mirror, scratch)
            elif stage == CLOSING and rule.gradient:
                _close(rule, batch, blocks, b, tile, mirror)
        finish(played, i, j)


@inner
def _members(batch: SortedBatch, b: int) -> slice:
    return slice(batch.cuts[b], batch.cuts[b + 1])


@inner
def _size(batch: SortedBatch, b: int) -> int:
    return batch.cuts[b + 1] - batch.cuts[b]  # type: ignore[no-any-return]


@inner
def _open(
    rule: Rule,
    batch: SortedBatch,
    blocks: Blocks,
    b: int,
    tile: Array,
    mirror: Array,
    scratch: Array,
) -> None:
    """Lay a block out, find its positives, and count the negatives within it."""
    own, ids = batch.order[_members(batch, b)], batch.ids[_members(batch, b)]
    gather(blocks.rows[b], batch.embeddings, own)
    write_columns(blocks.columns[b], batch.embeddings, own)
    if rule.gradient:
        write_factors(blocks.factors[b], np.int64(0), batch.embeddings, own, batch.origin)
        blocks.sums[b] = 0
    _measure(rule, batch, blocks, b, b, tile)
    for a in range(len(own)):
        start, stop = batch.runs[own[a], 0] - batch.cuts[b], batch.runs[own[a], 1] - batch.cuts[b]
        blocks.positives[b, a] = mining.take_positives(
            tile[a], start, stop, ids[a], ids, blocks.near[b, a], blocks.where[b, a],
            blocks.totals[b],
        )  # fmt: skip
    weights = _count(rule, batch, blocks, b, b, tile, scratch)
    _apply(rule, batch, blocks, b, b, tile, mirror, weights)


@inner
def _meet(
    rule: Rule, batch: SortedBatch, blocks: Blocks, i: int, j: int, tile: Array, mirror: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """Count the embeddings of each of two blocks as the negatives of the other."""
    height, width = _size(batch, i), _size(batch, j)
    _measure(rule, batch, blocks, i, j, tile)
    transpose(mirror, tile, height, width, np.bool_(False))
    weights = _count(rule, batch, blocks, i, j, tile, scratch)
    mirrored = _count(rule, batch, blocks, j, i, mirror, scratch)
    if mirrored:
        transpose(tile, mirror, width, height, np.bool_(True))
    _apply(rule, batch, blocks, i, j, tile, mirror, weights + mirrored)


@inner
def _close(
    rule: Rule, batch: SortedBatch, blocks: Blocks, b: int, tile: Array, mirror: Array
) -> None:
    """Apply the positives' weights, which are now complete, and hand over the gradient."""
    own, weights = batch.order[_members(batch, b)], np.int64(0)
    for a in range(len(own)):
        near = blocks.near[b, a][: blocks.positives[b, a]]
        weights += replace_with_weights(near, blocks.pulls[b, a], np.int64(1), rule.squared)
        tile[a] = 0
        for k in range(len(near)):
            tile[a, blocks.where[b, a, k]] = near[k]
    _apply(rule, batch, blocks, b, b, tile, mirror, weights)
    add_gradient(
        batch.gradient, batch.embeddings, own, batch.origin, blocks.masses[b], blocks.sums[b]
    )


@inner
def _measure(rule: Rule, batch: SortedBatch, blocks: Blocks, i: int, j: int, tile: Array) -> None:
    height, width = _size(batch, i), _size(batch, j)
    distances(
        tile, blocks.rows[i][: whole_blocks(height)], blocks.columns[j][: panels_for(width, tile)]
    )
    for a in range(height):
        if not rule.squared:
            take_roots(tile[a, :width])
        if batch.shared_ids:
            bar(tile[a, :width], batch.ids[_members(batch, j)], batch.ids[batch.cuts[i] + a])


@inner
def _count(
    rule: Rule, batch: SortedBatch, blocks: Blocks, i: int, j: int, tile: Array, scratch: Array
) -> int:
    """Replace the distances from block i's anchors to block j with weights, and count those."""
    own, width, weights = batch.order[_members(batch, i)], _size(batch, j), 0
    pushes, spare, totals = scratch[0, :width], scratch[2:], blocks.totals[i]
    for a in range(len(own)):
        row, near = tile[a, :width], blocks.near[i, a][: blocks.positives[i, a]]
        pulls = scratch[1, : len(near)]
        batch.losses[own[a]] += mining.weigh_by_counting(
            rule, row, near, pulls, pushes, spare, totals
        )
        if rule.gradient:
            weights += replace_with_weights(row, pushes, np.int64(-1), rule.squared)
            add_to(blocks.pulls[i, a][: len(near)], pulls)
    return weights


@inner
def _apply(
    rule: Rule, batch: SortedBatch, blocks: Blocks, i: int, j: int, tile: Array, mirror: Array,
    weights: Integer,
) -> None:  # fmt: skip
    """Add a tile of weights to the sums and masses of both its blocks."""
    if not weights:
        return
    height, width = _size(batch, i), _size(batch, j)
    dense = weights * SPARSE > height * width
    for a in range(height):
        row, anchor = tile[a, :width], blocks.rows[i, a]
        if not (dense and rule.squared):
            least = cancelling(anchor, batch.origin) if dense else 0.0
            apply_directly(
                row,
                least,
                anchor,
                blocks.rows[j],
                batch.seats,
                blocks.sums[i, a],
                blocks.sums[j],
                batch.seats,
            )
        if dense:
            blocks.masses[i, a] += total(row)
            add_to(blocks.masses[j][:width], row)
    if not dense:
        return
    if i == j:
        transpose(mirror, tile, height, width, np.bool_(False))
        for a in range(height):
            add_to(tile[a, :width], mirror[a])
    else:
        add_product(blocks.sums[j][: whole_blocks(width)], tile.T, blocks.factors[i], height)
    add_product(blocks.sums[i][: whole_blocks(height)], tile, blocks.factors[j], width)
