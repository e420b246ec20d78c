"""What fills in the open settings: a preset for the images, a recipe for learning."""

import math
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch

from tercet.counting.tiled import find_device
from tercet.model.networks import bfloat16_is_faster
from tercet.processes import current_team
from tercet.training.config import TrainConfig

LEAST_MINUTES, MOST_MINUTES = 0.5, 30
# A head on cached vectors gets so many passes, within these bounds on its samples.
HEAD_PASSES, LEAST_SAMPLES, MOST_SAMPLES = 40, 5_000, 1_000_000
# With fewer identities, a pretrained backbone learns more slowly, or it would only learn them.
MANY_IDENTITIES = 300
# So many images, of so many identities, can teach a backbone new features. Very many, its stem too.
ENOUGH_IMAGES, ENOUGH_IDENTITIES, VERY_MANY_IMAGES = 500, 30, 200_000
# A model that is trained further starts at this share of a new one's rate.
CONTINUED = 0.3
# A ResNet-18 needs about a gigabyte to learn from so many pixels at once.
CHUNK_PIXELS = 1 << 22
# With so many passes, the data runs out before the time does, and each should be made to count.
# With many more, further passes add little, and accuracy is bought with a slower model instead.
AMPLE_PASSES, LAVISH_PASSES = 10, 50
# A pretrained backbone shrinks its input 32 times, so small images are enlarged to this side.
LEAST_SIZE = 64
# It sees more in an image that is enlarged, if passes are ample, and more again if they are lavish.
# The default budget is lavish for fewer images than so many, and their models should stay quick.
ENLARGED, ENLARGED_AGAIN, MANY_IMAGES = 1.25, 1.2, 2000
# A ResNet-18's pace: about as measured on two cores, and a guess for a GPU.
SAMPLES_A_MINUTE, ON_A_GPU = 20_000, 400_000
# AdamW's noise carries weights off by its rate times the root of the steps. Beyond so many passes,
# the rate falls by that root, or the run would wash out what the backbone came with.
FULL_RATE_PASSES = 4
BACKBONE = "resnet18.tv_in1k"


@dataclass(frozen=True)
class Augmentation:
    """How far each random change goes, either way. `erase` is the share of images with a hole."""

    angle: float = 0
    zoom: float = 0
    stretch: float = 0
    shear: float = 0
    shift: float = 0
    bend: float = 0
    light: float = 0
    erase: float = 0

    def times(self, strength: float) -> "Augmentation":
        scaled = Augmentation(*(strength * each for each in astuple(self)))
        return replace(scaled, erase=self.erase if strength else 0)


@dataclass(frozen=True)
class Preset:
    """The default budget is `pace` minutes times the root of the number of training images.

    `frozen` is the model that --freeze builds on.
    """

    backbone: str | None
    size: int
    augmentation: Augmentation
    pace: float
    frozen: str = BACKBONE
    faces: bool = False
    drawn: bool = False


PRESETS: dict[str | None, Preset] = {
    "photos": Preset(
        BACKBONE,
        112,
        Augmentation(angle=0.15, zoom=0.15, stretch=0.05, shift=0.15, light=0.25, erase=0.5),
        pace=0.1,
    ),
    "faces": Preset(
        BACKBONE,
        112,
        Augmentation(angle=0.05, zoom=0.05, shift=0.05, light=0.25, erase=0.5),
        pace=0.1,
        frozen="faces",
        faces=True,
    ),
    "glyphs": Preset(
        None,
        32,
        Augmentation(angle=0.25, zoom=0.14, stretch=0.14, shear=0.2, shift=0.07, bend=0.1),
        pace=0.04,
        drawn=True,
    ),
}

_COMMON = {
    "mining": "nearest-farther", "centres": 0, "identities": 16, "images": 4, "look_alikes": 1,
    "margin": 0.2, "augment": 1, "optimizer": "adamw", "weight_decay": 0.05,
}  # fmt: skip
RECIPES: dict[str, dict[str, Any]] = {
    "glyphs": _COMMON
    | {"learning_rate": 3e-3, "weight_decay": 0.3, "identities": 64}
    | {"look_alikes": 4, "centres": 0.15},
    "module": _COMMON | {"learning_rate": 5e-4, "identities": 32},
    "head": _COMMON | {"learning_rate": 1e-4, "mining": "all", "augment": 0},
    # A backbone's published features are nudged, or, where they serve the data badly, replaced.
    "gentle": _COMMON | {"learning_rate": 1e-4, "mining": "all", "frozen_statistics": True},
    "bold": _COMMON
    | {"learning_rate": 1e-3, "margin": 0.7, "centres": 1}
    | {"augment": 0.4, "frozen_statistics": False},
}


@dataclass(frozen=True)
class Facts:
    """What the recipe depends on. `network` is "glyphs", "timm", "module" or "head"."""

    network: str
    continued: bool
    pixels: int
    images: int
    identities: int
    closed_set: bool
    device: torch.device

    @property
    def plenty(self) -> bool:
        return self.images >= ENOUGH_IMAGES and (
            self.closed_set or self.identities >= ENOUGH_IDENTITIES
        )


def passes_over(images: int, config: TrainConfig) -> float:
    """About how many the budget allows. It is never timed, so that a run can be repeated."""
    minutes = config.minutes or _usual_minutes(config, images)
    pace = ON_A_GPU if find_device(config.device).type == "cuda" else SAMPLES_A_MINUTE
    return (config.samples or minutes * pace * current_team().size) / images


def _usual_minutes(config: TrainConfig, images: int) -> float:
    minutes = PRESETS[config.preset].pace * math.sqrt(images)
    return round(min(max(minutes, LEAST_MINUTES), MOST_MINUTES), 1)


def input_size(side: float, images: int, config: TrainConfig) -> int:
    """For images whose area is usually the square of that side."""
    passes = passes_over(images, config)
    side *= ENLARGED if passes >= AMPLE_PASSES else 1
    size = min(max(int(side), LEAST_SIZE), PRESETS[config.preset].size)
    if config.preset == "photos" and passes >= LAVISH_PASSES and images >= MANY_IMAGES:
        return int(size * ENLARGED_AGAIN)
    return size


def settle_images(config: TrainConfig, facts: Facts) -> TrainConfig:
    """Which symmetries hold, and in what precision the network runs."""
    drawn, varied = PRESETS[config.preset].drawn, not config.freeze
    return config.filled(
        mirror=varied and not (drawn or config.turns),
        # Among fixed classes, a turned one may be another: b and d, or 6 and 9.
        turns=varied and drawn and not (facts.closed_set or config.mirror),
        bfloat16=varied and bfloat16_is_faster(facts.device),
    )


def recipe_for(config: TrainConfig, facts: Facts) -> str:
    if facts.network != "timm":
        return facts.network
    return "bold" if facts.plenty and not config.last_stage else "gentle"


def settle_learning(config: TrainConfig, facts: Facts) -> TrainConfig:
    """Every other setting, once it is known whether a backbone keeps its last stage."""
    name = recipe_for(config, facts)
    usual = RECIPES[name] | {"views": 4 if config.turns else 1}
    if facts.network == "timm":
        usual["frozen_stem"] = facts.images < VERY_MANY_IMAGES
    passes = passes_over(facts.images, config)
    if name == "gentle" and not facts.closed_set:
        usual["learning_rate"] *= min(facts.identities / MANY_IDENTITIES, 1)
    elif facts.continued:
        usual["learning_rate"] *= CONTINUED
    if name == "bold":
        usual["learning_rate"] *= min(math.sqrt(FULL_RATE_PASSES / passes), 1)
        if passes >= AMPLE_PASSES:
            usual |= {"augment": 0.7, "look_alikes": 4}
        if passes >= LAVISH_PASSES:
            usual["frozen_stem"] = False
            if config.mirror:
                usual["views"] = 2
    if name == "glyphs" and config.bfloat16:  # Muon works in it, so only there does it pay
        usual["optimizer"] = "muon"
    if config.loss == "contrastive":
        usual |= {"mining": "all", "margin": 0.5}

    wanted = config.identities or usual["identities"] * current_team().size
    identities = min(wanted, facts.identities)
    usual["images"] *= max(usual["identities"] // identities // 2, 1)
    gigabytes = 1.0
    if facts.device.type == "cuda":
        gigabytes = torch.cuda.get_device_properties(facts.device).total_memory / 4e9
    usual["chunk"] = max(int(gigabytes * CHUNK_PIXELS / facts.pixels), 8)

    if config.freeze and not config.minutes:
        usual["samples"] = min(max(HEAD_PASSES * facts.images, LEAST_SAMPLES), MOST_SAMPLES)
    elif not config.samples:
        usual["minutes"] = _usual_minutes(config, facts.images)
    return replace(config, identities=identities).filled(**usual)
