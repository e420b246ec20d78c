"""What a run will do, worked out from the data and said before it begins."""

import copy
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from tercet.data.splits import PART_NAMES
from tercet.model.networks import Network
from tercet.outputs import plain
from tercet.processes import current_team
from tercet.progress import say
from tercet.training.adapting import adapt, freeze_idle_parts, remove_projection
from tercet.training.config import TrainConfig
from tercet.training.parts import Parts
from tercet.training.presets import Facts, recipe_for, settle_images, settle_learning
from tercet.training.starts import Start

_SPLITS = {
    "identity": "Split by identity",
    "group": "Split by group or image",
    "user": "Your split",
}


@dataclass(frozen=True)
class Plan:
    """Every setting of `config` that matters has a value, and `network` is ready to learn."""

    start: Start
    parts: Parts
    config: TrainConfig
    network: Network

    @classmethod
    def of(cls, start: Start, device: torch.device) -> Self:
        parts, first = Parts.of(start.inputs, start.config, start.seen.training), start.network
        facts = Facts(
            network=first.name.partition(":")[0],
            continued=start.continued,
            pixels=first.crop.height * first.crop.width,
            closed_set=parts.split.closed_set,
            device=device,
            **parts.sizes["train"],
        )
        config = settle_images(start.config, facts)
        first.on(device)
        if facts.network in ("timm", "head") and not hasattr(first.body, "projection"):
            network, config = adapt(first, parts, config, facts.plenty)
        else:
            network = copy.deepcopy(first)
        network.views, network.averaged = 1, False
        config = settle_learning(config, facts)
        if recipe_for(config, facts) == "bold":
            remove_projection(network)
        freeze_idle_parts(network, config)
        return cls(start, parts, config, network)

    def validate(self, network: Network) -> float:
        return self.parts.validate(network, self.config.bfloat16)

    def settings(self) -> dict[str, Any]:
        """As a model records them. One that is shared should name no path."""
        backbone = self.config.backbone
        if backbone and Path(backbone).exists():
            backbone = Path(backbone).resolve().name
        return {**plain(self.config), "backbone": backbone}

    def identity(self) -> dict[str, Any]:
        """What must be the same for a checkpoint to belong to this run."""
        data = hashlib.sha256()
        for part in (self.parts.training, self.parts.held_out):
            for column in (part.digests, part.data.codes()):
                data.update(np.ascontiguousarray(column).data)
        settings = self.settings()
        for name in ("device", "bfloat16", "chunk"):  # it may go on on other hardware
            del settings[name]
        return {**settings, "data": data.hexdigest()}

    def announce(self) -> None:
        config, parts, team = self.config, self.parts, current_team()
        if parts.duplicates:
            say(
                f"Pictures with copies: {len(parts.duplicates):,}, such as "
                f"{' and '.join(parts.duplicates[0][:2])}. "
                "Each is used once, or not at all if its copies have different labels."
            )
        closed = ", with the same identities in each part (closed-set)" * parts.split.closed_set
        say(f"{_SPLITS[parts.split.by]}{closed}:")
        for name in PART_NAMES:
            identities, images = parts.sizes[name].values()
            share = images / len(parts.split.parts)
            say(f"  {name:<10} {share:4.0%}  {images:,} images of {identities:,} identities")

        budget = f"{config.samples:,} samples" if config.samples else f"{config.minutes:g} minutes"
        cut = ", less its last stage," if config.last_stage is False else ""
        place = f"{self.network.mean.device}" + f" in {team.size} processes" * (team.size > 1)
        each = " with each margin" * (len(config.margins) > 1)
        say(f"Training {self.start.title}{cut} on {place} for {budget}{each}:")
        alike = f", in groups of {config.look_alikes} look-alikes" * (config.look_alikes != 1)
        say(f"  batches    {config.identities} identities × {config.images} images{alike}")
        margins = ", ".join(f"{margin:g}" for margin in config.margins)
        centres = ", and a softmax over the identities' centres" * bool(config.centres)
        say(f"  loss       {config.loss}, {config.mining} mining, margin {margins}{centres}")
        symmetry = "no turns or mirror images"
        if config.turns:
            symmetry = "turns and mirror images as new identities"
        elif config.mirror:
            symmetry = "mirror images as the same identity"
        combined = "averaged" if config.averaged else "joined"
        views = f", {config.views} views {combined} in the model" * (config.views != 1)
        say(f"  images     {'framed by their ink, ' * bool(config.strokes)}{symmetry}{views}")
