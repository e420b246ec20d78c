"""Large data on one small machine.

    python benchmarks/scale.py million     # a pack of generated images: write, train, embed
    python benchmarks/scale.py index       # 100 million labels: open them, and draw batches
    python benchmarks/scale.py processes   # two processes against one, and FaceNet's batch

It needs Linux, and about 4 GB in the temporary folder.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from timing import figure, header, row

import tercet
from tercet.data.packs import FORMAT, INDEX, MANIFEST
from tercet.data.reading import read_data
from tercet.packing.shards import write_index

SIDE, EACH = 16, 10


def png(pixels):
    def chunk(content):
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    head = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + SIDE.to_bytes(4) * 2 + b"\x08\0\0\0\0")
    return head + chunk(b"IDAT" + zlib.compress(pixels, 0)) + chunk(b"IEND")


def generate(path, count):
    """Each identity is a coarse random pattern, and each image adds noise."""
    random, schema = np.random.default_rng(0), pyarrow.schema({"image": "binary", "label": "int64"})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for first in range(0, count, 10_000):
            patterns = random.integers(192, size=(10_000 // EACH, 4, 4), dtype=np.uint8)
            images = patterns.repeat(EACH, 0).repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)
            images += random.integers(64, size=images.shape, dtype=np.uint8)
            files = list(map(png, np.pad(images, ((0, 0), (0, 0), (1, 0)))))
            writer.write(
                pyarrow.table([files, np.arange(first, first + 10_000) // EACH], schema=schema)
            )
    return path


def command(*words, launcher=(), **options):
    """Its result, its seconds, and its peak memory in MB, mapped files included."""
    start, program = time.perf_counter(), [sys.executable, *launcher, "-m", "tercet"]
    process = subprocess.Popen(
        [*program, *map(str, words), "--json"], stdout=subprocess.PIPE, **options
    )
    result = json.loads(process.stdout.read())
    return result, time.perf_counter() - start, os.wait4(process.pid, 0)[2].ru_maxrss / 1000


def million(scratch):
    glyphs = "--preset", "glyphs", "--size", SIDE, "--no-strokes", "--views", 1, "--minutes", 0.3
    header("images", "command", "s", "MB", "training, images per second")
    for count in (100_000, 1_000_000):
        pack, model = scratch / f"pack-{count}", scratch / f"model-{count}"
        jobs = [
            ("pack", generate(scratch / f"{count}.parquet", count), "--out", pack),
            ("train", pack, "--out", model, *glyphs),
            ("embed", pack, "--model", model, "--out", scratch / f"{count}.npz"),
        ]
        for words in jobs:
            result, seconds, megabytes = command(*words)
            rate = figure(result["samples"] / result["seconds"]) if words[0] == "train" else ""
            row(f"{count:,}", f"`{words[0]}`", figure(seconds), figure(megabytes), rate)


def index(scratch, rows=100_000_000, identities=8_000_000):
    header("labels", "to the first batch, s", "a batch, ms", "private MB")
    for order in ("grouped", "shuffled"):
        labels = np.random.default_rng(0).integers(identities, size=rows, dtype=np.int32)
        if order == "grouped":
            labels.sort()
        names, nothing = (
            pyarrow.array(np.arange(identities)).cast("large_string"),
            np.zeros(rows, np.int8),
        )
        columns = {
            "path": pyarrow.nulls(rows),
            "label": pyarrow.DictionaryArray.from_arrays(labels, names),
        }
        columns |= dict.fromkeys(("digest", "shard", "batch", "row"), nothing)
        write_index(pyarrow.record_batch(columns), scratch / INDEX)
        (scratch / MANIFEST).write_text(json.dumps({"format": FORMAT, "shards": {}}))
        subprocess.run(
            [sys.executable, __file__, "draw", "--from", scratch, "--name", order], check=True
        )


def draw(pack, name):
    def private():
        return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000

    def watch():
        while True:
            held.append(private())
            time.sleep(0.005)

    held = []
    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    batches = iter(tercet.PKSampler(read_data(pack).codes(), 64, 4))
    next(batches)
    opened = time.perf_counter()
    count = sum(1 for _ in islice(batches, 5000))
    row(
        name,
        figure(opened - start),
        figure(1e3 * (time.perf_counter() - opened) / count),
        figure(max(held)),
    )


def processes(scratch):
    command("pack", generate(scratch / "some.parquet", 20_000), "--out", scratch / "pack")
    train = "train", scratch / "pack", "--out", scratch / "m", "--overwrite", "--held-out", 0.01
    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"
    one_core = {"env": os.environ | {"OMP_NUM_THREADS": "1"}}

    def rate(*words, **options):
        result = command(*train, "--minutes", 0.4, *words, **options, **one_core)[0]
        return result["samples"] / result["seconds"]

    header("preset", "one process, images per second", "two", "ratio")
    for words in (
        ("--preset", "glyphs", "--views", 1),
        ("--preset", "photos", "--size", 112, "--no-last-stage"),
    ):
        one = rate(*words, preexec_fn=lambda: os.sched_setaffinity(0, [0]))
        two = rate(*words, launcher=torchrun)
        row(words[1], figure(one), figure(two), f"{figure(two / one)}×")

    header("a batch of 1,800 at 112 × 112", "MB", "images per second")
    facenet = "--size", 112, "--last-stage", "--identities", 180, "--images", 10, "--samples", 1800
    for chunk in (64, 1800):
        result, _, megabytes = command(*train, *facenet, "--chunk", chunk)
        row(f"`--chunk {chunk}`", figure(megabytes), figure(result["samples"] / result["seconds"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["million", "index", "processes", "draw"])
    parser.add_argument("--from", dest="pack")
    parser.add_argument("--name")
    options = parser.parse_args()
    if options.part == "draw":
        draw(options.pack, options.name)
    else:
        with tempfile.TemporaryDirectory() as folder:
            globals()[options.part](Path(folder))
