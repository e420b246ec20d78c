"""What a run starts from: which recipe, on which inputs, with which first weights."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tercet.data.dataset import Dataset
from tercet.errors import ArgumentError, TercetError
from tercet.model import backbones
from tercet.model.backbones import GLYPHS, HF_HUB, MODULE, TIMM
from tercet.model.embedder import Embedder
from tercet.model.folder import ModelConfig, Seen
from tercet.model.frozen import cache_features, stacked
from tercet.model.inputs import Inputs
from tercet.model.networks import (
    ImageNetwork,
    Network,
    TorchRunner,
    bfloat16_is_faster,
    require_exportable,
)
from tercet.model.preprocessing import Preprocessing
from tercet.model.restoring import restore
from tercet.model.shapes import fitted_network, input_shape, usual_shape
from tercet.model.token_cache import room_for_states, with_cache
from tercet.model.tokens import has_class_token
from tercet.outputs import recover
from tercet.processes import ProcessGroup
from tercet.progress import say
from tercet.training.config import USUAL_WIDTH, Situation, TrainConfig
from tercet.training.data import Splits, training_examples
from tercet.training.probes import Probe, choose, with_symmetries
from tercet.training.recipes import CANDIDATES, PRESETS, RECIPES, Recipe

# A pretrained backbone shrinks its input 32 times, so small images are enlarged to this side.
LEAST_SIZE = 64
# With fewer images, the held-out parts could not show whether training helped or did harm.
FEWEST_TO_LEARN = 100

# What --backbone names, if it is no timm backbone.
Source = Embedder | nn.Module | None


@dataclass(frozen=True)
class Start:
    """A network as it came, and its inputs. `base` is the model that it continues or is a head on.

    `settled` are the fields of the recipe that the images decided.
    """

    network: Network
    inputs: Inputs
    base: Embedder | None = None
    settled: dict[str, Any] = field(default_factory=dict)

    @property
    def seen(self) -> Seen:
        return self.base.seen if self.base else Seen()

    def as_model(self, learned: Network | None, bfloat16: bool) -> Embedder:
        network = learned or self.network
        if not isinstance(network, ImageNetwork):
            assert self.base
            return stacked(self.base, network)
        config = network.describe()
        source = self.base.config.source if self.base else config.source
        if learned and config.architecture.backbone.startswith(TIMM):
            source = f"fine-tuned from {config.source}"
        return Embedder("", replace(config, source=source), TorchRunner(network, bfloat16))


@dataclass(frozen=True)
class Plan:
    """`config` is the `recipe` as the model will record it, and `network` is ready to learn."""

    config: TrainConfig
    recipe: Recipe
    start: Start
    splits: Splits
    network: Network

    @property
    def group(self) -> ProcessGroup:
        return self.splits.training.group

    @cached_property
    def examples(self) -> Inputs:
        return training_examples(self.splits.training, self.recipe)

    def whitened(self, network: Network) -> Network:
        return Probe(network, self.examples, self.splits, self.recipe).whitened()

    def validate(self, network: Network) -> float:
        return self.splits.validate(network, self.recipe.bfloat16)

    def announce(self) -> None:
        self.splits.announce()
        recipe, crop, processes = self.recipe, self.start.inputs.preprocessing, self.group.size
        name = f"{'a head on ' * recipe.freeze}{self.config.backbone or 'the glyph network'}"
        cut = ", less its last stage," * (not recipe.last_stage)
        place = f"{self.network.device}" + f" in {processes} processes" * (processes > 1)
        budget = f"{recipe.samples:,} samples" if recipe.samples else f"{recipe.minutes:g} minutes"
        each = " with each margin" * (len(self.config.margins) > 1)
        say(f"Training {name} at {crop.width}×{crop.height}{cut} on {place} for {budget}{each}:")
        say(f"  recipe     {recipe.name}, at a rate of {recipe.learning_rate:.2g}")
        if recipe.blocks:
            cached = f" of {recipe.copies} cached versions" * bool(recipe.copies)
            say(
                f"  tuned      {recipe.blocks} blocks, on {recipe.patches:.0%} of the patches"
                + cached
            )
        alike = f", in groups of {recipe.look_alikes} look-alikes" * (recipe.look_alikes > 1)
        say(f"  batches    {recipe.identities} identities × {recipe.images} images{alike}")
        margins = ", ".join(f"{margin:g}" for margin in self.config.margins)
        mining = f", {recipe.mining} mining, margin {margins}" * (recipe.loss == self.config.loss)
        say(f"  loss       {recipe.loss}{mining}{', and a proxy loss' * bool(recipe.centres)}")
        symmetry = "mirror images as the same identity" if recipe.mirror else "no mirror images"
        symmetry = "turns and mirror images as new identities" if recipe.turns else symmetry
        symmetry += ", turned at random" * (not recipe.upright)
        combined = "averaged" if recipe.averaged else "joined"
        views = f", {recipe.views} views {combined} in the model" * (recipe.views > 1)
        say(f"  images     {'framed by their ink, ' * recipe.strokes}{symmetry}{views}")


def initialise(
    data: Dataset, config: TrainConfig, device: torch.device, group: ProcessGroup
) -> Plan:
    config, source = _open_backbone(config)
    data = replace(data, wants_thumbnails=not config.keep_near_duplicates)
    candidates = _candidates(config, source, len(data))
    if not (plans := list(_plans(data, candidates, source, config, device, group))):
        needed = "a vision transformer with a class token, such as DINOv2"
        if not candidates[0].for_transformer:
            needed = "another last stage. To cut that off takes --recipe reid or finetune, and a "
            needed += "timm backbone that shows its stages"
        raise ArgumentError(f"The recipe {candidates[0].name} needs {needed}.")
    plan = plans[choose([(each.network, each.splits, each.recipe) for each in plans])]
    if plan.start.inputs is not plans[0].start.inputs:
        decoded = plan.splits.changed(lambda part: Inputs.of(part.data, part.preprocessing, group))
        plan = replace(plan, splits=replace(decoded, held_out=decoded.held_out.cached()))
    recipe = with_symmetries(plan.network, plan.splits.training, plan.recipe, config)
    plan = replace(plan, config=config.as_used(recipe), recipe=recipe)
    network = plan.network
    if recipe.whiten_last:
        network = network.rebuilt(projection=None)
    elif network.architecture.pooling and not network.architecture.projection:
        network = plan.whitened(network)
    return replace(plan, network=network.rebuilt(views=1, averaged=False))


def _candidates(config: TrainConfig, source: Source, images: int) -> list[Recipe]:
    """The recipes that fit what was asked, with the user's settings."""
    if config.recipe != "auto":
        names = [config.recipe]
    elif config.freeze:
        names = ["head"]
    elif isinstance(source, nn.Module):
        names = ["plain"]
    elif (source and source.config.architecture.backbone == GLYPHS) or (
        config.preset == "glyphs" and not config.backbone
    ):
        names = ["glyphs"]
    elif images < FEWEST_TO_LEARN and config.leaves_all_open:
        names = ["untrained"]
    else:
        names = [name for name in CANDIDATES if config.allows(RECIPES[name])]
    return [config.applied_to(RECIPES[name]) for name in names or CANDIDATES[:1]]


def _plans(
    data: Dataset, candidates: list[Recipe], source: Source, config: TrainConfig,
    device: torch.device, group: ProcessGroup,
) -> Iterator[Plan]:  # fmt: skip
    """One for each recipe that the backbone allows. Only the first decodes all the images."""
    first: tuple[Inputs, Splits] | None = None

    def read(crop: Preprocessing) -> Inputs:
        return Inputs(first[0].data, crop, group) if first else Inputs.of(data, crop, group)

    for _, alike in groupby(candidates, attrgetter("backbone", "pooling", "size", "enlarge")):
        recipes = list(alike)
        if not (start := _start(data, recipes[0], source, config, read, device, group)):
            continue
        group.broadcast(start.network.on(device).state_dict().values())
        if first:
            splits = first[1].seen_through(start.inputs.preprocessing)
        else:
            splits = Splits.of(start.inputs, config, start.seen.training, not recipes[0].learns)
            first = start.inputs, splits
        for recipe in recipes:
            recipe = replace(config.resolve(recipe, _situation(start, splits)), **start.settled)
            network, built = start.network, start.network.architecture
            if recipe.for_transformer:
                network.body.tune(recipe.blocks, recipe.patches)
                splits = splits.changed(with_cache(network, recipe.bfloat16))
            elif recipe.pooling and not built.pooling:
                if not (recipe.last_stage or backbones.has_stages(network.body)):
                    continue
                network = network.rebuilt(pooling=recipe.pooling, last_stage=recipe.last_stage)
            elif recipe.last_stage != built.last_stage:
                continue
            yield Plan(config, recipe, start, splits, network)


def _situation(start: Start, splits: Splits) -> Situation:
    network, size = start.network, splits.sizes["train"]
    transformer = network.architecture.pooling == "tokens"
    return Situation(
        max(size["images"], 1),
        max(size["identities"], 2),
        pixels=math.prod(network.example.shape[2:]),
        closed_set=splits.split.closed_set,
        continued=bool(start.base) and isinstance(network, ImageNetwork),
        processes=start.inputs.group.size,
        depth=len(network.body.backbone.blocks) if transformer else 0,
        width=network.body.backbone.embed_dim if transformer else USUAL_WIDTH,
        room=room_for_states(network, start.inputs) if transformer else 0,
        gpu_bytes=torch.cuda.mem_get_info(network.device)[1]
        if network.device.type == "cuda"
        else 0,
        bfloat16=bfloat16_is_faster(network.device),
    )


def _open_backbone(config: TrainConfig) -> tuple[TrainConfig, Source]:
    given: Any = config.backbone
    if isinstance(given, nn.Module):
        if config.freeze:
            raise ArgumentError("To freeze a module, export it to ONNX and run: tercet import")
        return replace(config, backbone=MODULE + type(given).__name__), given
    given = given or ("faces" if config.freeze and config.preset == "faces" else "")
    if given.startswith(MODULE):
        raise TercetError(f"{given} is Python code. Pass it again: train(..., backbone=module).")
    if given and not given.startswith((TIMM, HF_HUB)):
        recover(given)
        if given in ("faces", "photos", "pixels") or "/" in given or Path(given).exists():
            model = Embedder.load(given)
            return _inherit(config.filled(backbone=given), model.config), model
    return config, None


def _inherit(config: TrainConfig, model: ModelConfig) -> TrainConfig:
    """A model keeps its input and its shape, and unless told otherwise its symmetries."""
    built, crop, protocol = model.architecture, model.preprocessing, model.protocol or {}
    config = config.filled(preset=protocol.get("preset", "faces" if crop.faces else "photos"))
    if config.size and abs(config.size - math.sqrt(crop.height * crop.width)) > 8:
        raise ArgumentError(f"{config.backbone} keeps its own size, {crop.width}×{crop.height}.")
    if config.freeze:
        return config
    fixed = {"strokes": crop.strokes, "levels": crop.levels, "last_stage": built.last_stage}
    for name, value in fixed.items():
        if getattr(config, name) not in (None, value):
            raise ArgumentError(f"{config.backbone} keeps its own {name.replace('_', ' ')}.")
    if config.mirror is None and config.turns is None:
        # Whether turns hold depends on the new data too, so only their absence is passed on.
        config = config.filled(mirror=protocol.get("mirror"), upright=protocol.get("upright"))
        config = config.filled(turns=False) if protocol.get("turns") is False else config
    return config.filled(views=built.views, **fixed)


def _start(
    data: Dataset, recipe: Recipe, source: Source, config: TrainConfig,
    read: Callable[[Preprocessing], Inputs], device: torch.device, group: ProcessGroup,
) -> Start | None:  # fmt: skip
    """None if the recipe is for another kind of backbone."""
    faces = PRESETS[recipe.preset].faces
    base, settled = source if isinstance(source, Embedder) else None, dict[str, Any](size=0)
    if base and recipe.freeze:
        return Start(*cache_features(base, data, faces, device, group))
    if base:
        if (network := restore(base.config, base.runner)) is None:
            raise TercetError(
                f"{recipe.backbone} has no weights that tercet can train further. Add --freeze to "
                "train a head on top of it."
            )
    else:
        tall, size, crop = _input_for(data, recipe, config, source is not None)
        settled = {"size": size, "strokes": crop.strokes, "levels": crop.levels}
        if isinstance(source, nn.Module):
            network = ImageNetwork(backbones.module_backbone(copy.deepcopy(source), crop), crop)
            TorchRunner(network).files()  # if it cannot be saved, now is the time to learn that
        elif recipe.backbone:
            network = fitted_network(recipe.backbone, tall, size, recipe.size_multiple, faces)
            require_exportable(network)
        else:
            inputs = read(crop)
            values = inputs.read(np.arange(0, len(inputs), max(len(inputs) // 1000, 1))) / 255
            backbone = backbones.glyph_backbone(crop, values.mean(), max(values.std(), 0.01))
            return Start(ImageNetwork(backbone, crop), inputs, None, settled)
    if recipe.freeze:
        base = Embedder(recipe.backbone, network.describe(), TorchRunner(network))
        return Start(*cache_features(base, data, faces, device, group), settled)
    bare = not network.architecture.pooling
    if recipe.for_transformer and bare and has_class_token(network.body, network.example):
        network = network.rebuilt(pooling=recipe.pooling)
    if recipe.for_transformer != (network.architecture.pooling == "tokens"):
        return None
    return Start(network, read(network.preprocessing), base, settled)


def _input_for(
    data: Dataset, recipe: Recipe, config: TrainConfig, module: bool
) -> tuple[float, int, Preprocessing]:
    """The images' ratio of height to width, the size for them, and a new network's input."""
    preset = PRESETS[recipe.preset]
    grey = preset.drawn and (module or not recipe.backbone)
    if (config.strokes or config.levels) and not grey:
        raise ArgumentError(
            f"--{'strokes' if config.strokes else 'levels'} needs grey images: --preset glyphs, "
            "and no timm backbone."
        )
    tall, side = (
        (1, preset.size) if preset.faces else usual_shape(data, LEAST_SIZE, recipe.for_transformer)
    )
    enlarged = min(max(int(side * recipe.enlarge), LEAST_SIZE), recipe.size)
    size = config.size or (recipe.size and (preset.size or enlarged))
    strokes = grey and config.strokes is not False
    levels = strokes if config.levels is None else config.levels
    shape = input_shape(tall, size, recipe.size_multiple)
    return tall, size, Preprocessing(*shape, grey, preset.faces, strokes=strokes, levels=levels)
