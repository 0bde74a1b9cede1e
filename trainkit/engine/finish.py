"""After the loop: choose the model that validates best, publish it, and test it."""

from collections.abc import Iterator
from typing import Any

from trainkit.data.base import Examples
from trainkit.engine.loop import Loop
from trainkit.engine.storage import Weights
from trainkit.engine.weights import average
from trainkit.runs.result import Metrics

type Candidate = tuple[str, Weights, Metrics | None]
"""What it is, its weights, and its validation if it has had one."""


def finish(loop: Loop, test: Examples | None) -> dict[str, Any] | None:
    """The run's result, or None if a request to stop cut this short."""
    loop.world.lead(loop.checkpoints.wait)
    loop.reporter.activity("choosing the model")
    chosen: tuple[str, Weights, Metrics] | None = None
    for name, weights, metrics in _candidates(loop):
        if metrics is None and (metrics := _score(loop, weights, loop.valid)) is None:
            return None
        if chosen is None or loop.ranking.cost(metrics) < loop.ranking.cost(chosen[2]):
            chosen = name, weights, metrics
    assert chosen is not None
    name, weights, valid = chosen
    # No step is noted, since these may not be the weights of any one.
    loop.world.lead(lambda: loop.checkpoints.publish(weights, None))

    loop.reporter.activity("testing")
    loop.task.clock.training = False
    if (scores := _score(loop, weights, test)) is None:
        return None
    if scores:
        loop.record("test", scores)
    return {"model": name, "valid": valid, "test": scores}


def _candidates(loop: Loop) -> Iterator[Candidate]:
    progress, learner = loop.progress, loop.learner
    label = "moving average at step" if learner.ema else "step"
    stored = ((step, loop.checkpoints.weights(step)) for step in loop.best() if loop.ranking.monitor)
    best = {step: weights for step, weights in stored if weights is not None}
    first = next(iter(best), progress.step)
    yield f"{label} {first}", best.get(first) or learner.weights(), progress.validations.get(first)
    if len(best) > 1:
        yield f"average of steps {', '.join(map(str, sorted(best)))}", average(list(best.values())), None
    if best and learner.ema:
        yield f"step {progress.step}", learner.weights(averaged=False), None


def _score(loop: Loop, weights: Weights, examples: Examples | None) -> Metrics | None:
    if examples is None:
        return {}
    with loop.learner.evaluating(weights) as task:
        evaluation = loop.evaluator.evaluate(task, examples)
    return evaluation.metrics if evaluation else None
