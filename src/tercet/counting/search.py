"""Queries against a gallery, as the metrics' kernels take them."""

from typing import NamedTuple

from tercet.counting.jit import Array

# In float64, distances this close in ratio are one distance that was rounded in two ways.
# Likewise, rows that differ by this share of their length are one point.
TIE = 1e-11
# A float32 distance's bits rise with its value. Without the last 14, they are its coarse bin.
FINE_BITS = 14
COARSE_BINS = 1 << (31 - FINE_BITS)
IMPOSTOR, GENUINE, UNPAIRED = range(3)


class Side(NamedTuple):
    """Float64 rows in order of label. Rows with one id are one image, and are never paired.

    Rows of one label in one group are no match for each other.
    """

    rows: Array
    labels: Array
    ids: Array
    groups: Array
