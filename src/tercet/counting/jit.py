"""Compiling the CPU kernels."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Numba compiles a function anew for each constant that it is called with, but not for np.int64(1).
Integer = int | np.int64
Flag = bool | np.bool_


def kernel[Function: Callable[..., Any]](function: Function, allocates: bool = True) -> Function:
    """Compile on first use, and keep the machine code on disk.

    Sums may be reordered, which vectorises them, but roots and quotients are not approximated.
    NaN and infinity must be kept out.
    """
    liberties = {"reassoc", "contract", "nsz", "nnan", "ninf"}
    unlisted: Any = {"_nrt": allocates, "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(nogil=True, fastmath=liberties, error_model="numpy", **unlisted)(
        function
    )
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that neither makes nor returns an array, and so need not count references.

    Each count is an atomic operation, and those of a few slices outlast a pass over a short row.
    """
    return kernel(function, allocates=False)


@kernel
def on_cache_line(room: Array, size: int) -> Array:
    """So many entries from a cache line's start: a load that straddles two takes twice as long."""
    skip = (64 - np.int64(room.ctypes.data) % 64) // room.itemsize
    return room[skip : skip + size]


@kernel
def aligned(size: int, like: Array) -> Array:
    """Zeros that start on a cache line."""
    return on_cache_line(np.zeros(size + 64 // like.itemsize, like.dtype), size)


def unwritten(shape: tuple[int, ...], like: Array) -> Array:
    """Like `aligned`, but left for the threads to fill. NumPy asks for huge pages, unlike Numba."""
    size = math.prod(shape)
    return on_cache_line(np.empty(size + 64 // like.itemsize, like.dtype), size).reshape(shape)
