"""What mining, look-alike batches and the centres' loss each add, at an equal number of samples.

    python benchmarks/mining.py OMNIGLOT

It uses only images_background. The score is the best mAP on the validation identities.
"""

import argparse
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from timing import header, row

import tercet
from tercet.data.reading import read_data
from tercet.training.loop import Fit
from tercet.training.plan import Plan
from tercet.training.records import Records
from tercet.training.starts import start_from

PLAIN = {"centres": 0, "look_alikes": 1}
RIVALS = [
    *(
        {**PLAIN, "mining": name}
        for name in ("random", "all", "hard", "nearest-farther", "semihard")
    ),
    {**PLAIN, "loss": "contrastive"},
    {"centres": 0},
    {"look_alikes": 1},
    {},
]


def validation_map(start, settings):
    plan = Plan.of(replace(start, config=replace(start.config, **settings)), torch.device("cpu"))
    with tempfile.TemporaryDirectory() as scratch:
        fit = Fit(
            plan.parts, plan.config, Records.claim(Path(scratch, "m"), False, False), {}, None
        )
        fit.run(plan.network)
    return fit.best.validation_map or 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("omniglot", type=Path)
    parser.add_argument("--samples", type=int, default=60_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, scores = parser.parse_args(), []
    logging.getLogger("tercet").setLevel("WARNING")
    data = read_data(options.omniglot / "images_background", tercet.Reading(identity_depth=2))
    for seed in options.seeds:
        torch.manual_seed(seed)
        start = start_from(data, tercet.TrainConfig("glyphs", samples=options.samples, seed=seed))
        scores.append([validation_map(start, settings) for settings in RIVALS])
    header("settings", "mean", *(f"seed {seed}" for seed in options.seeds))
    for settings, own in zip(RIVALS, np.transpose(scores), strict=True):
        row(settings or "the default", *(f"{each:.2%}" for each in (own.mean(), *own)))


if __name__ == "__main__":
    main()
