"""One step of training."""

import itertools
from typing import Any

import torch
from torch import Tensor

from tercet.losses.modules import TripletLoss
from tercet.model.networks import Adapter, Network
from tercet.sampling import PKSampler
from tercet.training.augment import augment
from tercet.training.config import PRESETS
from tercet.training.crops import Crops
from tercet.training.optimizer import Optimizer
from tercet.training.whitening import whiten

WARM_UP = 0.05


class Stepper:
    def __init__(self, network: Network, crops: Crops, config: Any) -> None:
        """`config` is a plan's, in which no setting is None."""
        self.network, self.crops, self.config = network, crops, config
        self.preset = PRESETS[config.preset]
        self.device = network.mean.device
        self.labels = torch.from_numpy(crops.data.codes())
        sampler = PKSampler(self.labels, config.identities, config.images, config.seed)
        self.batches = itertools.chain.from_iterable(itertools.repeat(sampler))
        self.loss = TripletLoss(config.margin, config.mining, config.reduction)
        self.loss(torch.zeros(2, 2), [0, 1])  # the first call may compile, which is no training
        self.bfloat16 = _bfloat16_is_faster(self.device) and not config.freeze
        muon = self.bfloat16 and not isinstance(network.body, Adapter)
        self.optimizer = Optimizer(network, self.preset.weight_decay, muon)

    def step(self, done: float) -> tuple[Tensor, Tensor]:
        """Learn from the next batch, at the rate for this share of the budget."""
        schedule = min(0.02 + done / WARM_UP, (1 - done) / (1 - WARM_UP))
        images, labels = self._next_batch()
        with self._autocast():
            rows = self.network.train()(images)
        loss = self.loss(rows, labels)
        self.network.zero_grad()
        loss.backward()
        self.optimizer.step(self.config.learning_rate * schedule)
        return loss.detach(), rows.detach()

    @torch.no_grad()
    def head_start(self, samples: int) -> None:
        """If the network is pretrained, whiten its features from about this many images."""
        network, features, labels = self.network, [], list[Tensor]()
        if not isinstance(network.body, Adapter):
            return
        while sum(map(len, labels)) < samples:
            images, own = self._next_batch()
            with self._autocast():
                features.append(torch.cat(network.body.features(network.scale(images)), 1))
            labels.append(own)
        whiten(network.body, network.neck, torch.cat(features), torch.cat(labels))

    def _next_batch(self) -> tuple[Tensor, Tensor]:
        rows = next(self.batches)
        pixels = torch.from_numpy(self.crops.pixels[self.crops.places[rows]])
        images, labels = pixels.to(self.device).permute(0, 3, 1, 2).float(), self.labels[rows]
        if self.config.freeze:
            return images, labels
        return augment(images, labels, self.preset.augmentation, self.config), labels

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)


def _bfloat16_is_faster(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated, and several times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
