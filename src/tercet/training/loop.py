"""Spending the budget, watching for trouble, and keeping the best weights."""

import copy
import itertools
import time
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from tercet.evaluation.measure import problem_of
from tercet.metrics.retrieval import Retrieval, differences, retrieve
from tercet.model.networks import Network
from tercet.progress import progress_bar, say
from tercet.training.plan import Plan
from tercet.training.starts import as_model
from tercet.training.step import Stepper

CHECKS = 4
LEAST_WHITENED, MOST_WHITENED = 512, 2048
# Reading a number from a GPU waits for it, so a batch is looked at only this often.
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


def fit(network: Network, plan: Plan) -> Run:
    """Train until the budget is spent, and leave the network with its best weights."""
    config, model = plan.config, as_model(network)
    stepper, watch = Stepper(network, plan.training, config), _Watch(config.margin)
    brief = plan.for_checks()

    def checkpoint() -> _Checkpoint:
        scores = retrieve(problem_of(*brief.embed(brief.validation, model)))
        return _Checkpoint(samples, scores, copy.deepcopy(network.state_dict()))

    def share_spent() -> float:
        if config.minutes:
            return (time.perf_counter() - start) / (60 * config.minutes)
        return samples / (config.samples or 1)

    samples, checks, done = 0, 1, 0.0
    ending: Ending | None = None
    best = latest = checkpoint()
    start = time.perf_counter()
    with progress_bar("Training") as update:
        try:
            stepper.head_start(min(max(len(plan.training.data), LEAST_WHITENED), MOST_WHITENED))
            for step in itertools.count():
                loss, rows = stepper.step(done)
                samples += len(rows)
                done = share_spent()
                due = done * CHECKS >= checks
                if due or step % LOOK_EVERY == 0:
                    update(done, f"loss {loss:.3f}")
                    if ending := watch.diagnose(network, loss, rows):
                        break
                if due:
                    checks, latest = int(done * CHECKS) + 1, checkpoint()
                    best = max(best, latest, key=lambda each: each.scores.map)
                    say(
                        f"{min(done, 1):5.0%}  {samples:,} samples, validation mAP "
                        f"{latest.scores.map:.1%}"
                    )
                if done >= 1:
                    break
        except KeyboardInterrupt:
            say("Interrupted. Finishing with the weights so far; press Ctrl-C again to drop them.")
            ending, latest = "interrupted", checkpoint()
    seconds = time.perf_counter() - start

    # A few validation identities are noisy, so earlier weights win only by a clear lead. A frozen
    # model was trained for this very job, so there it is the head that must prove itself.
    lead = differences(latest.scores, best.scores)["map"]
    doubtful = config.freeze or ending in ("collapsed", "diverged")
    kept = best if doubtful or (lead.value > 0 and lead.exceeds_noise) else latest
    network.load_state_dict(kept.weights)
    return Run(samples, seconds, ending or "finished", kept.samples)


@dataclass
class _Watch:
    margin: float
    shrunk: int = 0

    def diagnose(self, network: Network, loss: Tensor, rows: Tensor) -> Ending | None:
        if not all(each.isfinite().all() for each in (loss, *network.neck.buffers())):
            return "diverged"
        # Rows whose mean distance is far below the margin cannot satisfy any triplet.
        mean_distance = 2 * rows.var(dim=0).sum()
        self.shrunk = self.shrunk + 1 if mean_distance < self.margin / 10 else 0
        return "collapsed" if self.shrunk >= 3 else None
