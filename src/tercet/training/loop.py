"""The training loop."""

import copy
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from tercet.labels import encode
from tercet.losses.modules import TripletLoss
from tercet.metrics.retrieval import Retrieval, differences
from tercet.model.networks import Adapter, Network
from tercet.progress import progress_bar, say
from tercet.sampling import PKSampler
from tercet.training.augment import augment
from tercet.training.config import Preset, TrainConfig
from tercet.training.crops import Crops
from tercet.training.whitening import whiten

CHECKS = 4
WARM_UP = 0.05
# Reading a number from a GPU waits for it, so the batch is looked at only this often.
LOOK_EVERY = 16

Ending = Literal["finished", "interrupted", "collapsed", "diverged"]


@dataclass(frozen=True)
class Run:
    """`kept` is the number of samples that the weights which were kept had seen."""

    samples: int
    seconds: float
    ending: Ending
    kept: int


@dataclass(frozen=True)
class _Checkpoint:
    samples: int
    scores: Retrieval
    weights: dict[str, Tensor]


def fit(
    network: Network,
    crops: Crops,
    config: TrainConfig,
    preset: Preset,
    validate: Callable[[], Retrieval],
) -> Run:
    """Train until the budget is spent, and leave the network with its best weights."""
    trainer = _Trainer(network, crops, config, preset)

    def checkpoint() -> _Checkpoint:
        return _Checkpoint(samples, validate(), copy.deepcopy(network.state_dict()))

    samples, checks, done, ending = 0, 1, 0.0, None
    best = latest = checkpoint()
    start = time.perf_counter()
    with progress_bar("Training") as update:
        try:
            for step, rows in enumerate(trainer.batches):
                loss, vectors = trainer.step(rows, done)
                samples += len(rows)
                spent = time.perf_counter() - start
                done = (
                    samples / config.samples
                    if config.samples
                    else spent / (60 * (config.minutes or 0))
                )
                due = done * CHECKS >= checks
                if step % LOOK_EVERY == 0 or due:
                    update(done, f"loss {loss:.3f}")
                    if ending := trainer.diagnose(loss, vectors):
                        break
                if due:
                    checks, latest = int(done * CHECKS) + 1, checkpoint()
                    best = max(best, latest, key=lambda each: each.scores.map)
                    say(
                        f"{min(done, 1):5.0%}  {samples:,} samples, validation mAP {latest.scores.map:.1%}"
                    )
                if done >= 1:
                    break
        except KeyboardInterrupt:
            say("Interrupted. Finishing with the weights so far; press Ctrl-C again to drop them.")
            ending, latest = "interrupted", checkpoint()
    seconds = time.perf_counter() - start

    # A few validation identities are noisy, so earlier weights win only by a clear lead.
    lead = differences(latest.scores, best.scores)["map"]
    broken = ending in ("collapsed", "diverged")
    kept = best if broken or (lead.value > 0 and lead.exceeds_noise) else latest
    network.load_state_dict(kept.weights)
    return Run(samples, seconds, ending or "finished", kept.samples)


class _Trainer:
    def __init__(self, network: Network, crops: Crops, config: TrainConfig, preset: Preset) -> None:
        filled: Any = config  # by now no setting is None
        self.network, self.crops, self.config, self.preset = network, crops, filled, preset
        self.device = network.mean.device
        self.labels = torch.from_numpy(encode(list(crops.data.labels))[1][0])
        sampler = PKSampler(self.labels, filled.identities, filled.images, config.seed)
        self.batches = itertools.chain.from_iterable(itertools.repeat(sampler))
        self.loss = TripletLoss(config.margin, filled.mining, config.reduction)
        self.loss(torch.zeros(2, 2), [0, 1])  # the first call may compile, which is no training
        self.optimizer = torch.optim.AdamW(
            network.parameters(), weight_decay=preset.weight_decay, fused=True
        )
        self.bfloat16 = _bfloat16_is_faster(self.device)
        self.shrunk = 0

    def step(self, rows: list[int], done: float) -> tuple[Tensor, Tensor]:
        schedule = min(0.02 + done / WARM_UP, (1 - done) / (1 - WARM_UP))
        self.optimizer.param_groups[0]["lr"] = self.config.learning_rate * schedule
        images, labels = self._batch(rows)
        with self._autocast():
            vectors = self.network.train()(images)
        loss = self.loss(vectors, labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach(), vectors.detach()

    @torch.no_grad()
    def head_start(self, samples: int) -> int:
        """Whiten a pretrained backbone's features from about this many images, and say how many."""
        network, features, labels = self.network.train(), [], []
        if not isinstance(network.body, Adapter):
            return 0
        while sum(map(len, labels)) < samples:
            images, own = self._batch(next(self.batches))
            with self._autocast():
                features.append(torch.cat(network.body.features(network.scale(images)), 1))
            labels.append(own)
        whiten(network.body, network.neck, torch.cat(features), torch.cat(labels))
        return sum(map(len, labels))

    def _batch(self, rows: list[int]) -> tuple[Tensor, Tensor]:
        pixels = torch.from_numpy(self.crops.pixels[self.crops.places[rows]])
        images, labels = pixels.to(self.device).permute(0, 3, 1, 2).float(), self.labels[rows]
        return augment(images, labels, self.preset.augmentation, self.config), labels

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def diagnose(self, loss: Tensor, vectors: Tensor) -> Ending | None:
        if not (
            loss.isfinite() and all(each.isfinite().all() for each in self.network.neck.buffers())
        ):
            return "diverged"
        # Rows whose mean distance is far below the margin cannot satisfy any triplet.
        spread = 2 * vectors.var(dim=0).sum()
        self.shrunk = self.shrunk + 1 if spread < self.config.margin / 10 else 0
        return "collapsed" if self.shrunk >= 3 else None


def _bfloat16_is_faster(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated, and several times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
