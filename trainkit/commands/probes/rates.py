"""Short runs at rising learning rates, and the rate that they suggest.

Each rate gets a run of its own, from the same weights and on the same batches. In one run with a rising
rate, the loss would show the time already spent training as much as the rate.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from trainkit.commands.probes.trial import PLAIN, Findings, Trials, linear_schedule, measure
from trainkit.data.base import Examples
from trainkit.data.plan import BatchPlan, VastPlan
from trainkit.engine.evaluation import Part, Subset
from trainkit.engine.loader import Loader
from trainkit.errors import RunError, plural
from trainkit.report.curves import draw_rates
from trainkit.report.text import number, short_path

type Curve = dict[float, float]
"""The loss for each rate's power of ten, and infinity where training diverged."""

LOWEST, FIRST, HIGHEST = -8, -5, 1  # powers of ten
FEWEST_STEPS, MOST_STEPS = 50, 200
WARMUP = 0.2
LENGTH_POWER = 0.3  # A run ten times as long does best with about half the rate.
MEASURED = 256  # examples
BAR = 30  # characters


def suggest_rate(trials: Trials, total: int, picture: Path) -> Findings:
    steps = min(total, max(FEWEST_STEPS, min(total // 10, MOST_STEPS)))
    yield "rates", f"the loss after {plural(steps, 'step')} at each, from the same start"
    curve = search(partial(_loss_after, trials, steps))
    yield "", _bars(curve)
    if len(set(curve.values())) == 1:
        yield "suggestion", "none, since optimizer.lr makes no difference. Try check --overfit."
        return
    best = 10 ** lowest_point(curve)
    rate = float(f"{best * (steps / total) ** LENGTH_POWER:.2g}")
    lines = [f"optimizer.lr={np.format_float_positional(rate, trim='0')}"]
    if steps < total:
        lines.append(f"{best:.1e} did best here, and a run of {plural(total, 'step')} needs less.")
    if trials.settings.trainer.monitor is None:
        lines.append("This goes by the loss, and this run does not choose its model by any score.")
    yield "suggestion", "\n".join(lines)
    picture.parent.mkdir(parents=True, exist_ok=True)
    draw_rates({10**power: loss for power, loss in curve.items()}, rate, picture)
    yield "curve", short_path(picture)


def search(loss_at: Callable[[float], float]) -> Curve:
    """Up by powers of ten until the loss has clearly turned, then half a power to each side of the best."""
    curve: Curve = {}
    for power in range(FIRST, HIGHEST + 1):
        curve[power] = loss_at(power)
        # A small rise at rates that have barely moved the loss is noise.
        best = min(curve.values())
        if curve[power] - best > max(curve[FIRST] - best, 0.1 * abs(best)) / 5 or math.isinf(curve[power]):
            break
    while _best(curve) == min(curve) > LOWEST:
        power = int(min(curve)) - 1
        curve[power] = loss_at(power)
    middle = _best(curve)
    curve |= {half: loss_at(half) for half in (middle - 0.5, middle + 0.5)}
    return dict(sorted(curve.items()))


def lowest_point(curve: Curve) -> float:
    """The bottom of a parabola through the best point and its neighbours. Next to a cliff, a step back."""
    best = _best(curve)
    powers = list(curve)
    place = powers.index(best)
    around = powers[max(0, place - 1) : place + 2]
    losses = [curve[power] for power in around]
    if math.isinf(losses[-1]):
        return best - 0.25
    if len(around) < 3 or math.isinf(losses[0]):
        return best
    bend, slope, _ = np.polyfit(around, losses, 2)
    return float(-slope / (2 * bend))


def _best(curve: Curve) -> float:
    return min(sorted(curve), key=curve.__getitem__)


def _loss_after(trials: Trials, steps: int, power: float) -> float:
    with trials.fresh(
        trainer=PLAIN | {"max_steps": steps, "max_epochs": None, "ema": None},
        optimizer={"lr": 10.0**power},
        scheduler=linear_schedule(WARMUP, 0.0),
    ) as training:
        unseen = _hold_back(training.loader)
        try:
            for _ in range(steps):
                training.loop.update()
        except RunError:  # Too many steps were not finite.
            return math.inf
        loss = measure(training.loop, unseen).get("loss")
    return math.inf if loss is None else loss


def _hold_back(loader: Loader) -> Examples:
    """Training examples to measure on. Validation may have another loss, such as one with a prior added."""
    examples = loader.examples
    if not (count := min(MEASURED, len(examples) // 5)):
        return examples
    if isinstance(loader.plan, VastPlan):  # too many to list, and a trial meets few of them
        return Part(examples, np.arange(count) * (len(examples) // count))
    unseen = Subset(examples, count)
    loader.examples = Part(examples, np.delete(np.arange(len(examples), dtype=np.uint32), unseen.indices))
    loader.plan = BatchPlan.of(loader.examples, loader.data, loader.seed)
    return unseen


def _bars(curve: Curve) -> str:
    """From the lowest loss to that of the lowest rate, which has learned next to nothing."""
    low, high = min(curve.values()), curve[min(curve)]
    lines = []
    for power, loss in curve.items():
        if math.isinf(loss):
            lines.append(f"{10**power:.1e}   diverged")
        else:
            share = min(1, (loss - low) / (high - low or 1))
            lines.append(f"{10**power:.1e}  {number(loss):>9}  {'#' * (1 + round(BAR * share))}")
    return "\n".join(lines)
