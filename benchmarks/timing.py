"""Timing rivals side by side."""

import re
import statistics
import time
from pathlib import Path


def race(contestants, seconds=1.0, wait=lambda: None):
    """Each contestant's median time in seconds.

    They take turns in five rounds, so that a drift in the machine's speed is shared. One that
    needs more than `seconds` for a single call is timed once after its first call.
    """

    def once(run):
        start = time.perf_counter()
        run()
        wait()
        return time.perf_counter() - start

    for run in contestants.values():
        once(run)  # compiling and first touches
    times = {name: [] for name in contestants}
    for _ in range(5):
        for name, run in contestants.items():
            if times[name] and min(times[name]) > seconds:
                continue
            end = time.perf_counter() + seconds / 5
            while time.perf_counter() < end:
                times[name].append(once(run))
    return {name: statistics.median(taken) for name, taken in times.items()}


def peak_bytes():
    """The most memory that this process has held. It needs Linux."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def figure(value):
    """Three significant digits, never in powers of ten."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
