"""Presets say what the images are, and recipes how to learn from them. Both are plain data."""

import math
from dataclasses import astuple, dataclass, replace

from tercet.counting.rules import Mining, Reduction
from tercet.model.photos import BACKBONE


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

    def times(self, strength: float) -> Augmentation:
        scaled = Augmentation(*(strength * each for each in astuple(self)))
        return replace(scaled, erase=self.erase if strength else 0)


@dataclass(frozen=True)
class Preset:
    augmentation: Augmentation
    pace: float = 0.1  # the default budget is so many minutes, times the root of the images
    size: int = 0  # 0 leaves it to the recipe
    faces: bool = False
    drawn: bool = False


PRESETS = {
    "photos": Preset(
        Augmentation(angle=0.15, zoom=0.15, stretch=0.05, shift=0.15, light=0.25, erase=0.5)
    ),
    "faces": Preset(
        Augmentation(angle=0.05, zoom=0.05, shift=0.05, light=0.25, erase=0.5), size=112, faces=True
    ),
    "glyphs": Preset(
        Augmentation(angle=0.25, zoom=0.14, stretch=0.14, shear=0.2, shift=0.07, bend=0.1),
        pace=0.04,
        size=32,
        drawn=True,
    ),
}


@dataclass(frozen=True)
class Recipe:
    """All that decides a run. A field without a comment is explained in `TrainConfig`."""

    name: str
    preset: str = "photos"

    backbone: str = "resnet18.tv_in1k"  # "" is the glyph network
    freeze: bool = False
    learns: bool = True  # otherwise the backbone only gets thresholds
    pooling: str = ""  # one of POOLINGS, with a whitened projection. "" keeps the backbone's own
    last_stage: bool = True
    own_weights: tuple[float, ...] = (1,)  # of its features beside earlier ones. Validation picks
    whiten_last: bool = False  # train without the projection, and fit it afterwards
    frozen_stem: bool = False
    frozen_statistics: bool = False
    blocks: int = 0
    patches: float = 1
    copies: int = 0
    views: int = 1

    size: int = 112  # at most. 0 keeps a model's own
    enlarge: float = 1.25  # smaller images, by this factor
    size_multiple: int = 0
    strokes: bool = False
    levels: bool = False
    mirror: bool = True
    turns: bool = False
    upright: bool = True
    augment: float = 1

    loss: str = "triplet"
    margin: float = 0.2
    mining: Mining = "nearest-farther"
    reduction: Reduction = "active"
    centres: float = 0

    identities: int = 16  # for each process
    images: int = 4
    look_alikes: int = 1

    optimizer: str = "adamw"
    learning_rate: float = 1e-4
    layer_decay: float = 1  # each block of a transformer learns at this share of the next's rate
    weight_decay: float = 0.05
    full_rate_identities: int = 1  # with fewer, the rate falls in proportion
    full_rate_epochs: float = math.inf  # with more, it falls with their root
    pace: float = 0  # the default budget, as in `Preset`, to which 0 leaves it
    epochs: int = 0  # or in epochs

    # These follow the data and the machine. One of the two budgets stays 0.
    minutes: float = 0
    samples: int = 0
    seed: int = 0
    chunk: int = 0
    bfloat16: bool = False

    @property
    def augmentation(self) -> Augmentation:
        return PRESETS[self.preset].augmentation.times(self.augment)

    @property
    def for_transformer(self) -> bool:
        return self.pooling == "tokens"

    @property
    def averaged(self) -> bool:
        """Views that show the same identity are averaged, and others joined."""
        return self.views == 2 and self.mirror


# Where a backbone's last stage serves badly, as for people, the stages before it learn anew.
_REID = Recipe(
    "reid",
    pooling="stripes",
    last_stage=False,
    whiten_last=True,  # a projection that learns would fit only the training identities
    frozen_stem=True,
    augment=0.7,
    margin=0.7,
    centres=1,
    look_alikes=4,
    learning_rate=1e-3,
    full_rate_epochs=4,  # AdamW's noise would wash out the published weights
)
# A self-supervised transformer knows most things already, so a few blocks adapt it.
_FOUNDATION = Recipe(
    "foundation",
    backbone=BACKBONE,
    pooling="tokens",
    own_weights=(2, 6, 1),
    whiten_last=True,
    patches=0.2,
    size=280,
    enlarge=2,
    margin=0.3,
    mining="all",
    learning_rate=2e-4,
    layer_decay=0.8,
    full_rate_identities=10,
    pace=0.05,
)
_RECIPES = (
    _FOUNDATION,
    replace(
        _FOUNDATION, name="foundation-large", backbone=BACKBONE.replace("small", "base"), size=224
    ),
    replace(_FOUNDATION, name="untrained", learns=False, size=224, mirror=False),
    _REID,
    replace(_REID, name="reid-large", size=134, enlarge=1.5, frozen_stem=False, views=2),
    Recipe(
        "finetune",
        pooling="stripes",
        own_weights=(0.3, 3),  # individuals want little of it, and kinds of things much
        frozen_stem=True,
        frozen_statistics=True,
        mining="all",
        full_rate_identities=300,  # or it would learn only those few
    ),
    Recipe(
        "glyphs",
        preset="glyphs",
        backbone="",
        centres=0.15,
        identities=64,
        look_alikes=4,
        optimizer="muon",
        learning_rate=3e-3,
        weight_decay=0.3,
    ),
    Recipe("plain", identities=32, learning_rate=5e-4),
    Recipe("head", freeze=True, pooling="stripes", size=0, augment=0, mining="all", epochs=40),
)
RECIPES = {recipe.name: recipe for recipe in _RECIPES}
# What `auto` compares for a pretrained backbone: the general one, then the others, cheapest first.
CANDIDATES = ("foundation", "reid", "finetune")
