"""Train, measure whether it helped, and write the model."""

import copy
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.counting.tiled import find_device
from tercet.data.dataset import Skipped
from tercet.data.reading import Data, Reading, read_data
from tercet.data.splits import TEST, VALIDATION, require_triplets
from tercet.errors import ArgumentError
from tercet.evaluation.calibration import ENOUGH_IDENTITIES, with_baseline, with_calibration
from tercet.evaluation.config import Measuring
from tercet.evaluation.measure import Evaluation, assess
from tercet.metrics.intervals import Difference
from tercet.metrics.retrieval import HEADLINE, Retrieval, differences
from tercet.model.embedded import Embedded
from tercet.model.embedder import Embedder
from tercet.model.folder import Seen
from tercet.model.inputs import Inputs
from tercet.model.networks import Network
from tercet.outputs import PathLike, plain, reserving
from tercet.processes import restarted, together
from tercet.progress import say
from tercet.quota import torch_within_quota
from tercet.report.page import write_report
from tercet.report.verdicts import training_verdict
from tercet.training.checkpoint import RunFiles
from tercet.training.config import TrainConfig, with_overrides
from tercet.training.data import Splits, count_classes, embed
from tercet.training.initialisation import Plan, initialise
from tercet.training.loop import Callback, Loop, Trial
from tercet.training.monitor import Ending
from tercet.training.objectives import Loss, usable

# A run may go on on other hardware.
_MACHINE = "device", "bfloat16", "chunk"
_THRESHOLDS = "scored on the test part as validation set them, then set from both parts"


@dataclass(frozen=True)
class Trained:
    """Scores on the test part of raw `pixels`, and of the network `before` and `after` training.

    `gain` is after less before. `samples` and `seconds` are those of the training loop, over all
    processes and all `trials`. `config` has the margin that validation chose. `model` is `out`, or
    `out` with "-unfinished" if the run was interrupted or failed and a model was there already.
    """

    model: str
    report: str
    log: str
    verdict: str
    ending: Ending
    samples: int
    seconds: float
    pixels: Retrieval
    before: Retrieval
    after: Evaluation
    gain: dict[str, Difference]
    trials: list[Trial]
    split: dict[str, Any]
    config: TrainConfig
    skipped: tuple[Skipped, ...]
    duplicates: list[list[str]]
    near_duplicates: list[list[str]]

    @property
    def rows(self) -> dict[str, Retrieval]:
        return {
            "raw pixels": self.pixels,
            "before training": self.before,
            "after training": self.after,
        }


def train(
    data: Data,
    out: PathLike,
    config: TrainConfig | PathLike | None = None,
    *,
    reading: Reading | None = None,
    overwrite: bool = False,
    resume: bool = False,
    callback: Callback | None = None,
    objective: Loss | None = None,
    **settings: Any,
) -> Trained:
    """Train on a folder, a table or a pack, and write the model folder, with a report beside it.

    Args:
        config: A `TrainConfig`, a TOML file of settings, or a model whose run is to be repeated.
        resume: Go on from the checkpoint that a run which was cut short left beside `out`.
        callback: Gets each `Step`. It may raise KeyboardInterrupt to finish early.
        objective: A module that is called as `loss(embeddings, labels)` in place of the recipe's
            losses, or a function `(identities, dimension)` that makes one. Labels count from 0.
            Its parameters are trained in place, and checkpointed.
        settings: Fields of `TrainConfig` or of `Reading`, as in `train(data, out, minutes=5)`.

    Under torchrun, every process must call it, and they share the work.
    """
    config, reading = with_overrides(config, reading, settings)
    if objective is not None:
        if len(config.margins) > 1:
            raise ArgumentError("An objective has its own margin. Train once with each instead.")
        config = config.filled(centres=0, loss="triplet")
    with together() as group, torch.random.fork_rng(devices=[]), ExitStack() as held:
        held.enter_context(torch_within_quota())
        device, resume = find_device(config.device), restarted(group) or resume
        group.on_rank_zero(lambda: held.enter_context(reserving(out)))
        files = group.on_rank_zero(lambda: RunFiles.claim(out, overwrite, resume))
        config, listed = files.fill(config), read_data(data, reading)
        require_triplets(listed)
        torch.manual_seed(config.seed)
        plan = initialise(listed, config, device, group)
        if objective is not None:
            classes = count_classes(plan.splits.training, plan.recipe)
            objective = usable(objective, classes, plan.network.architecture.dimension, device)
            plan = replace(plan, recipe=replace(plan.recipe, loss=type(objective).__name__))
        run = {name: value for name, value in _settings(plan).items() if name not in _MACHINE}
        loop = Loop(plan, objective, files, run | {"data": plan.splits.checksum()}, callback)
        files.require_same(loop.run)
        learned = _learn(loop)
        part = "the test part" if plan.recipe.learns else "all the photos"
        say(f"Measuring on {part}, and writing the model.")
        return _hand_over(loop, learned, reading)


def _learn(loop: Loop) -> Network | None:
    """The trained network, unless it does worse on validation than the starting one did."""
    plan, recipe = loop.plan, loop.plan.recipe
    if not recipe.learns:
        say(f"The recipe is {recipe.name}: {recipe.backbone} only gets thresholds.")
        loop.skip()
        return None
    plan.announce()
    at_first = plan.validate(plan.start.network)  # now, as it may compile, which is no training
    loop.fit()
    if loop.weights is None:
        return None
    network = copy.deepcopy(plan.network)
    network.load_state_dict(loop.weights)
    network = plan.whitened(network) if recipe.whiten_last else network
    network = network.rebuilt(views=recipe.views, averaged=recipe.averaged)
    return network if plan.validate(network) >= at_first else None


def _hand_over(loop: Loop, learned: Network | None, reading: Reading) -> Trained:
    best, start, splits = loop.best, loop.plan.start, loop.plan.splits
    stopped = loop.trials[-1].ending == "interrupted"
    ending: Ending = "interrupted" if stopped else best.ending or "finished"
    files = loop.files.after(ending)
    plan = replace(loop.plan, config=replace(loop.plan.config, margin=best.margin))
    seen = Seen(np.concatenate([start.seen.training, splits.remembered()]))
    model = replace(
        start.as_model(learned, plan.recipe.bfloat16), location=str(files.out), seen=seen
    )
    model, after = _measure(model, learned or start.network, splits)
    before = splits.score([embed(start.network, side) for side in splits.test])
    pixels, gain = _raw_pixels(splits), differences(before, after)
    epochs = best.samples / max(len(splits.training), 1)
    verdict = training_verdict((pixels, before, after), gain["map"], ending, bool(learned), epochs)
    result = Trained(
        str(files.out), str(files.report), str(files.log), verdict, ending,
        sum(each.samples for each in loop.trials), sum(each.seconds for each in loop.trials),
        pixels, before, after, gain, loop.trials, splits.sizes, plan.config,
        start.inputs.data.skipped, splits.duplicates, splits.near_duplicates,
    )  # fmt: skip
    protocol = _protocol(plan, reading, result, best.kept if learned else 0)
    result = replace(result, after=replace(after, protocol=protocol))

    def write() -> None:
        config = replace(model.config, protocol=protocol)
        replace(model, config=config).save(files.out, files.overwrite)
        # The report shows images, so it stays out of the model's folder.
        write_report(
            result.after, files.report, files.overwrite or bool(files.saved),
            verdict=result.verdict, rows=result.rows, steps=files.steps(best.margin),
        )  # fmt: skip
        if not stopped:
            files.checkpoint.unlink(missing_ok=True)
        if files.out != loop.files.out:
            say(f"The run did not finish, so the model in {loop.files.out} stays as it was.")

    plan.group.on_rank_zero(write)
    return result


def _measure(model: Embedder, network: Network, splits: Splits) -> tuple[Embedder, Evaluation]:
    """The model with its thresholds, and its results on the test part."""

    def embedded(inputs: Inputs) -> Embedded:
        found = embed(network, inputs)
        return replace(found, trained_on=np.isin(inputs.digests(), model.seen.training))

    held_out, gallery = embedded(splits.held_out), next(map(embedded, splits.test[1:]), None)
    tested = final = model
    if not splits.split.closed_set:  # or there are no strangers to calibrate on
        learned = None
        if len(splits.training):
            learned = embedded(splits.training.sample(4 * ENOUGH_IDENTITIES, 4).cached())
        # The test scores thresholds that validation set. The model gets them from both parts.
        tested = with_calibration(
            model, held_out.take(splits.rows(VALIDATION)).strangers(), learned
        )
        strangers = held_out.strangers()
        final = with_baseline(with_calibration(model, strangers, learned), strangers)
    queries = held_out.take(splits.rows(TEST))
    return final, assess(queries, gallery, tested, Measuring(), group=splits.held_out.group)


def _raw_pixels(splits: Splits) -> Retrieval:
    """The baseline sees what the network sees: whole images, or aligned faces."""
    raw, own = Embedder.load("pixels"), splits.training.preprocessing
    crop = replace(raw.config.preprocessing, faces=own.faces, detector=own.detector)
    raw = replace(raw, config=replace(raw.config, preprocessing=crop))
    return splits.score([raw.embed_data(side.data) for side in splits.test])


def _settings(plan: Plan) -> dict[str, Any]:
    """As a model records them. One that is shared should name no path."""
    backbone, loss = plan.config.backbone, plan.recipe.loss
    if backbone and Path(backbone).exists():
        backbone = Path(backbone).resolve().name
    objective = None if loss == plan.config.loss else loss
    return {**plain(plan.config), "backbone": backbone, "objective": objective}


def _protocol(plan: Plan, reading: Reading, result: Trained, kept: int) -> dict[str, Any]:
    run = {name: getattr(result, name) for name in ("samples", "seconds", "ending")}
    return {
        **_settings(plan),
        "distance": "squared, between unit vectors",
        "augmentation": asdict(plan.recipe.augmentation),
        "reading": asdict(reading),
        "split": result.split,
        "thresholds": None if plan.splits.split.closed_set else _THRESHOLDS,
        "run": {**run, "kept": kept, "processes": plan.group.size},
        "validation_map_by_margin": {f"{e.margin:g}": e.validation_map for e in result.trials},
        "results": {
            name: {key: getattr(each, key) for key in HEADLINE}
            for name, each in result.rows.items()
        },
    }
