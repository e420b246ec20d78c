"""Fitting a pretrained backbone to the data without steps: its head, its depth, what learns."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tercet.data.batches import BATCH
from tercet.evaluation.measure import problem_of
from tercet.metrics.retrieval import retrieve
from tercet.model.backbones import adapted, has_stages
from tercet.model.embedded import Embedded
from tercet.model.networks import Network, as_images, precision
from tercet.processes import current_team
from tercet.training.augment import Changes
from tercet.training.config import TrainConfig
from tercet.training.crops import Crops
from tercet.training.parts import Parts, sample
from tercet.training.presets import PRESETS
from tercet.training.whitening import install, whitening

LEAST_WHITENED, MOST_WHITENED = 640, 2048
# The weights to try for the last stage beside the stripes. People and faces want little of it, and
# kinds of things much. With none, the stage is cut off, which halves a ResNet's time.
SHARES = (0.0, 0.3, 3.0)
# The larger share must gain so much mAP, and the stage must mend so much of the error without it.
CLEAR_LEAD, WORTH_ITS_TIME = 0.02, 0.05


@torch.no_grad()
def adapt(
    start: Network, parts: Parts, config: TrainConfig, plenty: bool
) -> tuple[Network, TrainConfig]:
    """The network with a whitened head, and with or without its last stage.

    Only `plenty` of data can make up for that stage, so only then is it in question.
    """
    device, staged = start.mean.device, has_stages(start.body)
    if staged and plenty and config.last_stage is False:  # it learns without a head
        return adapted(start, last_stage=False).on(device), config
    network = adapted(start).on(device)
    features, labels = _examples(network, parts, config)
    body: Any = network.body
    first, *_ = widths = body.widths
    spreads = [part.var(0).sum().add(1e-12).rsqrt() for part in features.split(widths, 1)]
    even = torch.cat([each.expand(width) for each, width in zip(spreads, widths, strict=True)])

    def head(share: float) -> Tensor:
        scale = torch.cat([share * even[:first], even[first:]])
        dimension = min(network.neck.num_features, int(scale.count_nonzero()))
        return whitening(features, scale, labels, dimension)

    if not staged:
        shares = [1.0]
    elif config.last_stage is False:
        shares = [0.0]
    else:
        shares = [share for share in SHARES if share or (plenty and not config.last_stage)]
    heads = {share: head(share) for share in shares}
    chosen = shares[0]
    if len(shares) > 1:
        scores = _validate(heads, network, features.mean(0), parts, config)
        *none, little, much = shares
        chosen = much if scores[much] > scores[little] + CLEAR_LEAD else little
        if none and 1 - scores[chosen] > (1 - WORTH_ITS_TIME) * (1 - scores[0]):
            chosen = 0
    chosen = current_team().gather(chosen)[0]
    if not chosen:
        network = adapted(start, last_stage=False).on(device)
    kept, body = slice(0 if chosen else first, None), network.body
    install(heads[chosen][:, kept], features[:, kept], body.projection, network.neck)
    return network, config if config.freeze else replace(config, last_stage=bool(chosen))


def remove_projection(network: Network) -> None:
    """The loss then acts on the stripes themselves.

    A projection that learns takes up what the backbone should, and fits the training identities.
    """
    body: Any = network.body
    body.projection = nn.Identity()
    network.neck = nn.BatchNorm1d(sum(body.widths), device=network.mean.device).eval()


def lacks_projection(network: Network) -> bool:
    return isinstance(getattr(network.body, "projection", None), nn.Identity)


@torch.no_grad()
def refit_projection(network: Network, parts: Parts, config: TrainConfig) -> None:
    """Give a network that has learned without its projection a new one, in closed form."""
    body: Any = network.body
    features, labels = _examples(network.eval(), parts, config)
    neck: Any = network.neck.cpu()
    scale = neck.weight * (neck.running_var + neck.eps).rsqrt()
    body.projection = nn.Linear(len(scale), body.dimension, bias=False)
    network.neck = nn.BatchNorm1d(body.dimension).eval()
    weight = whitening(features, scale, labels, body.dimension)
    install(weight, features, body.projection, network.neck)
    network.on(network.mean.device)


def freeze_idle_parts(network: Network, config: TrainConfig) -> None:
    """Stop the gradients of the stem if that is asked, and of weights that nothing uses."""
    body: Any = network.body
    images = network.scale(network.example())
    if hasattr(body, "backbone"):
        body.frozen_statistics = config.frozen_statistics is not False
        if config.frozen_stem and has_stages(body.backbone):
            maps = body.backbone.forward_intermediates(images, intermediates_only=True)
            for each in _feeding([m for m in maps if 4 * m.shape[2] >= images.shape[2]], network):
                each.requires_grad_(False)
    for each in set(body.parameters()) - _feeding([body(images)], network):
        each.requires_grad_(False)


def _feeding(outputs: Iterable[Tensor], network: nn.Module) -> set[Tensor]:
    total = sum((each.sum() for each in outputs), torch.zeros(()))
    if not total.requires_grad:
        return set()
    weights = [each for each in network.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(total, weights, allow_unused=True)
    return {each for each, found in zip(weights, gradients, strict=True) if found is not None}


def _validate(
    heads: dict[float, Tensor], network: Network, mean: Tensor, parts: Parts, config: TrainConfig
) -> dict[float, float]:
    still = replace(config, augment=0)
    found = [
        (each, _features(network, each, np.arange(len(each)), still) - mean)
        for each in parts.brief
        if each
    ]

    def score(weight: Tensor) -> float:
        queries, *gallery = (
            Embedded(each.data, (rows @ weight.T).numpy(), each.digests) for each, rows in found
        )
        return retrieve(problem_of(queries, next(iter(gallery), None))).map

    return {share: score(weight) for share, weight in heads.items()}


def _examples(network: Network, parts: Parts, config: TrainConfig) -> tuple[Tensor, Tensor]:
    """The features of some training images, varied as in training, and their identities."""
    some = sample(parts.training, MOST_WHITENED, 4)
    rows = np.resize(np.arange(len(some)), max(len(some), LEAST_WHITENED))
    return _features(network, some, rows, config), torch.as_tensor(some.data.codes()[rows])


def _features(network: Network, crops: Crops, rows: Any, config: TrainConfig) -> Tensor:
    body: Any = network.body
    device, team, found = network.mean.device, current_team(), []
    varied = not (config.freeze or config.augment == 0)
    limits = PRESETS[config.preset].augmentation
    changes = Changes.draw(
        len(rows), limits, bool(config.mirror), np.random.default_rng(config.seed)
    )
    own = np.arange(len(rows))[team.share(len(rows))]
    for first in range(0, len(own), BATCH):
        some = own[first : first + BATCH]
        images = as_images(crops.read(rows[some]), device)
        if varied:
            images = changes.take(some).apply(images)
        with precision(device, bool(config.bfloat16)):
            found.append(torch.cat(body.features(network.scale(images)), 1).float().cpu())
    return torch.cat([block for blocks in team.gather(found) for block in blocks])
