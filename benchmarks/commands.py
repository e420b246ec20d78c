"""Every command from a cold start, on a few photos and on many.

    python benchmarks/commands.py MODEL PHOTOS

PHOTOS has a subfolder for each identity, and 3,000 images or more. For `train`, the figure is the
time outside its loop. The Python functions are the same calls, less the start.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import figure, header, row

SIZES = (100, 3000)
COMMANDS = [
    "check DATA",
    "check DATA --model MODEL",
    "pack DATA --out pack",
    "train DATA --out trained --samples 256 --recipe reid",
    "embed pack --model MODEL --out v.npz",
    "evaluate v.npz",
    "evaluate DATA --model MODEL --report r.html",
    "calibrate DATA --model MODEL --out calibrated",
    "cluster pack --model MODEL",
    "enroll g.db DATA --model MODEL",
    "identify g.db pack",
    "identify g.db IMAGE",
    "review g.db DATA --table r.csv",
    "gallery audit g.db",
    "verify IMAGE --gallery g.db --name NAME",
    "verify IMAGE IMAGE --model MODEL",
    "gallery list g.db",
    "gallery rename g.db NAME other",
    "gallery remove g.db other",
    "gallery copy g.db copy.db",
    "gallery rebuild g.db --model MODEL",
    "info MODEL",
    "import ONNX --out imported --mean 0 --std 1",
]


def times(model, paths):
    with tempfile.TemporaryDirectory() as scratch:
        rows = [f'"{path}","{path.parent.name}"' for path in paths]
        Path(scratch, "t.csv").write_text("\n".join(["path,label", *rows]), encoding="utf-8")
        meaning = {"DATA": "t.csv", "MODEL": model, "ONNX": model / "model.onnx"}
        meaning |= {"IMAGE": paths[0], "NAME": paths[0].parent.name}
        for command in COMMANDS:
            words, start = (
                [meaning.get(word, word) for word in command.split()],
                time.perf_counter(),
            )
            done = subprocess.run(
                [sys.executable, "-m", "tercet", *words, "--json"], cwd=scratch, capture_output=True
            )
            assert done.returncode == 0, done.stderr
            loop = json.loads(done.stdout)["seconds"] if words[0] == "train" else 0
            yield time.perf_counter() - start - loop


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    options = parser.parse_args()
    paths = sorted(options.photos.resolve().glob("*/*"))
    columns = [list(times(options.model.resolve(), paths[:size])) for size in SIZES]
    header("`tercet …`", *(f"{size:,} photos, s" for size in SIZES))
    for command, *own in zip(COMMANDS, *columns, strict=True):
        row(f"`{command}`", *map(figure, own))


if __name__ == "__main__":
    main()
