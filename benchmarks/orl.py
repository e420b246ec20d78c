"""Train with no options on ORL's first 30 people, and identify the other ten from one photo each.

    python benchmarks/orl.py ORL

ORL has the folders s1 to s40, from the Olivetti Research Laboratory (Samaria and Harter, 1994).
Each of a person's ten photos takes its turn as the enrolled one.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from thresholds import Remembering
from timing import header, row

import tercet


def identify(people, model, scratch):
    nearest, named, strangers = [], [], []
    for photo in range(1, 11):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            gallery = tercet.Gallery(Path(folder, "ten.db"), model, keep_images=False)
            for person in people:
                gallery.enroll(person.name, person / f"{photo}.pgm")
            others = [
                path for person in people for path in person.iterdir() if path.stem != str(photo)
            ]
            for path, match in zip(others, gallery.identify_each(others), strict=True):
                nearest.append(match.candidates[0].identity == path.parent.name)
                named.append(match.identity == path.parent.name)
            for person in people:  # each in turn is the stranger
                gallery.remove(person.name)
                strangers += [
                    match.identity is not None for match in gallery.identify_each(person.iterdir())
                ]
                gallery.enroll(person.name, person / f"{photo}.pgm")
    return [f"{np.mean(each):.1%}" for each in (nearest, named, strangers)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orl", type=Path)
    people = [parser.parse_args().orl / f"s{number}" for number in range(1, 41)]
    with tempfile.TemporaryDirectory() as scratch:
        for person in people[:30]:
            shutil.copytree(person, Path(scratch, "thirty", person.name))
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "tercet", "train", "thirty", "--out", "model"],
            cwd=scratch,
            check=True,
        )
        print(f"The command took {time.perf_counter() - start:.0f} s.")
        header("model", "nearest is right", "named rightly", "strangers named")
        for name in ("pixels", "photos", Path(scratch, "model")):
            row(f"`{Path(name).name}`", *identify(people[30:], Remembering.of(name), scratch))


if __name__ == "__main__":
    main()
