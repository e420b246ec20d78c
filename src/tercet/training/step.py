"""One step of training, on one process or on many."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from tercet.losses.distributed import Gather
from tercet.model.networks import Network, as_images, precision
from tercet.processes import current_team
from tercet.training.batches import Batch, Batches
from tercet.training.crops import Crops
from tercet.training.health import vital_signs
from tercet.training.objective import pair_loss
from tercet.training.optimizer import Optimizer
from tercet.training.replay import backpropagate

WARM_UP = 0.05


class Stepper:
    def __init__(self, network: Network, crops: Crops, config: Any) -> None:
        """No setting of `config` is open, and it has one margin."""
        self.network, self.config, self.team = network, config, current_team()
        self.device = network.mean.device
        self.batches = Batches(crops, config, network.neck.num_features, self.device)
        self.optimizer = Optimizer(network, config.weight_decay, config.optimizer == "muon")
        self.body, self.neck = (self._shared(part) for part in (network.body, network.neck))
        # The first call may compile, which is no training.
        rows = torch.eye(2, device=self.device, requires_grad=True)
        pair_loss(rows, torch.arange(2, device=self.device), slice(0, 2), config)

    def rate(self, done: float) -> float:
        """It rises over the first part of the budget, and falls to 0 at its end."""
        return float(
            self.config.learning_rate * min(0.02 + done / WARM_UP, (1 - done) / (1 - WARM_UP))
        )

    def step(self, number: int, done: float) -> tuple[int, Tensor]:
        """Learn from the next batch. Returns its size and its vital signs."""
        batch = self.batches.take(number, done)
        signs = self.find_gradient(batch, number)
        self.optimizer.step(self.rate(done))
        return len(batch.classes), signs

    def find_gradient(self, batch: Batch, number: int) -> Tensor:
        config, count, signs = self.config, len(batch.classes), []
        # Every process makes the same number of passes, or they would wait for each other.
        chunks = min(-(-count // (self.team.size * config.chunk)), count // self.team.size)
        places = np.array_split(np.arange(len(batch.pixels)), chunks)

        def forward(chunk: int) -> Tensor:
            self._seed(number, self.team.rank, chunk)  # for dropout
            images = as_images(batch.pixels[places[chunk]], self.device)
            if config.augment or config.mirror or config.turns:
                images = batch.changes.take(places[chunk]).apply(images)
            with precision(self.device, config.bfloat16):
                return self.body(self.network.scale(images)).float()  # type: ignore[no-any-return]

        def loss_of(features: Tensor) -> Tensor:
            if self.team.size > 1:  # so that the neck's statistics are the whole batch's
                features = Gather.apply(features, batch.own.start, count)
            rows = nn.functional.normalize(self.neck(features))
            labels = torch.as_tensor(batch.classes, device=self.device)
            loss, stats = pair_loss(rows, labels, batch.own, config)
            signs.append(vital_signs(loss, stats, rows, self.network.neck))
            centres = self.batches.centres
            if config.centres or config.look_alikes > 1:
                centres.update(rows, batch.classes)
            if config.centres:
                weight = config.centres * self.team.size / count
                own = rows[batch.own], batch.classes[batch.own]
                loss = loss + weight * centres.loss(*own, config.margin)
            return loss

        self.network.train().zero_grad()
        backpropagate(self.body, forward, chunks, loss_of)
        return signs[0]

    def agree(self) -> None:
        """Average the batch norms' statistics, which each process has from its own images."""
        for name, buffer in self.network.body.named_buffers():
            if self.team.size > 1 and "running_" in name:
                distributed.all_reduce(buffer)
                buffer /= self.team.size

    def state(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state(),
            "batches": self.batches.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.restore(state["optimizer"])
        self.batches.restore(state["batches"])

    def _shared(self, part: nn.Module) -> nn.Module:
        if self.team.size == 1:
            return part
        # Later PyTorch renames broadcast_buffers, but 2.11 knows only this name.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return DistributedDataParallel(
                part, broadcast_buffers=False, gradient_as_bucket_view=True
            )

    def _seed(self, *place: int) -> None:
        seed = hash((self.config.seed, *place)) % 2**63
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)
