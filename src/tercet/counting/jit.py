"""Compiling the CPU kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk.

    Sums may be reordered, which vectorises them, but roots and quotients are not approximated.
    NaN and infinity must be kept out.
    """
    liberties = {"reassoc", "contract", "nsz", "nnan", "ninf"}
    compiled: Any = numba.njit(nogil=True, fastmath=liberties, error_model="numpy")(function)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)


@kernel
def aligned(size: int, like: Array) -> Array:
    """Zeros that start on a cache line: a vector load that straddles two takes twice as long."""
    room = np.zeros(size + 64 // like.itemsize, like.dtype)
    skip = (64 - np.int64(room.ctypes.data) % 64) // like.itemsize
    return room[skip : skip + size]
