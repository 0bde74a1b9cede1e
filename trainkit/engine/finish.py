"""After the loop: choose the model that validates best, publish it, and test it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trainkit.data.base import Examples
from trainkit.engine.evaluation import Evaluation
from trainkit.engine.loop import Loop
from trainkit.engine.storage import Weights
from trainkit.engine.weights import average
from trainkit.runs.result import Metrics
from trainkit.task import implements

log = logging.getLogger(__name__)


class _Stopped(Exception):
    """A request to stop cut an evaluation short."""


@dataclass
class Candidate:
    name: str
    weights: Weights
    valid: Metrics


def finish(loop: Loop, test: Examples | None) -> dict[str, Any] | None:
    """The run's result, or None if a request to stop cut this short."""
    loop.world.lead(loop.checkpoints.wait)
    try:
        loop.reporter.activity("choosing the model")
        chosen = min(_candidates(loop), key=lambda candidate: loop.ranking.key(candidate.valid))
        if loop.progress.step and chosen.name == "step 0":
            log.warning(
                f"Training did not improve {loop.ranking.monitor}, so the starting model is the one kept."
            )
        loop.task.clock.training = False
        if not loop.gradients.model.sharded:  # Shards are gathered in the precision of training.
            loop.evaluator.device = loop.evaluator.device.after_training(loop.trainer, type(loop.task))
        if loop.valid and implements(loop.task, "calibrate"):
            _calibrate(loop, chosen)
        # No step is noted, since these may not be the weights of any one.
        loop.world.lead(lambda: loop.checkpoints.publish(chosen.weights, None))

        loop.reporter.activity("testing")
        if loop.valid and (implements(loop.task, "calibrate") or implements(loop.task, "illustrate")):
            evaluation = _evaluate(loop, chosen.weights, loop.valid)
            chosen.valid = evaluation.metrics
            loop.illustrate("valid", evaluation.records, chosen.weights)
        evaluation = _evaluate(loop, chosen.weights, test)
    except _Stopped:
        return None
    if test:
        loop.record("test", evaluation.metrics)
        loop.illustrate("test", evaluation.records, chosen.weights)
    return {"model": chosen.name, "valid": chosen.valid, "test": evaluation.metrics}


def _candidates(loop: Loop) -> Iterator[Candidate]:
    def scored(name: str, weights: Weights) -> Candidate:
        return Candidate(name, weights, _evaluate(loop, weights, loop.valid).metrics)

    progress, learner = loop.progress, loop.learner
    stored = ((step, loop.checkpoints.weights(step)) for step in loop.best() if loop.ranking.monitor)
    best = {step: weights for step, weights in stored if weights is not None}
    first = next(iter(best), progress.step)
    name = f"moving average at step {first}" if learner.ema and first else f"step {first}"
    yield Candidate(name, best.get(first) or learner.weights(), progress.validations.get(first, {}))
    if len(best) > 1:
        yield scored(f"average of steps {', '.join(map(str, sorted(best)))}", average(list(best.values())))
    if best and learner.ema:
        yield scored(f"step {progress.step}", learner.weights(averaged=False))


def _calibrate(loop: Loop, chosen: Candidate) -> None:
    records = _evaluate(loop, chosen.weights, loop.valid).records
    with loop.learner.evaluating(chosen.weights):
        loop.task.calibrate(records)
        chosen.weights = loop.learner.weights(averaged=False)


def _evaluate(loop: Loop, weights: Weights, examples: Examples | None) -> Evaluation:
    if examples is None:
        return Evaluation({}, [], [])
    if (evaluation := loop.evaluate(examples, weights)) is None:
        raise _Stopped
    return evaluation
