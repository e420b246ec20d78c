"""Spreading kernels, which release the GIL, over the cores.

After each operation, PyTorch's OpenMP threads spin for some milliseconds. A second pool would have
to fight them for the cores, and would gain nothing. So where PyTorch is loaded, its own threads
do the work. Numba's pools are no way out: they abort after a fork or under concurrent callers.
"""

import ctypes
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba

from tercet.quota import within_quota

# Below this many multiply-adds each, threads cost more than they save.
WORK_PER_THREAD = 4_000_000

_CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_IMPORTED_IN = os.getpid()
_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def share_out[Result](job: Callable[[int, int], Result], work: int, most: int) -> list[Result]:
    """Run job(share, shares) on as many threads as `work` multiply-adds are worth, up to `most`."""
    torch, worth = sys.modules.get("torch"), min(most, work // WORK_PER_THREAD)
    threads = within_quota(torch.get_num_threads() if torch else _CORES) if worth > 1 else 1
    if (shares := min(threads, worth)) <= 1:
        return [job(0, 1)]
    # OpenMP hangs in a forked child, and any child of multiprocessing may be one.
    child = os.getpid() != _IMPORTED_IN or multiprocessing.parent_process()
    if child or not (torch and (parallel := _openmp(torch._C.__file__))):
        return list(_pool(os.getpid()).map(job, range(shares), [shares] * shares))

    waiting, results, errors = iter(range(shares)), {}, []

    def worker(_: object) -> None:
        try:
            for share in waiting:
                results[share] = job(share, shares)
        except BaseException as error:  # it cannot pass through C
            errors.append(error)

    parallel(_Worker(worker), None, threads, 0)
    if errors:
        raise errors[0]
    return [results[share] for share in range(shares)]


@cache
def _openmp(library: str) -> Any:
    """What `#pragma omp parallel` calls in the runtime that a library links to, if it has one."""
    return getattr(ctypes.CDLL(library), "GOMP_parallel", None)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="tercet")
