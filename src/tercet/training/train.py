"""Train, measure whether it helped, and write the model."""

import copy
import itertools
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.counting.tiled import find_device
from tercet.data.dataset import Skipped
from tercet.data.reading import Data, Reading, read_data
from tercet.data.splits import (
    PART_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    Split,
    drop_copies,
    find_copies,
    require_triplets,
    split_data,
)
from tercet.errors import ArgumentError
from tercet.evaluation.calibration import with_calibration
from tercet.evaluation.config import Measuring
from tercet.evaluation.measure import Evaluation, assess, problem_of
from tercet.labels import encode
from tercet.metrics.intervals import Difference
from tercet.metrics.retrieval import HEADLINE, Retrieval, differences, retrieve
from tercet.model.card import model_card
from tercet.model.embedder import Embedder
from tercet.model.folder import Seen, require_free_folder
from tercet.model.networks import Network, TorchRunner, glyph_network, timm_network
from tercet.outputs import PathLike
from tercet.progress import say
from tercet.report.page import write_report
from tercet.report.verdicts import training_verdict
from tercet.training.config import PRESETS, TrainConfig
from tercet.training.crops import Crops, input_shape, load_crops
from tercet.training.loop import Ending, fit

LEAST_MINUTES, MOST_MINUTES = 0.5, 30
# Validation during the run looks at no more images than this.
MOST_VALIDATED = 5000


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
    duplicates: list[list[str]] = field(default_factory=list)


def train(
    data: Data,
    out: PathLike,
    config: TrainConfig | None = None,
    *,
    reading: Reading | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Trained:
    """Train an embedding on a folder or a table, and write the model folder with a report beside it.

    `settings` are fields of `TrainConfig` or of `Reading`, as in `train(data, out, minutes=5)`.
    """
    config, reading = _apply(settings, config or TrainConfig(), reading or Reading())
    preset, device = PRESETS[config.preset], find_device(config.device)
    require_free_folder(out, overwrite)
    listed = read_data(data, reading)
    require_triplets(listed)
    backbone = config.backbone or preset.defaults.backbone
    shape = input_shape(
        listed, config.size or preset.defaults.size or 0, preset.grey and not backbone
    )
    crops = load_crops(listed, shape)
    copies = find_copies(crops.digests)
    duplicates = [[crops.data.paths[row] for row in rows] for rows in copies]
    crops = crops.take(drop_copies(crops.data, copies))
    split = split_data(crops.data, config.split_by, config.held_out, config.seed)
    training, validation, test = (
        crops.take(split.rows(part)) for part in (TRAIN, VALIDATION, TEST)
    )
    config = _settle(config, training, split)
    parts = {
        name: {"identities": len(set(part.data.labels)), "images": len(part.data)}
        for name, part in zip(PART_NAMES, (training, validation, test), strict=True)
    }
    _announce(
        config,
        split,
        parts,
        f"{backbone or 'the glyph network'} at {shape.width}×{shape.height} on {device}",
        duplicates,
    )

    def embed(model: Embedder, part: Crops) -> Any:
        """The queries and their gallery, which in a closed set is the training images."""
        return part.embed(model), training.embed(model) if split.closed_set else None

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        network = timm_network(backbone, shape) if backbone else _glyph_network(training, shape)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        start, current = _as_model(copy.deepcopy(network)), _as_model(network)
        sample = _whole_identities(validation, MOST_VALIDATED)
        run = fit(
            network, training, config, preset, lambda: retrieve(problem_of(*embed(current, sample)))
        )

    say("Measuring on the test part, and writing the model.")
    model = replace(current, location=str(out), seen=Seen(training=training.digests))
    raw = Embedder.load("pixels")
    pixels = retrieve(
        problem_of(
            raw.embed_data(test.data), raw.embed_data(training.data) if split.closed_set else None
        )
    )
    before = retrieve(problem_of(*embed(start, test)))
    # The test scores thresholds that validation set. Afterwards both parts set the final ones.
    held_out = crops.take(np.flatnonzero(split.parts != TRAIN))
    model = with_calibration(model, validation.embed(model), split.closed_set)
    after = assess(*embed(model, test), model, Measuring())
    model = with_calibration(model, held_out.embed(model), split.closed_set)

    rows = {"raw pixels": pixels, "before training": before, "after training": after}
    split_record = {"by": split.by, "closed_set": split.closed_set, **parts}
    protocol = {
        "loss": "triplet, on squared distances between unit rows",
        **asdict(config),
        "augmentation": asdict(preset.augmentation),
        "weight_decay": preset.weight_decay,
        "split": split_record,
        "run": asdict(run),
        "results": {
            name: {key: getattr(each, key) for key in HEADLINE} for name, each in rows.items()
        },
    }
    model, after = (
        replace(model, config=network.describe(protocol)),
        replace(after, protocol=protocol),
    )
    model.save(out, model_card(model.config, model.calibration), overwrite)
    gain = differences(before, after)
    verdict = training_verdict(before, after, gain["map"], run.ending, run.kept > 0)
    report = _report_path(out, overwrite)
    write_report(after, report, overwrite, verdict=verdict, rows=rows)
    return Trained(
        str(out), str(report), verdict, run.ending, run.samples, run.seconds, pixels, before, after,
        gain, split_record, config, crops.data.skipped, duplicates,
    )  # fmt: skip


def _apply(
    settings: dict[str, Any], config: TrainConfig, reading: Reading
) -> tuple[TrainConfig, Reading]:
    own, others = (
        {name: settings[name] for name in settings.keys() & vars(each)}
        for each in (config, reading)
    )
    if unknown := settings.keys() - own.keys() - others.keys():
        raise ArgumentError(
            f"Unknown setting {min(unknown)!r}. Choose from: {', '.join(vars(config) | vars(reading))}."
        )
    return replace(config, **own), replace(reading, **others)


def _settle(config: TrainConfig, training: Crops, split: Split) -> TrainConfig:
    """Fill in the settings that were left open."""
    preset = PRESETS[config.preset]
    usual: Any = preset.defaults
    available = len(set(training.data.labels))
    identities = min(config.identities or usual.identities, available)
    minutes = round(
        min(max(preset.pace * len(training.data) ** 0.5, LEAST_MINUTES), MOST_MINUTES), 1
    )
    return replace(config, identities=identities).filled_from(
        replace(
            usual,
            minutes=None if config.samples else minutes,
            images=usual.images * max(usual.identities // identities // 2, 1),
            mirror=usual.mirror and not config.turns,
            turns=usual.turns
            and not (split.closed_set or config.mirror),  # a turned class may be another
        )
    )


def _announce(
    config: TrainConfig,
    split: Split,
    parts: dict[str, dict[str, int]],
    network: str,
    duplicates: list[list[str]],
) -> None:
    if duplicates:
        say(
            f"{len(duplicates)} pictures have copies, such as {' and '.join(duplicates[0][:2])}. "
            "Each is used once, or not at all if its copies have different labels."
        )
    how = {
        "identity": "Split by identity",
        "group": "Split by group or image",
        "user": "Your split",
    }[split.by]
    total = sum(part["images"] for part in parts.values())
    say(
        how + (", with the same identities in each part (closed-set):" if split.closed_set else ":")
    )
    for name, part in parts.items():
        say(
            f"  {name:<10} {part['images'] / total:4.0%}  {part['images']:,} images of {part['identities']:,} identities"
        )
    budget = f"{config.samples:,} samples" if config.samples else f"{config.minutes:g} minutes"
    symmetry = (
        "turns and mirror images as new identities"
        if config.turns
        else "mirror images as the same identity"
        if config.mirror
        else "no turns or mirror images"
    )
    say(
        f"Training {network} for {budget}, in batches of {config.identities}×{config.images},\n"
        f"with {config.mining} mining, margin {config.margin:g}, and {symmetry}."
    )


def _glyph_network(training: Crops, shape: Any) -> Network:
    values = training.pixels[training.places[:: max(len(training.places) // 1000, 1)]] / 255
    return glyph_network(shape, float(values.mean()), max(float(values.std()), 0.01))


def _as_model(network: Network) -> Embedder:
    return Embedder(network.name, network.describe(), TorchRunner(network))


def _whole_identities(part: Crops, most: int) -> Crops:
    """About `most` images at the most: up to 50 each of as many identities as that allows."""
    if len(part.data) <= most:
        return part
    labels, counts = encode(list(part.data.labels))[1][0], dict[int, "itertools.count[int]"]()
    rows = [
        row
        for row in labels.argsort(kind="stable")
        if next(counts.setdefault(labels[row], itertools.count())) < 50
    ]
    return part.take(np.array(rows[:most]))


def _report_path(out: PathLike, overwrite: bool) -> Path:
    """Beside the model, since it shows images. An earlier report stays unless it may be replaced."""
    folder = Path(out)
    names = (f"{folder.name}-report{f'-{n}' if n > 1 else ''}.html" for n in itertools.count(1))
    return next(path for path in map(folder.with_name, names) if overwrite or not path.exists())
