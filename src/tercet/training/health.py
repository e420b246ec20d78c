"""Each step's figures, and what they say when training goes wrong."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor

from tercet.losses.batch import TripletStats

Ending = Literal["finished", "interrupted", "collapsed", "diverged", "exhausted"]

# A symptom must last so many steps. For a collapse, that is at most this share of the run.
COLLAPSED_STEPS, COLLAPSED_SHARE, EXHAUSTED_STEPS = 32, 0.25, 50


@dataclass(frozen=True)
class Step:
    """One step's figures. `samples` and `seconds` count from the start of this `margin`'s run.

    `easy`, `semihard` and `hard` are shares of all the batch's triplets, and `active` counts those
    that were mined and had a loss. `effective_rank` is the number of directions that the rows use:
    the participation ratio of their covariance. Only a step with a check has a `validation_map`.
    """

    margin: float
    step: int
    samples: int
    seconds: float
    learning_rate: float
    loss: float
    active: int
    easy: float
    semihard: float
    hard: float
    positive_distance: float
    negative_distance: float
    effective_rank: float
    validation_map: float | None = None

    @classmethod
    def of(cls, progress: tuple[Any, ...], signs: Tensor) -> Self:
        loss, active, *rest = signs.tolist()
        return cls(*progress, *(loss, int(active), *rest))

    def __str__(self) -> str:
        return (
            f"loss {self.loss:.3f}, easy {self.easy:.1%} semi-hard {self.semihard:.1%} hard "
            f"{self.hard:.1%}, d(a,p) {self.positive_distance:.2f} d(a,n) "
            f"{self.negative_distance:.2f}, rank {self.effective_rank:.0f}"
        )


@torch.no_grad()
def vital_signs(loss: Tensor, stats: TripletStats, rows: Tensor, neck: Any) -> Tensor:
    """`Step`'s fields from `loss` on, as one tensor, so that reading them waits for a GPU once."""
    counts = torch.stack([stats.easy, stats.semihard, stats.hard])
    centred = rows - rows.mean(0)
    spread = centred @ centred.T if len(rows) < rows.shape[1] else centred.T @ centred
    rank = spread.trace().square() / spread.square().sum().clamp(min=1e-30)
    # The neck hides an overflow from the loss, but not from its own statistics.
    figures = [loss + 0 * neck.running_var.sum(), stats.active, *counts / counts.sum().clamp(min=1)]
    figures += [stats.positive_distance, stats.negative_distance, rank]
    return torch.stack([each.float() for each in figures])


@dataclass
class Watch:
    """For how many steps each symptom has lasted."""

    shrunk: int = 0
    idle: int = 0

    def diagnose(self, step: Step, config: Any, last: bool) -> Ending | None:
        if not math.isfinite(step.loss):
            return "diverged"
        # Rows that are far closer than the margin, or that lie at two points, separate nothing.
        two_points = step.effective_rank < 1.2 and config.identities >= 8 and step.easy < 0.5
        collapsed = step.negative_distance < step.margin / 10 or two_points
        self.shrunk = self.shrunk + 1 if collapsed else 0
        self.idle = self.idle + 1 if config.loss == "triplet" and not step.active else 0
        if self.shrunk >= COLLAPSED_STEPS or (last and self.shrunk >= COLLAPSED_SHARE * step.step):
            return "collapsed"
        if config.centres and not last:  # their loss still has something to teach
            return None
        return "exhausted" if self.idle >= EXHAUSTED_STEPS else None
