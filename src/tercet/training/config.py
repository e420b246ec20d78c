"""Every setting of a training run, and the presets that fill in those left open."""

import math
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

from tercet.counting.rules import Mining, Reduction
from tercet.data.splits import SplitBy
from tercet.errors import ArgumentError, require_choice
from tercet.settings import setting

PresetName = Literal["photos", "glyphs", "faces"]


@dataclass(frozen=True)
class TrainConfig:
    """A setting that is None follows the preset and the data. The model records what was used."""

    preset: PresetName = setting(
        "photos",
        "photos adapts a pretrained backbone, and faces does so on aligned faces. glyphs trains a "
        "small grey network from scratch.",
    )
    backbone: str | None = setting(
        None, "A timm backbone, in place of the preset's network. With --freeze, any model."
    )
    freeze: bool = setting(
        False, "Embed the images once with the backbone, and train only a linear head."
    )
    minutes: float | None = setting(
        None, "Time for the training loop. By default it grows with the data."
    )
    samples: int | None = setting(
        None, "Train on this many images instead. Then the seed repeats a CPU run exactly."
    )
    seed: int = setting(0, "For the split, the starting weights and the batches.")
    margin: float = setting(
        0.2, "The lead that negatives must have, in squared distance between unit rows."
    )
    mining: Mining | None = setting(None, "Which triplets of a batch to learn from.")
    reduction: Reduction = setting(
        "active", "Average over the active triplets, over all that were mined, or not at all."
    )
    learning_rate: float | None = setting(None, "AdamW's peak rate. Muon's follows it.")
    identities: int | None = setting(None, "Identities in a batch.")
    images: int | None = setting(None, "Images of each identity in a batch.")
    size: int | None = setting(
        None, "The side of a square with the input's area. Its shape follows the images."
    )
    mirror: bool | None = setting(None, "Whether a mirror image shows the same identity.")
    turns: bool | None = setting(
        None, "Whether quarter turns and mirror images make new identities."
    )
    split_by: SplitBy | None = setting(
        None, "Hold out whole identities or, for a fixed set of classes, whole groups."
    )
    held_out: float | None = setting(
        None,
        "The share for validation, and again for the test. By default it falls as the data grow.",
    )
    device: str | None = setting(None, "Such as cuda:1 or mps. By default cuda, or else cpu.")

    def __post_init__(self) -> None:
        choices = {
            "preset": PresetName,
            "mining": Mining,
            "reduction": Reduction,
            "split_by": SplitBy,
        }
        for name, kind in choices.items():
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), get_args(kind))
        if self.margin == 0:
            raise ArgumentError(
                "--margin must be above 0. With no margin, one vector for every image has a loss "
                "of 0."
            )
        bounds = {
            "margin": (0, 4), "minutes": (0, math.inf), "samples": (0, math.inf),
            "seed": (-1, 2**63), "learning_rate": (0, math.inf), "identities": (1, 2**20),
            "images": (1, 2**20), "size": (7, 2048), "held_out": (0, 0.5),
        }  # fmt: skip
        for name, (low, high) in bounds.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and low < value < high):
                below = f" and below {high}" if high < 2**20 else ""
                raise ArgumentError(
                    f"--{name.replace('_', '-')} must be above {low}{below}, but is {value!r}."
                )
        if self.minutes is not None and self.samples is not None:
            raise ArgumentError("Give the budget with --minutes or with --samples, not both.")
        if self.freeze and (self.mirror or self.turns or self.size):
            raise ArgumentError(
                "--freeze embeds each image once, so --mirror, --turns and --size cannot apply."
            )
        if self.mirror and self.turns:
            raise ArgumentError(
                "With --turns a mirror image is a new identity, so --mirror cannot hold too."
            )

    def filled_from(self, other: "TrainConfig") -> "TrainConfig":
        names = [each.name for each in fields(self) if getattr(self, each.name) is None]
        return replace(self, **{name: getattr(other, name) for name in names})


@dataclass(frozen=True)
class Augmentation:
    """How far each random change goes, either way. `erase` is the share of images with a hole."""

    angle: float = 0
    zoom: float = 0
    stretch: float = 0
    shear: float = 0
    shift: float = 0
    light: float = 0
    erase: float = 0


@dataclass(frozen=True)
class Preset:
    """The default budget is `pace` minutes times the root of the number of training images.

    `frozen` is the model that --freeze builds on.
    """

    defaults: TrainConfig
    augmentation: Augmentation
    pace: float
    frozen: str = "resnet18.tv_in1k"
    faces: bool = False
    weight_decay: float = 0.05


_PRETRAINED = TrainConfig(
    backbone="resnet18.tv_in1k", mining="all", learning_rate=1e-4, identities=16, images=4,
    size=112, mirror=True, turns=False,
)  # fmt: skip
_FROM_SCRATCH = TrainConfig(
    mining="semihard",
    learning_rate=3e-3,
    identities=64,
    images=4,
    size=32,
    mirror=False,
    turns=True,
)
PRESETS = {
    "photos": Preset(
        _PRETRAINED,
        Augmentation(angle=0.15, zoom=0.15, stretch=0.05, shift=0.15, light=0.25, erase=0.5),
        pace=0.1,
    ),
    "faces": Preset(
        _PRETRAINED,
        Augmentation(angle=0.05, zoom=0.05, shift=0.05, light=0.25, erase=0.5),
        pace=0.1,
        frozen="faces",
        faces=True,
    ),
    "glyphs": Preset(
        _FROM_SCRATCH,
        Augmentation(angle=0.25, zoom=0.14, stretch=0.14, shear=0.2, shift=0.15),
        pace=0.04,
        weight_decay=0.15,
    ),
}
