"""Retuning the allocator and the garbage collector. Only a command owns its process, and so may."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# Where glibc's own thresholds end up in a program that handles large arrays.
_USUAL_TRIM, _USUAL_MMAP = 64 << 20, 32 << 20


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc gives a batch's memory back to the system, and the next one faults it in page by page.

    That is a sixth of a small network's time. Other systems' allocators are left alone.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP)
    libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
        libc.malloc_trim(0)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Imports make lasting objects, which Python would scan again and again.

    PyTorch and timm make a million, and that takes seconds. Freezing them would speed up the exit
    too, but Triton then prints pages of leaks.
    """
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
