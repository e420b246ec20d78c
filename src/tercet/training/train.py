"""Train, measure whether it helped, and write the model."""

import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.counting.tiled import find_device
from tercet.data.dataset import Skipped
from tercet.data.reading import Data, Reading, read_data
from tercet.data.splits import require_triplets
from tercet.errors import ArgumentError
from tercet.evaluation.calibration import with_calibration
from tercet.evaluation.config import Measuring
from tercet.evaluation.measure import Evaluation, assess, problem_of
from tercet.metrics.intervals import Difference
from tercet.metrics.retrieval import HEADLINE, Retrieval, differences, retrieve
from tercet.model.embedder import Embedder
from tercet.model.folder import Seen, require_free_folder
from tercet.model.preprocessing import Preprocessing
from tercet.outputs import PathLike, numbered
from tercet.progress import say
from tercet.report.page import write_report
from tercet.report.verdicts import training_verdict
from tercet.training.config import PRESETS, TrainConfig
from tercet.training.loop import Ending, Run, fit
from tercet.training.plan import Plan
from tercet.training.starts import as_model, start_from

_THRESHOLDS = "scored on the test part as validation set them, then set from both parts"


@dataclass(frozen=True)
class Trained:
    """Scores on the test part of raw `pixels`, and of the network `before` and `after` training.

    `gain` is after less before. `samples` and `seconds` are those of the training loop.
    """

    model: str
    report: str
    verdict: str
    ending: Ending
    samples: int
    seconds: float
    pixels: Retrieval
    before: Retrieval
    after: Evaluation
    gain: dict[str, Difference]
    split: dict[str, Any]
    config: TrainConfig
    skipped: tuple[Skipped, ...]
    duplicates: list[list[str]]

    @property
    def rows(self) -> dict[str, Retrieval]:
        return _rows(self.pixels, self.before, self.after)


def train(
    data: Data,
    out: PathLike,
    config: TrainConfig | None = None,
    *,
    reading: Reading | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Trained:
    """Train on a folder or a table, and write the model folder, with a report beside it.

    `settings` are fields of `TrainConfig` or of `Reading`, as in `train(data, out, minutes=5)`.
    """
    config, reading = _apply(settings, config or TrainConfig(), reading or Reading())
    device = find_device(config.device)
    require_free_folder(out, overwrite)
    listed = read_data(data, reading)
    require_triplets(listed)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        start = start_from(listed, config)
        plan = Plan.of(start.inputs, config)
        plan.announce(f"{start.title} on {device}")
        network = start.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        untrained = as_model(copy.deepcopy(network))
        run = fit(network, plan)

    say("Measuring on the test part, and writing the model.")
    seen = Seen(np.concatenate([start.seen.training, plan.training.digests]))
    trained = replace(as_model(network), location=str(out), seen=seen)
    pixels = _raw_pixels(plan, start.preprocessing)
    before = retrieve(problem_of(*plan.embed(plan.test, untrained)))
    model = replace(start.finish(), seen=seen)
    if not plan.split.closed_set:  # trained identities say nothing of how near strangers come
        # The test scores thresholds that validation set. The model gets them from both parts.
        held_out = plan.held_out.embed(trained)
        validation = np.flatnonzero(np.isin(plan.held_out.places, plan.validation.places))
        trained = with_calibration(trained, held_out.take(validation))
        model = with_calibration(model, held_out)
    after = assess(*plan.embed(plan.test, trained), trained, Measuring())
    after = replace(after, protocol=_protocol(plan, run, _rows(pixels, before, after)))
    replace(model, config=replace(model.config, protocol=after.protocol)).save(out, overwrite)

    # The report shows images, so it stays out of the model's folder.
    report = Path(out).with_name(f"{Path(out).name}-report.html")
    report = report if overwrite else next(path for path in numbered(report) if not path.exists())
    gain = differences(before, after)
    verdict = training_verdict(before, after, gain["map"], run.ending, run.kept > 0)
    result = Trained(
        str(out), str(report), verdict, run.ending, run.samples, run.seconds, pixels, before, after,
        gain, plan.describe_split(), plan.config, start.inputs.data.skipped, plan.duplicates,
    )  # fmt: skip
    write_report(after, report, overwrite, verdict=verdict, rows=result.rows)
    return result


def _apply(
    settings: dict[str, Any], config: TrainConfig, reading: Reading
) -> tuple[TrainConfig, Reading]:
    known = vars(config) | vars(reading)
    if unknown := settings.keys() - known:
        raise ArgumentError(f"Unknown setting {min(unknown)!r}. Choose from: {', '.join(known)}.")

    def own(fields: Any) -> Any:
        return replace(fields, **{name: settings[name] for name in settings.keys() & vars(fields)})

    return own(config), own(reading)


def _raw_pixels(plan: Plan, preprocessing: Preprocessing) -> Retrieval:
    """The baseline sees what the network sees: whole images, or aligned faces."""
    raw = Embedder.load("pixels")
    crop = replace(
        raw.config.preprocessing, faces=preprocessing.faces, detector=preprocessing.detector
    )
    raw = replace(raw, config=replace(raw.config, preprocessing=crop))
    gallery = raw.embed_data(plan.training.data) if plan.split.closed_set else None
    return retrieve(problem_of(raw.embed_data(plan.test.data), gallery))


def _rows(pixels: Retrieval, before: Retrieval, after: Retrieval) -> dict[str, Retrieval]:
    return {"raw pixels": pixels, "before training": before, "after training": after}


def _protocol(plan: Plan, run: Run, rows: dict[str, Retrieval]) -> dict[str, Any]:
    config, preset = plan.config, PRESETS[plan.config.preset]
    return {
        "loss": "triplet, on squared distances between unit rows",
        **asdict(config),
        "backbone": config.backbone and Path(config.backbone).name,  # a shared model names no path
        "augmentation": None if config.freeze else asdict(preset.augmentation),
        "weight_decay": preset.weight_decay,
        "split": plan.describe_split(),
        "thresholds": None if plan.split.closed_set else _THRESHOLDS,
        "run": asdict(run),
        "results": {
            name: {key: getattr(each, key) for key in HEADLINE} for name, each in rows.items()
        },
    }
