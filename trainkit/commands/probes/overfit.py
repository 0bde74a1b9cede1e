"""Learning one batch by heart, which a model with a broken loss or a cut gradient cannot do."""

from trainkit.commands.probes.trial import PLAIN, Findings, Trials, linear_schedule, measure
from trainkit.data.plan import BatchPlan
from trainkit.engine.evaluation import Subset
from trainkit.engine.loop import Loop
from trainkit.errors import RunError, plural
from trainkit.report.text import listed
from trainkit.runs.result import Metrics

EXAMPLES = 8
MOST_STEPS, EVERY = 300, 10
LEARNED = 0.05  # of the first loss
NAMED = 20  # parameters


def overfit_one_batch(trials: Trials) -> Findings:
    trainer = PLAIN | {"max_steps": MOST_STEPS, "max_epochs": None, "workers": 0, "ema": None}
    with trials.fresh(trainer=trainer, scheduler=linear_schedule(EVERY, 1.0)) as training:
        batch = training.loader.examples = Subset(training.loader.examples, EXAMPLES)
        training.loader.plan = BatchPlan(len(batch), None, len(batch), None)
        first, last, unreached = _train(training.loop, batch)
        steps = training.loop.progress.step

    size = f"{plural(len(batch), 'example')} in {plural(steps, 'step')}"
    lines = [f"before  {listed(first)}", f"after   {listed(last)}"]
    if _learned(first, last):
        yield "overfit", "\n".join([f"learned {size}", *lines])
    else:
        causes = "Look for a rate that is far off (check --lr), a cut gradient, or targets drawn by chance."
        yield "overfit", "\n".join([f"did NOT learn {size}", *lines, causes])
    if not unreached:
        yield "gradients", "every parameter that trains gets one"
        return
    rest = [f"and {len(unreached) - NAMED:,} more"] if len(unreached) > NAMED else []
    heading = f"no gradient reaches {plural(len(unreached), 'parameter')}:"
    yield "gradients", "\n".join([heading, *unreached[:NAMED], *rest])


def _train(loop: Loop, batch: Subset) -> tuple[Metrics, Metrics, list[str]]:
    """The batch's metrics before and after, and the parameters whose gradient was always absent or 0."""
    unreached = {name: p for name, p in loop.task.named_parameters() if p.requires_grad}
    first = last = measure(loop, batch)
    while loop.progress.step < MOST_STEPS and (unreached or not _learned(first, last)):
        try:
            loop.update()
        except RunError as error:
            raise RunError(
                f"Learning one batch failed at step {loop.progress.step + 1}: its loss or gradient is "
                "not finite, or it does not fit in memory. Try check --lr."
            ) from error
        unreached = {name: p for name, p in unreached.items() if p.grad is None or not p.grad.any()}
        if loop.progress.step % EVERY == 0:
            last = measure(loop, batch)
    return first, last, list(unreached)


def _learned(first: Metrics, last: Metrics) -> bool:
    """Label smoothing puts a floor under the loss, so all answers being right counts too."""
    if last.get("accuracy") == 1:
        return True
    before, after = first.get("loss"), last.get("loss")
    return before is not None and after is not None and after <= LEARNED * before
