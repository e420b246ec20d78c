"""What the user asked for, by name or in a file, and the recipe that it resolves to."""

import difflib
import math
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from tercet.counting.rules import Mining, Reduction
from tercet.data.reading import Reading
from tercet.data.sheets import read_text
from tercet.data.splits import SplitBy
from tercet.errors import ArgumentError, TercetError, require_choice
from tercet.model.folder import CONFIG, read_description
from tercet.outputs import PathLike, recover
from tercet.progress import say
from tercet.settings import Numbers, option_name, require_types, setting
from tercet.training.recipes import PRESETS, RECIPES, Recipe

PresetName = Literal["photos", "glyphs", "faces"]

# The least and the greatest value, and whether the least itself is allowed.
_BOUNDS = {
    "margin": (0, 4, False), "minutes": (0, math.inf, False), "samples": (0, math.inf, False),
    "seed": (0, 2**63, True), "learning_rate": (0, math.inf, False), "weight_decay": (0, 10, True),
    "centres": (0, 100, True), "identities": (1, 2**20, False), "images": (1, 2**20, False),
    "look_alikes": (1, 65, True), "size": (7, 2048, False), "augment": (0, 4, True),
    "held_out": (0, 0.5, False), "chunk": (1, math.inf, False), "size_multiple": (1, 2048, True),
    "blocks": (1, 2**20, True), "patches": (0, 2**20, False), "copies": (0, 100, True),
}  # fmt: skip
LEAST_MINUTES, MOST_MINUTES = 0.5, 30
LEAST_SAMPLES, MOST_SAMPLES = 5_000, 1_000_000
# A model that is trained further starts at this share of a new one's rate.
CONTINUED = 0.3
# A ResNet-18 needs about a gigabyte to learn from so many pixels at once.
MICRO_BATCH_PIXELS = 1 << 22
# Samples a minute, of a ResNet-18 or a transformer of this width. Timing it would not repeat.
IN_FLOAT32, IN_BFLOAT16, ON_A_GPU, USUAL_WIDTH = 6_500, 20_000, 400_000, 384
# A transformer tunes b blocks from 16·b² epochs on, and caches one more copy every 40 epochs.
EPOCHS_A_BLOCK, FEWEST_BLOCKS, EPOCHS_A_COPY, MOST_COPIES = 16, 2, 40, 8


@dataclass(frozen=True)
class Situation:
    """What the defaults depend on, besides the recipe: the training part and the machine."""

    images: int
    identities: int
    pixels: int
    closed_set: bool = False
    continued: bool = False
    processes: int = 1
    depth: int = 0  # a transformer's blocks
    width: int = USUAL_WIDTH  # of its tokens
    room: int = 0  # for how many images its tokens can be cached
    gpu_bytes: int = 0
    bfloat16: bool = False


@dataclass(frozen=True)
class TrainConfig:
    """A setting that is None follows the recipe and the data. The model records what was used.

    In Python, `backbone` may also be an `nn.Module` from images to features. A copy is trained.
    """

    preset: PresetName | None = setting(
        None,
        "photos, the default, adapts a pretrained backbone, and faces does so on aligned faces. "
        "glyphs trains a small grey network from scratch.",
    )
    backbone: str | None = setting(
        None, "A timm backbone, or a tercet model to continue from. With --freeze, any model."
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
    split_by: SplitBy | None = setting(
        None, "Hold out whole identities or, for a fixed set of classes, whole groups."
    )
    held_out: float | None = setting(
        None,
        "The share for validation, and again for the test. By default it falls as the data grow.",
    )
    keep_near_duplicates: bool | None = setting(
        None, "Use every frame of a burst or a video, and count them as matches of each other."
    )
    recipe: str = setting(
        "auto", f"How to learn: {', '.join(RECIPES)}, or auto, which lets validation choose."
    )

    loss: Literal["triplet", "contrastive"] | None = setting(
        None, "What to minimise. By default triplet.", "Loss"
    )
    margin: Numbers = setting(
        None,
        "In squared distance between unit vectors: 0.2 to 0.7, by the recipe. With several, "
        "as in 0.1,0.2,0.5, each gets the whole budget, and validation chooses.",
        "Loss",
    )
    mining: Mining | None = setting(None, "Which triplets of a batch to learn from.", "Loss")
    reduction: Reduction | None = setting(
        None,
        "Average over the active triplets (the default), over all that were mined, or not at all.",
        "Loss",
    )
    centres: float | None = setting(
        None, "The weight of a CosFace loss against class proxies: each identity's centre.", "Loss"
    )

    identities: int | None = setting(None, "Identities in a batch, over all processes.", "Batches")
    images: int | None = setting(None, "Images of each identity in a batch.", "Batches")
    look_alikes: int | None = setting(
        None, "Hard-identity sampling, in groups of so many. 1 is random.", "Batches"
    )
    chunk: int | None = setting(
        None, "The micro-batch. A larger batch goes through a gradient cache.", "Batches"
    )

    size: int | None = setting(
        None, "The side of a square with the input's area. Its shape follows the images.", "Images"
    )
    size_multiple: int | None = setting(
        None, "Round its sides to this. By default the backbone's patch size or stride.", "Images"
    )
    strokes: bool | None = setting(None, "Whether to frame a grey image by its ink.", "Images")
    levels: bool | None = setting(
        None,
        "Whether to make its ink black and its paper white. By default as --strokes.",
        "Images",
    )
    mirror: bool | None = setting(
        None,
        "Whether a mirror image shows the same identity. By default the photos tell.",
        "Images",
    )
    upright: bool | None = setting(
        None, "Whether the photos have a fixed up. By default they tell.", "Images"
    )
    turns: bool | None = setting(
        None, "Whether rotations and mirror images count as extra classes.", "Images"
    )
    views: int | None = setting(
        None, "Flip test-time augmentation: the model combines 1, 2 or 4 mirror images.", "Images"
    )
    augment: float | None = setting(
        None, "How strongly to vary the images. 0 is not at all.", "Images"
    )

    learning_rate: float | None = setting(None, "AdamW's peak rate. Muon's follows it.", "Network")
    weight_decay: float | None = setting(None, "As in AdamW.", "Network")
    optimizer: Literal["adamw", "muon"] | None = setting(
        None, "muon takes the convolutions, and leaves the rest to AdamW.", "Network"
    )
    last_stage: bool | None = setting(
        None, "Whether to keep a timm backbone's last stage.", "Network"
    )
    frozen_stem: bool | None = setting(
        None, "Whether a timm backbone's first stages keep their weights.", "Network"
    )
    frozen_statistics: bool | None = setting(
        None, "Whether a timm backbone's batch norms keep their statistics.", "Network"
    )
    blocks: int | None = setting(
        None, "How many of a transformer's last blocks learn. More with a larger budget.", "Network"
    )
    patches: float | None = setting(
        None, "The share of an image's patches that those blocks see in a step.", "Network"
    )
    copies: int | None = setting(
        None,
        "Run the other blocks only on so many versions of each image, and cache their tokens. "
        "With 0, they run in every step.",
        "Network",
    )
    bfloat16: bool | None = setting(
        None, "By default, where the hardware is faster for it.", "Network"
    )
    device: str | None = setting(
        None, "Such as cuda:1 or mps. By default cuda, or else cpu.", "Network"
    )

    def __post_init__(self) -> None:
        if isinstance(self.backbone, os.PathLike):
            object.__setattr__(self, "backbone", os.fspath(self.backbone))
        require_types(self, but=["margin", *["backbone"] * hasattr(self.backbone, "forward")])
        require_choice("recipe", self.recipe, ["auto", *RECIPES])
        if self.margin is not None:
            margins = _margins(self.margin)
            object.__setattr__(self, "margin", margins if len(margins) > 1 else margins[0])
        if 0 in self.margins:
            raise ArgumentError(
                "--margin must be above 0. With no margin, one vector for every image has a loss "
                "of 0."
            )
        for name, (low, high, closed) in _BOUNDS.items():
            for value in self.margins if name == "margin" else [getattr(self, name)]:
                if value is not None and not (low < value < high or (closed and value == low)):
                    raise ArgumentError(
                        f"{option_name(name)} must be {'at least' if closed else 'above'} {low}"
                        f"{f' and below {high}' if high < 2**20 else ''}, but is {value!r}."
                    )
        if (self.patches or 0) > 1:
            raise ArgumentError(f"--patches is a share, so it is 1 at most, but is {self.patches}.")
        if self.views not in (None, 1, 2, 4):
            raise ArgumentError(f"--views must be 1, 2 or 4, but is {self.views}.")
        if self.minutes is not None and self.samples is not None:
            raise ArgumentError("Give the budget with --minutes or with --samples, not both.")
        if self.recipe != "auto":
            if self.freeze and not RECIPES[self.recipe].freeze:
                raise ArgumentError(f"{self.recipe} trains the backbone. Leave --freeze out.")
            object.__setattr__(self, "freeze", RECIPES[self.recipe].freeze)
        for name in ("mirror", "turns", "strokes", "levels", "augment"):
            if self.freeze and getattr(self, name):
                raise ArgumentError(f"--freeze embeds each image once, so --{name} cannot apply.")
        if self.freeze and (self.views or 1) > 1:
            raise ArgumentError("--freeze embeds each image once, so --views cannot apply.")
        if self.mirror and self.turns:
            raise ArgumentError(
                "With --turns a mirror image is a new identity, so --mirror cannot hold too."
            )
        if self.upright is False and (self.turns or self.freeze):
            other = "--turns" if self.turns else "--freeze"
            raise ArgumentError(f"--no-upright turns the images at random, so {other} cannot hold.")

    @property
    def margins(self) -> tuple[float, ...]:
        return () if self.margin is None else _margins(self.margin)

    @property
    def leaves_all_open(self) -> bool:
        """Whether it says nothing of what to train, or for how long."""
        given = {name for name in _SHARED if getattr(self, name)} - {"seed", "bfloat16", "size"}
        return given <= ({"preset"} if self.preset == "photos" else set())

    def allows(self, recipe: Recipe) -> bool:
        """Whether `auto` may try it: settings of one kind of network rule the other kind out."""
        if recipe.for_transformer:
            staged = self.last_stage is False or self.frozen_stem or self.frozen_statistics
            default = self.preset in (None, "photos") and self.last_stage is None
            return not staged and (default or bool(self.backbone))
        return not (self.blocks or self.copies) and self.last_stage in (None, recipe.last_stage)

    def filled(self, **values: Any) -> Self:
        """With these values for the settings that are still open."""
        names = [name for name in values if getattr(self, name, False) in (None, "auto")]
        return replace(self, **{name: values[name] for name in names})

    def applied_to(self, recipe: Recipe, **defaults: Any) -> Recipe:
        """The recipe with these defaults, and over both, the settings that were given."""
        given = {name: value for name in _SHARED if (value := getattr(self, name)) is not None}
        given |= {"margin": self.margins[0]} if self.margins else {}
        return replace(recipe, **defaults | given)

    def resolve(self, recipe: Recipe, situation: Situation) -> Recipe:
        """The recipe as it will run. Each default follows from those before it."""
        preset, images, varied = PRESETS[recipe.preset], situation.images, not recipe.freeze
        minutes = (recipe.pace or preset.pace) * math.sqrt(images)
        minutes = round(min(max(minutes, LEAST_MINUTES), MOST_MINUTES), 1)
        samples = min(max(recipe.epochs * images, LEAST_SAMPLES), MOST_SAMPLES)
        budget = {"samples": samples} if recipe.epochs else {"minutes": minutes}
        turning = not recipe.upright
        gigabytes = situation.gpu_bytes / 4e9 or 1
        recipe = self.applied_to(
            recipe,
            **{} if self.minutes or self.samples else budget,
            **{"mining": "all", "margin": 0.5} if recipe.loss == "contrastive" else {},
            mirror=varied and recipe.mirror and not (preset.drawn or self.turns),
            # Among fixed classes, a turned one may be another: b and d, or 6 and 9.
            turns=varied and preset.drawn and not (situation.closed_set or self.mirror or turning),
            bfloat16=varied and situation.bfloat16,
            chunk=max(int(gigabytes * MICRO_BATCH_PIXELS / situation.pixels / recipe.patches), 8),
        )
        usual = RECIPES[recipe.name].identities
        identities = min(self.identities or usual * situation.processes, situation.identities)
        recipe = self.applied_to(
            recipe,
            views=4 if recipe.turns else recipe.views if recipe.mirror else 1,
            images=recipe.images * max(usual // identities // 2, 1),
            # Muon works in bfloat16, so it pays only where that is fast.
            optimizer=recipe.optimizer if recipe.bfloat16 else "adamw",
            learning_rate=_learning_rate(recipe, situation),
            **_tuning(recipe, situation),
        )
        blocks = min(recipe.blocks, situation.depth)
        copies = min(recipe.copies, situation.room // images)
        patches = recipe.patches if blocks else 1
        return replace(recipe, identities=identities, blocks=blocks, copies=copies, patches=patches)

    def as_used(self, recipe: Recipe) -> Self:
        """With the resolved recipe's value for each setting, so that it repeats the run."""
        used = {name: getattr(recipe, name) for name in _SHARED}
        for name in ("backbone", "size", "size_multiple", "minutes", "samples", "blocks"):
            used[name] = used[name] or None
        used["margin"] = self.margin or recipe.margin
        return replace(self, recipe=recipe.name, **used)


_SHARED = vars(TrainConfig()).keys() & vars(Recipe("")).keys()


def _epochs(recipe: Recipe, situation: Situation) -> float:
    usual = ON_A_GPU if situation.gpu_bytes else IN_BFLOAT16 if recipe.bfloat16 else IN_FLOAT32
    pace = usual * situation.processes * (USUAL_WIDTH / situation.width) ** 2
    return (recipe.samples or recipe.minutes * pace) / situation.images


def _tuning(recipe: Recipe, situation: Situation) -> dict[str, int]:
    """Epochs that a transformer's last blocks cannot use go to more blocks, and more copies."""
    if not recipe.for_transformer:
        return {}
    epochs = _epochs(recipe, situation)
    copies = min(1 + math.ceil(epochs / EPOCHS_A_COPY), MOST_COPIES)
    cached = epochs > copies and not situation.gpu_bytes
    blocks = max(int(math.sqrt(epochs / EPOCHS_A_BLOCK)), FEWEST_BLOCKS)
    return {"blocks": blocks, "copies": copies * cached}


def _learning_rate(recipe: Recipe, situation: Situation) -> float:
    epochs = _epochs(recipe, situation)
    rate = recipe.learning_rate * min(math.sqrt(recipe.full_rate_epochs / epochs), 1)
    if not situation.closed_set:
        rate *= min(situation.identities / recipe.full_rate_identities, 1)
    return rate * CONTINUED if situation.continued else rate


def _margins(given: Any) -> tuple[float, ...]:
    listed = given.split(",") if isinstance(given, str) else given
    try:
        margins = tuple(
            dict.fromkeys(map(float, listed if isinstance(listed, Sequence) else [listed]))
        )
    except TypeError, ValueError:
        margins = ()
    if not margins or isinstance(given, bool):
        raise ArgumentError(f"--margin takes numbers, as in 0.2 or 0.1,0.2,0.5, but is {given!r}.")
    return margins


_KNOWN = [each.name for kind in (TrainConfig, Reading) for each in fields(kind)]


def with_overrides(
    config: TrainConfig | PathLike | None, reading: Reading | None, settings: dict[str, Any]
) -> tuple[TrainConfig, Reading]:
    """The settings that are given by name override those of `config`."""
    if not isinstance(config, TrainConfig | None):
        stored = _read(Path(config))
        try:
            config, own = with_overrides(None, None, stored)
        except ArgumentError as error:
            raise ArgumentError(f"In {os.fspath(config)}: {error}") from error  # type: ignore[arg-type]
        reading = reading or own
    if unknown := settings.keys() - _KNOWN:
        close = difflib.get_close_matches(min(unknown), _KNOWN, 1)
        way_out = f"Is it {close[0]!r}?" if close else f"Choose from: {', '.join(_KNOWN)}."
        raise ArgumentError(f"Unknown setting {min(unknown)!r}. {way_out}")
    if settings.get("minutes") or settings.get("samples"):  # a budget replaces either kind
        settings = {"minutes": None, "samples": None, **settings}

    def own_part(old: Any) -> Any:
        return replace(old, **{name: settings[name] for name in settings.keys() & vars(old)})

    return own_part(config or TrainConfig()), own_part(reading or Reading())


def _read(path: Path) -> dict[str, Any]:
    recover(path)
    if path.is_dir() or path.name == CONFIG:
        protocol = read_description(path if path.is_dir() else path.parent)[0].protocol
        if not protocol:
            raise TercetError(f"{path} was not trained by tercet, so it has no settings to repeat.")
        if objective := protocol.get("objective"):
            say(f"{path} was trained with the objective {objective}, which only Python can pass.")
        stored = protocol | protocol.get("reading", {})
        return {name: stored[name] for name in _KNOWN if name in stored and name != "device"}
    try:
        stored = tomllib.loads(read_text(str(path), "utf-8", "Save it in UTF-8."))
    except tomllib.TOMLDecodeError as error:
        raise TercetError(
            f'{path} is not TOML: {error}. Write a setting on each line, as in preset = "glyphs".'
        ) from error
    settings = {name.replace("-", "_"): value for name, value in stored.items()}
    if len(settings) < len(stored):
        raise TercetError(f"{path} gives a setting twice, once with - and once with _.")
    return settings
