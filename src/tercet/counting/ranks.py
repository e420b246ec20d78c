"""The metrics' kernels on the CPU: the rank of every match, by counting the wrong rows before it.

Where the queries are in the gallery, each distance between two of them is found once, for both.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tercet.counting.histogram import TILE, count_share
from tercet.counting.jit import Array, inner, kernel
from tercet.counting.products import (
    as_columns,
    distances,
    gather,
    new_tile,
    transpose,
    whole_blocks,
)
from tercet.counting.scans import FEW, count_below, far, find, keep_within, nearest, sort_together
from tercet.counting.search import COARSE_BINS, FINE_BITS, TIE, UNPAIRED, Side
from tercet.counting.threads import share_out
from tercet.counting.tournament import CLOSING, MEETING, OVER, finish, new_tournament, next_match

# A tile has up to so many rows and columns.
SIDE = 256


class Tally(NamedTuple):
    """For each query: its matches as thresholds, the wrong rows below each, and the nearest."""

    matches: Array
    thresholds: Array
    places: Array
    farthest: Array
    counts: Array
    least: Array
    rivals: Array


class Counter:
    def __init__(self, gallery: Side) -> None:
        self.gallery = gallery

    @cached_property
    def columns(self) -> Array:
        return as_columns(self.gallery.rows, np.arange(len(self.gallery.rows)))

    def wrong_before(
        self, queries: Side, own: Array, starts: Array, stops: Array
    ) -> tuple[Array, Array]:
        """For each gallery row from a query's start to its stop, how many wrong rows are as near.

        Also the nearest wrong row of each query, or −1. `own` picks the queries, in rising order.
        """
        gallery, count, matches = self.gallery, len(own), stops - starts
        shape, size = (count, matches.max()), gallery.rows.shape[1]
        tally = Tally(
            matches, np.empty(shape), np.tile(np.arange(shape[1]), (count, 1)), np.zeros(count),
            np.zeros(shape), np.full(count, far(gallery.rows)), np.full(count, -1),
        )  # fmt: skip
        sides = tally, queries, own, gallery
        share_out(
            lambda *share: _set_thresholds(*sides, starts, *share),
            4 * tally.counts.size * size,
            count,
        )
        others = np.arange(len(gallery.rows))
        if queries is gallery and count > 2 * SIDE:
            others, pairs = np.delete(others, own), -(-count // (2 * SIDE))
            played = new_tournament(2 * pairs)
            share_out(lambda *_: _among(tally, gallery, own, played), count * count * size, pairs)
        work = count * len(others) * size
        share_out(lambda *share: _against(*sides, others, *share), work, -(-count // TILE))
        counts = np.empty(shape)
        np.put_along_axis(counts, tally.places, tally.counts, axis=1)
        return counts, tally.rivals

    def histogram(self, queries: Side, slots: Array | None, part: int, parts: int) -> Array:
        """The numbers of impostor and of genuine pairs in each coarse bin.

        With `slots`, in each fine bin of the coarse bins that have a slot, which is a number from
        1 up. Where the queries are the gallery, each pair counts once. Of the queries, it takes
        one in so many `parts`.
        """
        bins = COARSE_BINS if slots is None else (int(slots.max()) + 1) << FINE_BITS
        slots = np.zeros(0, np.int32) if slots is None else slots
        arguments = queries, self.gallery, self.columns, queries is self.gallery, slots, bins
        work, most = len(queries.rows) * self.gallery.rows.size, -(-len(queries.rows) // TILE)
        found = share_out(
            lambda i, n: count_share(*arguments, part + parts * i, parts * n), work, most
        )
        return np.sum(found, axis=0).reshape(3, bins)[:UNPAIRED]


@kernel
def _set_thresholds(
    tally: Tally, queries: Side, own: Array, gallery: Side, starts: Array, share: int, shares: int
) -> None:
    for q in range(len(own) * share // shares, len(own) * (share + 1) // shares):
        query, thresholds = queries.rows[own[q]], tally.thresholds[q, : tally.matches[q]]
        floor = 1e-300
        for k in range(len(query)):
            floor += (TIE * query[k]) ** 2
        for m in range(len(thresholds)):
            match, distance = gallery.rows[starts[q] + m], 0.0
            for k in range(len(query)):
                distance += (query[k] - match[k]) ** 2
            # A tie ranks the wrong row first, so it has to fall below the threshold.
            thresholds[m] = distance * (1 + TIE) + floor
            tally.farthest[q] = max(tally.farthest[q], thresholds[m])
        if len(thresholds) > FEW:
            sort_together(thresholds, tally.places[q, : len(thresholds)])


@kernel
def _among(tally: Tally, side: Side, own: Array, played: Array) -> None:
    """Count the queries against each other, a pair of blocks at a time."""
    tile, mirror, spare = (
        new_tile(SIDE, SIDE, side.rows),
        new_tile(SIDE, SIDE, side.rows),
        new_tile(2, SIDE, side.rows),
    )
    while True:
        stage, i, j = next_match(played)
        if stage == OVER:
            return
        if stage == MEETING:
            first, second = own[i * SIDE : (i + 1) * SIDE], own[j * SIDE : (j + 1) * SIDE]
            _measure(tile, side, first, side, second)
            transpose(mirror, tile, len(first), len(second), np.bool_(False))
            _count(tally, i * SIDE, tile[: len(first)], second, spare)
            _count(tally, j * SIDE, mirror[: len(second)], first, spare)
        elif stage == CLOSING:
            for b in (i, j):
                block = own[b * SIDE : (b + 1) * SIDE]
                _measure(tile, side, block, side, block)
                _count(tally, b * SIDE, tile[: len(block)], block, spare)
        finish(played, i, j)


@kernel
def _against(
    tally: Tally, queries: Side, own: Array, gallery: Side, others: Array, share: int, shares: int
) -> None:
    """Count this share of the queries against these rows of the gallery."""
    tile, spare = new_tile(SIDE, SIDE, gallery.rows), new_tile(2, SIDE, gallery.rows)
    last = len(own) * (share + 1) // shares
    for first in range(len(own) * share // shares, last, SIDE):
        block = own[first : min(first + SIDE, last)]
        for left in range(0, len(others), SIDE):
            _measure(tile, queries, block, gallery, others[left : left + SIDE])
            _count(tally, first, tile[: len(block)], others[left : left + SIDE], spare)


@kernel
def _measure(tile: Array, queries: Side, own: Array, gallery: Side, others: Array) -> None:
    """The distances from some queries to some rows. Those that are no wrong answer are `far`."""
    rows = np.empty((whole_blocks(len(own)), queries.rows.shape[1]))
    gather(rows, queries.rows, own)
    distances(tile, rows, as_columns(gallery.rows, others))
    labels, ids = np.empty_like(others), np.empty_like(others)
    for j, other in enumerate(others):
        labels[j], ids[j] = gallery.labels[other], gallery.ids[other]
    beyond = far(tile)
    for i, q in enumerate(own):
        label, own_id = queries.labels[q], queries.ids[q]
        for j in range(len(others)):
            tile[i, j] = beyond if (labels[j] == label) | (ids[j] == own_id) else tile[i, j]


@inner
def _count(tally: Tally, first: int, tile: Array, others: Array, spare: Array) -> None:
    """Add a tile to the tally of the queries from `first` on."""
    for i in range(len(tile)):
        q, row = first + i, tile[i, : len(others)]
        # Under a good model, few wrong rows come as near as the farthest match.
        near = spare[0, : keep_within(spare[0], row, max(tally.farthest[q], tally.least[q]))]
        if not len(near):
            continue
        count_below(
            near, tally.thresholds[q, : tally.matches[q]], tally.counts[q], spare[1], np.int64(1)
        )
        least = nearest(near)
        if least <= tally.least[q]:
            rival = others[find(row, least)]
            if least < tally.least[q] or rival < tally.rivals[q]:
                tally.least[q], tally.rivals[q] = least, rival
