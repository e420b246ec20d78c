"""Spending the budget, watching for trouble, and keeping the best weights."""

import copy
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import Tensor

from tercet.errors import BrokenModelError
from tercet.progress import progress_bar, say
from tercet.training.checkpoint import RunFiles
from tercet.training.initialisation import Plan
from tercet.training.monitor import Ending, Step, Symptoms
from tercet.training.objectives import Loss
from tercet.training.trainer import Trainer

CHECKS = 4
# A checkpoint is written so often, and at each check, but one of many weights not within seconds.
SAVE_SECONDS, MANY_WEIGHTS, FEW_SECONDS = 60, 2_000_000, 10
# Reading a number from a GPU waits for it, so there the steps are looked at in groups.
LOOK_EVERY = 16

Callback = Callable[[Step], object]


@dataclass
class Trial:
    """One margin's run, with its highest `validation_map`.

    `kept` is how many samples its best weights had seen: the last within the noise of that score.
    """

    margin: float
    steps: int = 0
    samples: int = 0
    seconds: float = 0
    checks: int = 0
    validation_map: float | None = None
    kept: int = 0
    ending: Ending | None = None


@dataclass
class Loop:
    """All the trials, and the best `weights` among them on validation.

    `run` is what must be the same for a checkpoint to belong to it.
    """

    plan: Plan
    loss: Loss | None
    files: RunFiles
    run: dict[str, Any]
    callback: Callback | None = None
    trials: list[Trial] = field(default_factory=list)
    weights: dict[str, Tensor] | None = None
    symptoms: Symptoms = field(default_factory=Symptoms)
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def best(self) -> Trial:
        """On a tie, the later one."""
        return max(reversed(self.trials), key=lambda trial: trial.validation_map or -1)

    def skip(self) -> None:
        self.plan.group.on_rank_zero(self.files.start_log)
        self.trials = [Trial(self.plan.recipe.margin, ending="untrained")]

    def fit(self) -> None:
        """Train a copy of the network with each margin."""
        plan, margins = self.plan, self.plan.config.margins
        if saved := self.files.saved:
            self.trials = [Trial(**each) for each in saved["trials"]]
            self.weights, self.symptoms = saved["weights"], Symptoms(**saved["watch"])
            say(f"Resuming after {sum(each.samples for each in self.trials):,} samples.")
        plan.group.on_rank_zero(self.files.start_log)
        with _first_ctrl_c_sets(self.stop):
            for number, margin in enumerate(margins):
                if number == len(self.trials):
                    self.trials.append(Trial(margin))
                    self.symptoms = Symptoms()
                if (trial := self.trials[number]).ending:
                    continue
                if len(margins) > 1:
                    say(f"With margin {margin:g}:")
                network, recipe = copy.deepcopy(plan.network), replace(plan.recipe, margin=margin)
                trainer = Trainer(network, plan.examples, recipe, self.loss)
                if saved and trial.steps:
                    trainer.load_state_dict(saved["trainer"])
                self._spend(trial, trainer)
                if trial.ending == "interrupted":
                    break

    def _spend(self, trial: Trial, trainer: Trainer) -> None:
        start, saved_at = time.perf_counter() - trial.seconds, trial.seconds
        look_every = 1 if trainer.network.device.type == "cpu" else LOOK_EVERY
        large = sum(each.numel() for each in trainer.network.parameters()) > MANY_WEIGHTS
        unread: list[tuple[tuple[Any, ...], Tensor]] = []
        with progress_bar("Training") as update:
            while not trial.ending:
                rate = trainer.learning_rate(progress := self._progress(trial))
                size, metrics = trainer.step(trial.steps, progress)
                # All must act alike, so the latest clock counts, and anyone's Ctrl-C.
                seconds = time.perf_counter() - start
                trial.seconds, stop = trainer.group.maximum(seconds, self.stop.is_set())
                trial.steps, trial.samples = trial.steps + 1, trial.samples + size
                counters = trial.margin, trial.steps, trial.samples, trial.seconds, rate
                unread.append((counters, metrics))

                check = int(self._progress(trial) * CHECKS) > trial.checks
                save = check or stop or trial.seconds > saved_at + SAVE_SECONDS
                if len(unread) < look_every and not save:
                    continue
                steps, unread = [Step.of(*each) for each in unread], []
                self._review(trial, trainer, steps, check)
                update(self._progress(trial), str(steps[-1]))
                recent = large and trial.seconds < saved_at + FEW_SECONDS
                if stop or ((save or trial.ending) and not recent):
                    saved_at = trial.seconds
                    self._save(trainer)
                if stop and not trial.ending:  # after saving, so that resuming knows nothing of it
                    say("Interrupted. Finishing with the weights so far. To go on, add --resume.")
                    trial.ending = "interrupted"
                    self._check(trial, trainer)

    def _progress(self, trial: Trial) -> float:
        """The share of the budget that is spent."""
        minutes, samples = self.plan.recipe.minutes, self.plan.recipe.samples
        return trial.seconds / (60 * minutes) if minutes else trial.samples / samples

    def _review(self, trial: Trial, trainer: Trainer, steps: list[Step], check: bool) -> None:
        """See whether the trial must end, validate if that is due, and report the steps."""
        progress, recipe = self._progress(trial), trainer.recipe
        for step in steps:
            trial.ending = trial.ending or self.symptoms.diagnose(step, recipe, progress >= 1)
        if trial.ending == "exhausted" or (check and not trial.ending):
            trial.checks, score = int(progress * CHECKS), self._check(trial, trainer)
            steps[-1] = replace(steps[-1], validation_map=score)
            found = "" if score is None else f"validation mAP {score:.1%}, "
            say(f"{min(progress, 1):5.0%}  {trial.samples:,} samples, {found}{steps[-1]}")
        trial.ending = trial.ending or ("finished" if progress >= 1 else None)
        for step in steps if trainer.group.rank == 0 else ():
            self.files.write(step)
            try:
                if self.callback:
                    self.callback(step)
            except KeyboardInterrupt:
                self.stop.set()

    def _check(self, trial: Trial, trainer: Trainer) -> float | None:
        trainer.synchronise_batch_norm()
        try:
            score = self.plan.validate(trainer.network)
        except BrokenModelError:
            trial.ending = "diverged"
            return None
        trial.validation_map = max(score, trial.validation_map or 0)
        # Later weights have learned more, so an earlier lead must be more than the error's noise.
        noise = self.plan.splits.sizes["validation"]["identities"] ** -0.5
        if 1 - score <= (1 - trial.validation_map) * (1 + noise):
            trial.kept = trial.samples
            if trial is self.best:
                self.weights = copy.deepcopy(trainer.network.state_dict())
        return score

    def _save(self, trainer: Trainer) -> None:
        trainer.synchronise_batch_norm()
        state = {
            "trials": list(map(asdict, self.trials)),
            "weights": self.weights,
            "watch": asdict(self.symptoms),
            "trainer": trainer.state_dict(),
        }
        trainer.group.on_rank_zero(lambda: self.files.save(self.run, state))


@contextmanager
def _first_ctrl_c_sets(stop: threading.Event) -> Iterator[None]:
    """So that a step is never left half done. A second Ctrl-C interrupts as usual."""
    usual = signal.default_int_handler
    on_main = threading.current_thread() is threading.main_thread()
    if not (on_main and signal.getsignal(signal.SIGINT) is usual):
        yield
        return

    def ask(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, ask)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
