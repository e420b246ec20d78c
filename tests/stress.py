"""Kill commands at random moments, and make their writes fail. Nothing may be lost or half done.

    python tests/stress.py --kills 200

The test suite runs a few of the same rounds. It needs a POSIX system.
"""

import argparse
import contextlib
import json
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tercet
from tercet.data.symbols import draw_symbols


class Job:
    """A command, how to put back what it changes, and how to read the state that it leaves."""

    def __init__(self, root):
        self.root, self.work = root, root / "work"
        self.prepare()
        self.reset()
        self.before = self.state()
        self.seconds, self.writing = self.rehearse()
        self.after = self.state()
        assert self.before != self.after

    def start(self, *words, **options):
        command = [sys.executable, "-m", "tercet", *map(str, words or self.words)]
        return subprocess.Popen(
            command,
            cwd=self.root,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *words, allowed=(0,)):
        process = self.start(*words)
        errors = process.communicate()[1]
        assert process.returncode in allowed, errors

    def reset(self):
        shutil.rmtree(self.work, ignore_errors=True)
        shutil.copytree(self.root / "pristine", self.work)

    def names(self):
        return {path.name for path in self.work.iterdir() if path.suffix != ".lock"}

    def until_it_writes(self):
        """Start the command, and return once a journal or a draft appears beside its output."""
        names, process = self.names(), self.start()
        while self.names() == names and process.poll() is None:
            time.sleep(0.0002)
        return process

    def rehearse(self):
        start = time.perf_counter()
        process = self.until_it_writes()
        first_write = time.perf_counter()
        assert process.communicate() and process.returncode == 0  # noqa: PT018
        return time.perf_counter() - start, time.perf_counter() - first_write

    def kill(self, chance):
        """One kill in three falls anywhere, and the others after the writing has begun."""
        self.reset()
        anywhere = chance.random() < 1 / 3
        process = self.start() if anywhere else self.until_it_writes()
        time.sleep(
            chance.random() * self.seconds if anywhere else chance.random() ** 2 * self.writing
        )
        process.kill()
        process.communicate()
        return self.recover(acknowledged=process.returncode == 0)

    def starve(self, size):
        self.reset()
        process = self.start(
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        )
        errors = process.communicate()[1]
        assert (process.returncode, "Cannot write" in errors, "Traceback" in errors) == (
            2,
            True,
            False,
        ), errors
        self.recover(acknowledged=False)

    def recover(self, acknowledged):
        state = self.state()
        assert state == self.after if acknowledged else self.is_whole(state)
        self.run(allowed=(0, 2) if state == self.after else (0,))
        assert self.state() == self.after
        assert not [path for path in self.work.iterdir() if path.name.startswith(".")]
        return "new" if state == self.after else "old" if state == self.before else "part"

    def is_whole(self, state):
        return state in (self.before, self.after)


class Enroll(Job):
    words = "enroll", "work/people.db", "many"

    def prepare(self):
        draw_symbols(self.root / "first", range(40), 2)
        draw_symbols(self.root / "many", range(40, 260), 10)
        self.run("enroll", "pristine/people.db", "first", "--model", "pixels")

    def state(self):
        with contextlib.closing(sqlite3.connect(self.work / "people.db")) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            rows = db.execute(
                "SELECT name, file, vector, picture FROM images LEFT JOIN pictures USING (id)"
            ).fetchall()
        assert len(rows) == len(set(rows))
        return set(rows)

    def is_whole(self, state):
        return self.before <= state <= self.after


class Remove(Enroll):
    words = "gallery", "remove", "work/people.db", "symbol-007", "symbol-100"
    is_whole = Job.is_whole

    def prepare(self):
        super().prepare()
        self.run("enroll", "pristine/people.db", "many")

    def recover(self, acknowledged):
        outcome = super().recover(acknowledged)
        assert not any(b"symbol-100" in path.read_bytes() for path in self.work.iterdir())
        return outcome


class Migrate(Enroll):
    """The first change to a gallery of format 1."""

    words = "enroll", "work/gallery.db", "many"

    def prepare(self):
        draw_symbols(self.root / "many", range(220), 10)
        shutil.copytree(Path(__file__).parent / "formats/1", self.root / "pristine")

    def state(self):
        with tercet.Gallery(self.work / "gallery.db") as gallery:
            return {
                (each.name, image.file, gallery.picture(each.name, image.id))
                for each in gallery.identities()
                for image in gallery.images(each.name)
            }


class Review(Enroll):
    words = "review", "work/people.db", "many", "--json"

    def prepare(self):
        super().prepare()
        self.run("review", "pristine/people.db", "first", "--json")

    def state(self):
        with tercet.Gallery(self.work / "people.db") as gallery:
            return {(each.path, each.status) for each in tercet.Review(gallery).outcomes()}


class Identify(Enroll):
    words = "identify", "work/people.db", "many", "--table", "work/answers.csv", "--overwrite"
    is_whole = Job.is_whole

    def prepare(self):
        super().prepare()
        self.run("identify", "pristine/people.db", "first", "--table", "pristine/answers.csv")

    def state(self):
        return (self.work / "answers.csv").read_bytes()


class Embed(Job):
    words = "embed", "many", "--model", "pixels", "--out", "work/v.npz", "--overwrite"

    def prepare(self):
        draw_symbols(self.root / "many", range(100), 10)
        self.run("embed", "many/symbol-000", "--model", "pixels", "--out", "pristine/v.npz")

    def state(self):
        with np.load(self.work / "v.npz") as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}


class Train(Job):
    recipe = "train", "many", "--preset", "glyphs", "--samples", 256, "--device", "cpu"
    words = *recipe, "--out", "work/model", "--overwrite"

    def prepare(self):
        draw_symbols(self.root / "many", range(12), 4)
        self.run(*self.recipe, "--seed", 1, "--out", "pristine/model")

    def state(self):
        assert (self.work / "model-report.html").read_text().endswith("</html>")
        model = tercet.Embedder.load(self.work / "model")
        return (
            model.config.fingerprint,
            model.calibration,
            (self.work / "model/model.safetensors").read_bytes(),
        )


# Each command's share of the kills, and a file size at which its writes fail.
JOBS = {
    Enroll: (0.2, 3_000_000),
    Remove: (0.2, 8192),
    Migrate: (0.2, 30_000),
    Review: (0.15, 3_000_000),
    Identify: (0.1, 100_000),
    Embed: (0.1, 100_000),
    Train: (0.05, 1_000_000),
}


def stress(kind, kills, root):
    job, chance = kind(root), random.Random(0)
    job.starve(JOBS[kind][1])
    outcomes = [job.kill(chance) for _ in range(kills)]
    return {outcome: outcomes.count(outcome) for outcome in sorted(set(outcomes))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    total = parser.parse_args().kills
    for kind, (share, _) in JOBS.items():
        with tempfile.TemporaryDirectory() as scratch:
            print(
                kind.__name__,
                json.dumps(stress(kind, round(share * total), Path(scratch))),
                flush=True,
            )
