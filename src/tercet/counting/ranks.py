"""The metrics' kernels on the CPU: the rank of every match, and a histogram of all pairs."""

import numpy as np

from tercet.counting.jit import Array, kernel
from tercet.counting.products import BLOCK_BYTES, as_columns, distances, new_tile, whole_blocks
from tercet.counting.scans import FEW, count_below, far, find, nearest, sort_together
from tercet.counting.search import COARSE_BINS, FINE_BITS, GENUINE, IMPOSTOR, TIE, UNPAIRED, Side
from tercet.counting.threads import share_out

# A tile of this many queries and gallery rows stays in the second-level cache.
TILE, CHUNK = 96, 512
PANEL = BLOCK_BYTES // 8


class Counter:
    def __init__(self, gallery: Side) -> None:
        self.gallery = gallery
        self.columns = as_columns(gallery.rows, np.arange(len(gallery.rows)))

    def wrong_before(self, queries: Side, starts: Array, stops: Array) -> tuple[Array, Array]:
        """For each gallery row from a query's start to its stop, how many wrong rows are as near.

        Also the nearest wrong row of each query, or −1.
        """
        counts = np.zeros((len(starts), (stops - starts).max()))
        rivals = np.full(len(starts), -1)
        arguments = queries, starts, stops, self.gallery, self.columns, counts, rivals
        work = len(starts) * self.gallery.rows.size
        share_out(lambda *share: _rank(*arguments, *share), work, -(-len(starts) // TILE))
        return counts, rivals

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
            lambda i, n: _histogram(*arguments, part + parts * i, parts * n), work, most
        )
        return np.sum(found, axis=0).reshape(3, bins)[:UNPAIRED]  # type: ignore[no-any-return]


@kernel
def _take_rows(out: Array, rows: Array, first: int) -> int:
    height = min(TILE, len(rows) - first)
    for i in range(height):
        for k in range(rows.shape[1]):
            out[i, k] = rows[first + i, k]
    return height


@kernel
def _rank(
    queries: Side, starts: Array, stops: Array, gallery: Side, columns: Array,
    counts: Array, rivals: Array, share: int, shares: int,
) -> None:  # fmt: skip
    like, size = gallery.rows, gallery.rows.shape[1]
    rows, tile, unused = np.zeros((TILE, size)), new_tile(TILE, CHUNK, like), np.zeros(CHUNK)
    thresholds, found = np.empty((TILE, counts.shape[1])), np.empty((TILE, counts.shape[1]))
    places, least = np.empty((TILE, counts.shape[1]), np.int64), np.empty(TILE)
    for first in range(share * TILE, len(starts), shares * TILE):
        height = _take_rows(rows, queries.rows, first)
        found[:] = 0
        least[:] = far(like)
        for i in range(height):
            matches = stops[first + i] - starts[first + i]
            floor = 1e-300
            for k in range(size):
                floor += (TIE * rows[i, k]) ** 2
            for m in range(matches):
                match, distance = gallery.rows[starts[first + i] + m], 0.0
                for k in range(size):
                    distance += (rows[i, k] - match[k]) ** 2
                # A tie ranks the wrong row first, so it has to fall below the threshold.
                thresholds[i, m], places[i, m] = distance * (1 + TIE) + floor, m
            if matches > FEW:
                sort_together(thresholds[i, :matches], places[i, :matches])

        for left in range(0, len(like), CHUNK):
            ids = gallery.ids[left : left + CHUNK]
            distances(
                tile, rows[: whole_blocks(height)], columns[left // PANEL : (left + CHUNK) // PANEL]
            )
            for i in range(height):
                q = first + i
                row, own_id, beyond = tile[i, : len(ids)], queries.ids[q], far(like)
                row[max(starts[q] - left, 0) : max(stops[q] - left, 0)] = beyond
                for j in range(len(ids)):
                    row[j] = beyond if ids[j] == own_id else row[j]
                count_below(row, thresholds[i, : stops[q] - starts[q]], found[i], unused, 1)
                closest = nearest(row)
                if closest < least[i]:
                    least[i], rivals[q] = closest, left + find(row, closest)

        for i in range(height):
            for m in range(stops[first + i] - starts[first + i]):
                counts[first + i, places[i, m]] = found[i, m]


@kernel
def _histogram(
    queries: Side, gallery: Side, columns: Array, once: bool, slots: Array, bins: int,
    share: int, shares: int,
) -> Array:  # fmt: skip
    like = gallery.rows
    rows, tile = np.zeros((TILE, like.shape[1])), new_tile(TILE, CHUNK, like)
    counts = np.zeros(3 * bins, np.int64)
    narrow, bases = np.empty(CHUNK, np.float32), np.empty(CHUNK, np.uint32)
    keys = narrow.view(np.uint32)
    for first in range(share * TILE, len(queries.rows), shares * TILE):
        height = _take_rows(rows, queries.rows, first)
        for left in range(first // CHUNK * CHUNK if once else 0, len(like), CHUNK):
            own = slice(left, left + CHUNK)
            labels, ids, groups = gallery.labels[own], gallery.ids[own], gallery.groups[own]
            distances(
                tile, rows[: whole_blocks(height)], columns[left // PANEL : (left + CHUNK) // PANEL]
            )
            for i in range(height):
                q = first + i
                label, own_id, group = queries.labels[q], queries.ids[q], queries.groups[q]
                done = q - left if once else -1
                for j in range(len(ids)):
                    same = labels[j] == label
                    unpaired = (j <= done) | (ids[j] == own_id) | (same & (groups[j] == group))
                    bases[j] = (UNPAIRED if unpaired else GENUINE if same else IMPOSTOR) * bins
                    narrow[j] = tile[i, j]
                if len(slots) == 0:
                    for j in range(len(ids)):
                        counts[bases[j] + (keys[j] >> FINE_BITS)] += 1
                    continue
                for j in range(len(ids)):
                    slot = slots[keys[j] >> FINE_BITS]
                    if slot:
                        counts[
                            bases[j] + (slot << FINE_BITS) + (keys[j] & (1 << FINE_BITS) - 1)
                        ] += 1
    return counts
