"""What a run will do, worked out from the data and said before it begins."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tercet.data.splits import (
    PART_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    Split,
    drop_copies,
    find_copies,
    split_data,
)
from tercet.labels import some_of_each
from tercet.model.embedded import Embedded
from tercet.model.embedder import Embedder
from tercet.progress import say
from tercet.training.config import PRESETS, TrainConfig
from tercet.training.crops import Crops

LEAST_MINUTES, MOST_MINUTES = 0.5, 30
# A head on cached vectors gets so many passes, within these bounds on its samples.
HEAD_PASSES, LEAST_SAMPLES, MOST_SAMPLES = 40, 5_000, 1_000_000
# With fewer identities, a pretrained backbone learns more slowly, or it would only learn them.
MANY_IDENTITIES = 300
# A check during the run embeds so many images at most: a few each of as many identities as fit.
MOST_CHECKED, CHECKED_EACH = 3000, 10

_SPLITS = {
    "identity": "Split by identity",
    "group": "Split by group or image",
    "user": "Your split",
}


@dataclass(frozen=True)
class Plan:
    """By now every setting of `config` that matters has a value."""

    config: TrainConfig
    split: Split
    training: Crops
    validation: Crops
    test: Crops
    held_out: Crops
    duplicates: list[list[str]]

    @classmethod
    def of(cls, crops: Crops, config: TrainConfig) -> Self:
        copies = find_copies(crops.digests)
        duplicates = [[crops.data.paths[row] for row in rows] for rows in copies]
        crops = crops.take(drop_copies(crops.data, copies))
        split = split_data(crops.data, config.split_by, config.held_out, config.seed)
        training, validation, test = (
            crops.take(split.rows(part)) for part in (TRAIN, VALIDATION, TEST)
        )
        held_out = crops.take(np.flatnonzero(split.parts != TRAIN))
        return cls(
            _settle(config, training, split),
            split,
            training,
            validation,
            test,
            held_out,
            duplicates,
        )

    def embed(self, part: Crops, model: Embedder) -> tuple[Embedded, Embedded | None]:
        """A part as queries, and their gallery, which in a closed set is the training images."""
        return part.embed(model), self.training.embed(model) if self.split.closed_set else None

    def for_checks(self) -> Self:
        """With few enough images to embed them several times in a run."""

        def some(part: Crops) -> Crops:
            labels = part.data.codes()
            each = max(CHECKED_EACH, MOST_CHECKED // (labels.max() + 1))
            rows = some_of_each(labels, each)
            # A closed set's gallery needs every identity, or its queries would have no match.
            return part.take(rows if part is self.training else rows[:MOST_CHECKED])

        return replace(self, training=some(self.training), validation=some(self.validation))

    def describe_split(self) -> dict[str, Any]:
        parts = zip(
            PART_NAMES, (self.training.data, self.validation.data, self.test.data), strict=True
        )
        sizes = {
            name: {"identities": len(set(data.labels)), "images": len(data)} for name, data in parts
        }
        return {"by": self.split.by, "closed_set": self.split.closed_set, **sizes}

    def announce(self, network: str) -> None:
        config, sizes = self.config, self.describe_split()
        if self.duplicates:
            say(
                f"Pictures with copies: {len(self.duplicates):,}, such as "
                f"{' and '.join(self.duplicates[0][:2])}. "
                "Each is used once, or not at all if its copies have different labels."
            )
        closed = (
            ", with the same identities in each part (closed-set)" if self.split.closed_set else ""
        )
        say(f"{_SPLITS[self.split.by]}{closed}:")
        for name in PART_NAMES:
            identities, images = sizes[name].values()
            share = images / len(self.split.parts)
            say(f"  {name:<10} {share:4.0%}  {images:,} images of {identities:,} identities")
        budget = f"{config.samples:,} samples" if config.samples else f"{config.minutes:g} minutes"
        symmetry = "no turns or mirror images"
        if config.turns:
            symmetry = "turns and mirror images as new identities"
        elif config.mirror:
            symmetry = "mirror images as the same identity"
        say(f"Training {network} for {budget}, in batches of {config.identities}×{config.images},")
        say(f"with {config.mining} mining, margin {config.margin:g}, and {symmetry}.")


def _settle(config: TrainConfig, training: Crops, split: Split) -> TrainConfig:
    preset, count = PRESETS[config.preset], len(training.data)
    usual: Any = preset.defaults
    available = len(set(training.data.labels))
    identities = min(config.identities or usual.identities, available)
    gentle = (config.backbone or usual.backbone) and not split.closed_set
    usual = replace(
        usual,
        learning_rate=usual.learning_rate * (min(available / MANY_IDENTITIES, 1) if gentle else 1),
        images=usual.images * max(usual.identities // identities // 2, 1),
        mirror=usual.mirror and not config.turns,
        # Among fixed classes, a turned one may be another: b and d, or 6 and 9.
        turns=usual.turns and not (split.closed_set or config.mirror),
    )
    if config.freeze:
        usual = replace(
            PRESETS["photos"].defaults,
            backbone=preset.frozen,
            size=None,
            mirror=False,
            images=usual.images,
        )
    if not (config.samples or config.minutes):
        minutes = round(min(max(preset.pace * count**0.5, LEAST_MINUTES), MOST_MINUTES), 1)
        samples = min(max(HEAD_PASSES * count, LEAST_SAMPLES), MOST_SAMPLES)
        usual = (
            replace(usual, samples=samples) if config.freeze else replace(usual, minutes=minutes)
        )
    return replace(config, identities=identities).filled_from(usual)
