"""The first pass of a large gallery search: each block's least distance to each query."""

import numpy as np

from tercet.counting.jit import Array, kernel
from tercet.counting.products import as_columns, distances, new_tile
from tercet.counting.threads import share_out


def block_minima(vectors: Array, queries: Array, block: int) -> Array:
    """As (blocks, queries). The vectors must come in whole blocks."""
    minima = np.empty((len(vectors) // block, len(queries)), vectors.dtype)
    arguments = vectors, as_columns(queries, np.arange(len(queries))), block, minima
    share_out(lambda *share: _minima(*arguments, *share), vectors.size * len(queries), len(minima))
    return minima


@kernel
def _minima(
    vectors: Array, columns: Array, block: int, minima: Array, share: int, shares: int
) -> None:
    count = minima.shape[1]
    tile = new_tile(block, count, vectors)
    for b in range(len(minima) * share // shares, len(minima) * (share + 1) // shares):
        distances(tile, vectors[b * block : (b + 1) * block], columns)
        for i in range(1, block):
            least, row = tile[i], tile[i - 1]
            for q in range(count):
                least[q] = row[q] if row[q] < least[q] else least[q]
        for q in range(count):
            minima[b, q] = tile[block - 1, q]
