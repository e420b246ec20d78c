"""How each command's time and memory grow, from 10,000 images to 100,000.

    python benchmarks/growth.py MODEL

The images are drawn symbols, ten of each. `identify` is run twice: on all of them against 1,000
enrolled, and on 1,000 of them against all enrolled.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import figure, header, row

from tercet.data.symbols import draw_symbols


def measure(*words):
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "tercet", *map(str, words), "--json"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model, results = parser.parse_args().model, {}
    with tempfile.TemporaryDirectory() as scratch:
        data, few, few_enrolled = (Path(scratch, name) for name in ("data", "few", "few.db"))
        draw_symbols(few, range(100), 10)
        measure("enroll", few_enrolled, few, "--model", model)
        for identities in (range(1000), range(1000, 10_000)):
            draw_symbols(data, identities, 10)
            os.sync()
            out = Path(scratch, str(identities.stop))
            commands = {
                "`check`": ("check", data),
                "`embed`": ("embed", data, "--model", model, "--out", f"{out}.npz"),
                "`enroll`": ("enroll", f"{out}.db", data, "--model", model),
                "`identify`, so many images": ("identify", few_enrolled, data),
                "`identify`, so many enrolled": ("identify", f"{out}.db", few),
            }
            for name, words in commands.items():
                results.setdefault(name, []).append(measure(*words))
    header("command", "10,000: s", "MB", "100,000: s", "MB", "growth in time")
    for name, (small, large) in results.items():
        row(name, *map(figure, small + large), f"{large[0] / small[0]:.1f}×")


if __name__ == "__main__":
    main()
