"""Vectors in eight bits, which bound their distances from a quarter of the memory.

A vector x is rounded to x̂ = scale·codes, whose distance from x is measured, and is its error. The
distance between two rounded vectors follows from a product of integers, which is exact. So, by the
triangle inequality,

    |q − x| ≥ |q̂ − x̂| − error(q) − error(x)
"""

from typing import NamedTuple

import numpy as np

from tercet.counting.jit import Array, Integer, inner, kernel, unwritten
from tercet.counting.products import new_tile, whole_blocks, write_columns
from tercet.counting.registers import BLOCK_BYTES, BLOCK_ROWS, byte_product_block
from tercet.counting.scans import far, lesser
from tercet.counting.threads import share_out

# Four codes make a word. The processor wants those of one side unsigned, so they are shifted.
LANES, SHIFT = BLOCK_BYTES // 4, 128
# |q̂|² + |x̂|² − 2·q̂·x̂ is rounded six times in float32, by less than this share of its first terms.
ROUNDING = 2e-6
# So many queries' products with a block stay in the first-level cache.
GROUP = 32


class Quantised(NamedTuple):
    """The first `blocks` blocks of some vectors. Its arrays, by block, may have room for more."""

    blocks: int
    panels: Array
    scales: Array
    squares: Array
    errors: Array

    @classmethod
    def empty(cls, dimension: int, block: int) -> Quantised:
        panels = np.empty((0, block // LANES, -(-dimension // 4), LANES), np.int32)
        scales, squares = np.empty((2, 0, block), np.float32)
        return cls(0, panels, scales, squares, np.empty(0, np.float32))

    def extended(self, vectors: Array, room: int) -> Quantised:
        """With the whole blocks that the vectors have gained. This one stays valid for readers.

        If its arrays are too short, the new ones get room for so many vectors.
        """
        block, arrays = self.scales.shape[1], list(self[1:])
        blocks = len(vectors) // block
        if blocks == self.blocks:
            return self
        if blocks > len(self.panels):
            arrays = [unwritten((room // block, *old.shape[1:]), old) for old in arrays]
            for new, old in zip(arrays, self[1:], strict=True):
                new[: self.blocks] = old[: self.blocks]
        longer, added = Quantised(blocks, *arrays), blocks - self.blocks
        work = 16 * added * block * vectors.shape[1]
        share_out(lambda *share: _fill(longer, self.blocks, vectors, *share), work, added)
        return longer

    def write_bounds(self, out: Array, queries: Array) -> None:
        """out[i, b] = a squared distance from query i that no vector of block b comes under."""
        rounded = _round(np.ascontiguousarray(queries), np.int64(0))
        work = self.blocks * self.panels[:1].size * whole_blocks(len(queries))
        share_out(lambda *share: _bound(out, self, *rounded, *share), work, self.blocks)


@kernel
def _round(vectors: Array, shift: Integer) -> tuple[Array, Array, Array, Array]:
    """Each vector's shifted codes in words, its scale, a little less than |x̂|², and its error."""
    count, size = vectors.shape
    codes = np.zeros((whole_blocks(count), -(-size // 4) * 4), np.uint8)
    scales, squares, errors = (
        np.empty(count, np.float32),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
    )
    levels = np.float32(min(127, (2**31 - 1) // (255 * size)))  # a product must fit in 32 bits
    for i in range(count):
        vector, out, least = vectors[i], codes[i], vectors.dtype.type(-1e-30)
        for k in range(size):
            least = lesser(least, -abs(vector[k]))
        scales[i] = -least / max(levels, np.float32(1))
        scale, inverse, square, error = np.float64(scales[i]), levels / -least, 0.0, 0.0
        for k in range(size):
            code = np.int32(np.rint(vector[k] * inverse))
            out[k] = code + shift
            square += (scale * code) ** 2
            error += (scale * code - vector[k]) ** 2
        squares[i], errors[i] = square * (1 - ROUNDING), np.sqrt(error) * (1 + ROUNDING)
    return codes.view(np.int32), scales, squares, errors


@kernel
def _fill(out: Quantised, first: int, vectors: Array, share: int, shares: int) -> None:
    block = out.scales.shape[1]
    for b in range(first + share, out.blocks, shares):
        words, scales, squares, errors = _round(
            vectors[b * block : (b + 1) * block], np.int64(SHIFT)
        )
        write_columns(out.panels[b], words, np.arange(block))
        out.errors[b] = 0
        for j in range(block):
            out.scales[b, j], out.squares[b, j] = scales[j], squares[j]
            out.errors[b] = max(out.errors[b], errors[j])


@kernel
def _bound(
    out: Array, gallery: Quantised, words: Array, scales: Array, squares: Array, errors: Array,
    share: int, shares: int,
) -> None:  # fmt: skip
    own = range(gallery.blocks * share // shares, gallery.blocks * (share + 1) // shares)
    tile, shifts = new_tile(GROUP, gallery.scales.shape[1], words), np.zeros(len(words), np.int32)
    for i, codes in enumerate(words.view(np.int8)):
        for code in codes:
            shifts[i] += SHIFT * code
    for b in own:
        _least(out, gallery, b, words, scales, shifts, tile)
    none = np.float32(0)
    for i in range(len(out)):
        row, block_errors = out[i, own.start : own.stop], gallery.errors[own.start :]
        square, error = squares[i], errors[i]
        for b in range(len(row)):
            gap = np.sqrt(max(row[b] + square, none)) - error - block_errors[b]
            row[b] = gap * gap if gap > none else none


@inner
def _least(
    out: Array, gallery: Quantised, b: int, words: Array, scales: Array, shifts: Array, tile: Array
) -> None:
    """out[i, b] = the least |x̂|² − 2·q̂·x̂ of block b, for query i."""
    panels, block_scales, squares = gallery.panels[b], gallery.scales[b], gallery.squares[b]
    for first in range(0, len(words), GROUP):
        group = words[first : first + GROUP]
        for p in range(len(panels)):
            for i in range(0, len(group), BLOCK_ROWS):
                byte_product_block(tile, i, group, panels, p, 0, words.shape[1], False)
        for i in range(first, min(first + GROUP, len(out))):
            products, twice, least = tile[i - first], scales[i] + scales[i], far(squares)
            for j in range(len(squares)):
                product = np.float32(np.int32(products[j] - shifts[i]))
                least = lesser(least, squares[j] - twice * block_scales[j] * product)
            out[i, b] = least
