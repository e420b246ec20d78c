"""A model's results on Omniglot's evaluation alphabets.

    tercet train OMNIGLOT/images_background --identity-depth 2 --preset glyphs \\
        --minutes 5 --out MODEL
    python benchmarks/omniglot.py OMNIGLOT MODEL

OMNIGLOT holds images_background, images_evaluation and all_runs, from Lake, Salakhutdinov and
Tenenbaum, "Human-level concept learning through probabilistic program induction", Science 2015.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import header, row

import tercet

DRAWS, KNOWN = 20, {}


class Remembering(tercet.Embedder):
    """Each image is in many draws, and is embedded once."""

    def samples(self, images, face, pictures=False):
        new = [each for each in images if each not in KNOWN]
        KNOWN.update(zip(new, super().samples(new, face), strict=True))
        return (KNOWN[each] for each in images)


def one_shot_trials(runs, model, scratch):
    """The paper's 20 runs. Each has 20 enrolled characters, and one other drawing of each."""
    right = []
    for run in sorted(runs.glob("run*")):
        answers = [line.split() for line in (run / "class_labels.txt").read_text().splitlines()]
        with tercet.Gallery(scratch / f"{run.name}.db", model) as gallery:
            for _, example in answers:
                gallery.enroll(example, runs / example)
            right += [
                gallery.identify(runs / query).candidates[0].identity == example
                for query, example in answers
            ]
    return np.mean(right)


def open_set(data, model, size, scratch):
    """The shares let in and recognised at 1%, and recognised with the best threshold for it."""
    paths, labels, random = np.array(data.paths), np.array(data.labels), np.random.default_rng(size)
    own, strangers = [], []
    for draw in range(DRAWS):
        chosen = random.choice(np.unique(labels), size, replace=False)
        enrolled = [random.choice(np.flatnonzero(labels == name)) for name in chosen]
        known = np.isin(labels, chosen)
        probes = [
            *np.setdiff1d(np.flatnonzero(known), enrolled),
            *random.choice(np.flatnonzero(~known), 3000, replace=False),
        ]
        with tercet.Gallery(scratch / f"{size}-{draw}.db", model, keep_images=False) as gallery:
            gallery.enroll_data(data.take(enrolled))
            for probe, match in zip(
                probes, gallery.identify_each(paths[probes], 0.01), strict=True
            ):
                right = match.candidates[0].identity == labels[probe]
                (own if known[probe] else strangers).append(
                    (match.distance, match.identity is not None, right)
                )
    (distances, named, right), (theirs, let_in, _) = np.transpose(own), np.transpose(strangers)
    return (
        let_in.mean(),
        (named * right).mean(),
        ((distances <= np.quantile(theirs, 0.01)) * right).mean(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("omniglot", type=Path)
    parser.add_argument("model")
    options = parser.parse_args()
    model = Remembering.load(options.model)
    result = tercet.evaluate(
        options.omniglot / "images_evaluation", model, reading=tercet.Reading(identity_depth=2)
    )
    assert result.held_out
    with tempfile.TemporaryDirectory() as scratch:
        header("400 one-shot trials", "recall@1", "MAP@R")
        trials = one_shot_trials(options.omniglot / "all_runs", model, Path(scratch))
        row(f"{trials:.2%}", f"{result.recall_at_1:.1%}", f"{result.map_at_r:.1%}")
        header("enrolled", "strangers accepted", "recognised", "recognised in hindsight")
        for size in (2, 5, 20, 100, 300):
            row(
                size,
                *(
                    f"{share:.1%}"
                    for share in open_set(result.query_set.data, model, size, Path(scratch))
                ),
            )


if __name__ == "__main__":
    main()
