"""The one training loop."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from time import perf_counter
from typing import Any, Literal

from trainkit.data.base import Examples
from trainkit.engine.cadence import Cadence
from trainkit.engine.checkpoints import Checkpoints, State
from trainkit.engine.evaluation import Evaluation, Evaluator
from trainkit.engine.gradients import Gradients, Outcome, Votes
from trainkit.engine.learner import Learner
from trainkit.engine.progress import Progress, add, means
from trainkit.engine.seeds import derive, reseed
from trainkit.engine.storage import Weights
from trainkit.errors import RunError
from trainkit.report.base import Reporter
from trainkit.runs.result import Ranking
from trainkit.settings import Config
from trainkit.task import Record, implements

log = logging.getLogger(__name__)

type Prune = Callable[[int, float | None], bool]
"""Given a step and its validation score (None if not finite), whether a search should give this run up."""

SKIP_WINDOW = 1000  # steps within which `trainer.max_skips` counts
SCALE_GROWTH = 2000  # steps between doublings of the fp16 loss scale


class Loop:
    def __init__(
        self,
        config: Config,
        gradients: Gradients,
        learner: Learner,
        evaluator: Evaluator,
        valid: Examples | None,
        ranking: Ranking,
        cadence: Cadence,
        checkpoints: Checkpoints,
    ) -> None:
        self.config, self.gradients, self.learner, self.evaluator = config, gradients, learner, evaluator
        self.valid, self.ranking, self.cadence, self.checkpoints = valid, ranking, cadence, checkpoints
        self.task, self.trainer, self.world = learner.task, learner.trainer, learner.world
        self.meter = gradients.meter
        self.progress = Progress(validation_due=self.trainer.validate_first)
        self.reporter = Reporter()
        self._saved: object = None

    def run(self, prune: Prune | None = None) -> Literal["finished", "interrupted", "pruned"]:
        progress, cadence, stop = self.progress, self.cadence, self.evaluator.stop
        saving, stopping = False, self.world.any(stop())
        # A resumed run enters where checkpoints are taken: between one update and the next.
        while True:
            at_end, pruned = progress.step >= cadence.total, False
            due = (progress.validation_due or at_end) and progress.step not in progress.validations
            if self.valid and due:
                if not stopping and self.validate(self.valid):
                    saving |= progress.step in self.best()
                    pruned = self.ask(prune)
                stopping = self.world.any(stop())
            done = at_end or self.out_of_patience()
            if saving or stopping or done or pruned:
                self.save()
            if stopping or done or pruned:
                return "interrupted" if stopping else "finished" if done else "pruned"

            rate = self.learner.rate
            votes = self.update(lambda: (*cadence.due(progress.step + 1), stop()))
            reporting, progress.validation_due, saving, stopping = votes
            if self.world.size == 1:  # Alone, it can also heed a signal that came after the vote.
                stopping = bool(stop())
            if reporting:
                self.report(rate)

    def update(self, votes: Votes = tuple) -> list[bool]:
        """Make one update. The votes travel with its sums, and come back as all processes see them."""
        progress = self.progress
        self.meter.begin_step()
        while not (outcome := self._gradient(votes)).finite:
            self._skip()
        self.learner.apply(progress.step + 1)
        self.meter.lap("optimizer")
        progress.step = self.task.clock.step = progress.step + 1
        if implements(self.task, "after_update"):
            reseed(self.config["seed"], "after_update", progress.step)
            self.task.after_update()
        if progress.step % SCALE_GROWTH == 0:
            progress.loss_scale = min(2 * progress.loss_scale, 2.0**16)
        add(progress.sums, {**outcome.sums, "grad_norm": (outcome.norm, 1)})
        self.meter.end_step(outcome.sums["loss"][1], outcome.examples)
        self.checkpoints.poll()
        self.reporter.advance(progress.step)
        return outcome.votes

    def set_clock(self, batch: int) -> None:
        clock = self.task.clock
        clock.step, clock.epoch = self.progress.step, batch // self.cadence.epoch
        clock.seed = derive(self.config["seed"], "shared", batch)

    def _gradient(self, votes: Votes) -> Outcome:
        progress, clock = self.progress, self.task.clock
        self.set_clock(progress.batches)
        if clock.epoch == progress.epochs_begun:
            reseed(self.config["seed"], "before_epoch", clock.epoch)
            self.task.before_epoch()
            progress.epochs_begun += 1
        return self.gradients.compute(progress, votes)

    def _skip(self) -> None:
        progress = self.progress
        culprits = self.gradients.culprits(progress.batches)
        named = ", ".join(map(str, culprits[:10])) + (
            f" and {len(culprits) - 10} more" if culprits[10:] else ""
        )
        problem = (
            f"The loss or gradient of step {progress.step + 1} is not finite, on training examples {named}"
        )
        if sum(step > progress.step - SKIP_WINDOW for step in progress.skipped) >= self.trainer.max_skips:
            self.save()
            self.checkpoints.wait()
            raise RunError(
                f"{problem}, and trainer.max_skips={self.trainer.max_skips} is used up. The state of step "
                f"{progress.step} is saved. Check those examples (counted from 0), or lower optimizer.lr."
            )
        progress.skipped.append(progress.step)
        log.warning(f"{problem}. That batch is skipped.")

    def report(self, rate: float) -> None:
        progress = self.progress
        values = {**means(progress.sums), "lr": rate, "epoch": progress.batches / self.cadence.epoch}
        if progress.skipped:
            values["skipped"] = len(progress.skipped)
        self.record("train", values | self.meter.speeds())
        progress.sums = {}
        self.cadence.log.restart()
        self.meter.restart()

    def record(self, split: str, values: dict[str, Any]) -> None:
        self.reporter.record({"step": self.progress.step, "split": split, **values})
        self.progress.records += 1

    def validate(self, examples: Examples) -> bool:
        """False if a request to stop cut it short, in which case it stays due."""
        progress, start = self.progress, perf_counter()
        self.reporter.activity("validating")
        if (evaluation := self.evaluate(examples)) is None:
            return False
        progress.validations[progress.step] = evaluation.metrics
        self.learner.observe(self.best()[0] == progress.step)
        self.record("valid", {**evaluation.metrics, "speed/seconds": round(perf_counter() - start, 3)})
        self.reporter.samples(progress.step, evaluation.samples)
        self.illustrate("valid", evaluation.records)
        if self.world.leads:
            self.checkpoints.run.update_result(step=progress.step, valid=progress.validations[self.best()[0]])
        self.cadence.validate.restart()
        return True

    def evaluate(self, examples: Examples, weights: Weights | None = None) -> Evaluation | None:
        with self.learner.evaluating(weights) as task:
            return self.gradients.model.infer(lambda: self.evaluator.evaluate(task, examples))

    def illustrate(self, split: str, records: list[Record], weights: Weights | None = None) -> None:
        if implements(self.task, "illustrate"):
            with self.learner.evaluating(weights) as task:
                exhibits = self.gradients.model.infer(lambda: self.evaluator.illustrate(task, records))
            self.reporter.exhibits(self.progress.step, split, exhibits)

    def best(self) -> list[int]:
        return self.ranking.best_first(self.progress.validations)[: self.trainer.keep_best]

    def out_of_patience(self) -> bool:
        patience, validations = self.trainer.patience, self.progress.validations
        if patience is None or self.progress.step not in validations:
            return False
        return self.ranking.since_best(validations) >= patience

    def ask(self, prune: Prune | None) -> bool:
        score = self.ranking.score(self.progress.validations[self.progress.step])
        return bool(prune and self.world.lead(lambda: prune(self.progress.step, score)))

    def save(self) -> None:
        progress, step = self.progress, self.progress.step
        self.cadence.save.restart()
        if self._saved == (mark := (progress.batches, progress.records)):
            return
        self._saved = mark
        self.checkpoints.wait()  # so that only one copy of the state is ever in memory
        weights = self.learner.weights()
        state: State = {"config": self.config, "progress": asdict(progress), "learner": self.learner.state()}
        state["device"] = self.evaluator.device.place.type, self.evaluator.device.precision
        state["length"] = {"epoch": self.cadence.epoch, "total": self.cadence.total}
        validations, keep_every = dict(progress.validations), self.cadence.keep

        def needed(newest: int) -> list[int]:
            periodic = range(keep_every, newest + 1, keep_every) if keep_every else ()
            return [*self.ranking.best_first(validations, until=newest)[: self.trainer.keep_best], *periodic]

        if self.world.leads:
            is_best = self.best()[0] == step if validations and self.ranking.monitor else step > 0
            self.checkpoints.save(step, weights, self.learner.frozen, state, is_best, needed)
