"""What embedding in bfloat16, as bulk commands do where it is faster, does to the answers.

    python benchmarks/precision.py MODEL PHOTOS

PHOTOS has a subfolder for each identity. A processor without bfloat16 emulates it, slowly.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import header, row

import tercet
from tercet.model.networks import TorchRunner
from tercet.model.restoring import restore


def nearest(rows):
    return (rows @ rows.T - 2 * np.eye(len(rows))).argmax(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photos")
    options = parser.parse_args()
    model = tercet.Embedder.load(options.model)
    runner = TorchRunner(restore(model.config, model.runner).in_bfloat16(), bfloat16=True)
    models, vectors = {"float32": model, "bfloat16": replace(model, runner=runner)}, []
    header("precision", "recall@1", "mAP", "enrolled", "recognised", "strangers named")
    for name, each in models.items():
        found = each.embed_data(options.photos, exact=True)
        vectors.append(found.embeddings)
        with tempfile.TemporaryDirectory() as scratch:
            found.save(file := Path(scratch, "vectors.npz"))
            scores = tercet.evaluate(file, model)
        for trial in (trial for trial in scores.open_set if trial.photos == 1):
            named = trial.strangers_accepted
            rates = f"{trial.recognised:.2%}", "unresolved" if named is None else f"{named:.2%}"
            row(name, f"{scores.recall_at_1:.1%}", f"{scores.map:.2%}", trial.enrolled, *rates)
    moved, changed = np.square(np.subtract(*vectors)).sum(1), np.not_equal(*map(nearest, vectors))
    print(f"\nA vector moved by a squared distance of {moved.max():.1g} at most.")
    print(f"The nearest photo changed for {changed.sum()} of {len(changed)}.")


if __name__ == "__main__":
    main()
