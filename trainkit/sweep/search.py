"""Sampling and pruning with Optuna.

The study has no store of its own. It is rebuilt from the trials' directories for each decision, so it
survives whatever they survive, and trials on other machines need only the shared disk.
"""

import math
import random
from typing import Any

lazy from optuna import Study

from trainkit.errors import InputError, require
from trainkit.runs.sweep import Dimension, Search, SearchSettings, Sweep

REDUCTION = 3  # Successive halving keeps a third at validations 1, 3, 9 and so on, times `grace`.
ATTEMPTS = 20  # at drawing values that no trial has had


def import_optuna() -> Any:
    optuna = require("optuna", "search")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def next_values(sweep: Sweep, search: Search) -> dict[str, str] | None:
    """The next trial's values, or None when the budget or the combinations are used up."""
    settings, jobs = search.settings, sweep.record.jobs
    if settings.sampler == "grid" or len(jobs) >= settings.n_trials:
        return None
    optuna = import_optuna()
    # Seeded by the trial's number, so that a search that was stopped draws what it would have drawn.
    seed = random.Random(f"{settings.seed} {len(jobs)}").getrandbits(32)
    chance = optuna.samplers.RandomSampler(seed)
    tpe = optuna.samplers.TPESampler(n_startup_trials=settings.n_startup_trials, seed=seed)
    try:
        space = {each.name: _distribution(each) for each in search.dimensions}
        study = _study(sweep, search, space)
    except (ValueError, KeyError) as error:
        raise InputError(f"The trials in {sweep.path} do not fit its ranges: {error}") from None
    for attempt in range(ATTEMPTS * (1 + len(jobs))):
        study.sampler = tpe if settings.sampler == "tpe" and not attempt else chance
        drawn = study.ask(space).params
        values = {each.name: _text(each, drawn[each.name]) for each in search.dimensions}
        if all(values != job.values for job in jobs):  # The same values would give the same run.
            return values
    return None


def should_prune(sweep: Sweep, settings: SearchSettings, number: int) -> bool:
    """Whether to give a trial up after its latest validation.

    Trials are compared by the count of their validations, which holds for runs of unequal length too.
    """
    optuna = import_optuna()
    pruner = (
        optuna.pruners.SuccessiveHalvingPruner(settings.grace, REDUCTION)
        if settings.pruner == "halving"
        else optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=settings.grace)
    )
    study, verdict = optuna.create_study(pruner=pruner), False
    for other in sorted(range(len(sweep.record.jobs)), key=lambda other: other == number):
        trial = study.ask()
        for count, loss in enumerate(_losses(sweep, other), 1):
            trial.report(loss, count)
            verdict = trial.should_prune()  # Asking also enters the score for the trials that follow.
        if (state := sweep.state(other)).status == "finished":
            study.tell(trial, state.cost())
    return bool(verdict)


def _study(sweep: Sweep, search: Search, space: dict[str, Any]) -> Study:
    optuna = import_optuna()
    study, states = optuna.create_study(), optuna.trial.TrialState
    for number, job in enumerate(sweep.record.jobs):
        state = sweep.state(number)
        # TPE ranks a pruned trial by how far it got. Counting a failure as one keeps it from trying again.
        kinds = {"finished": states.COMPLETE, "pruned": states.PRUNED, "failed": states.PRUNED}
        losses = [] if state.status == "failed" else _losses(sweep, number)
        study.add_trial(
            optuna.trial.create_trial(
                state=kinds.get(state.status, states.RUNNING),
                value=state.cost() if state.status == "finished" else None,
                params={each.name: _parameter(each, job.values[each.name]) for each in search.dimensions},
                distributions=space,
                intermediate_values=dict(enumerate(losses, 1)),
            )
        )
    return study


def _losses(sweep: Sweep, number: int) -> list[float]:
    """A trial's validation scores so far, turned so that lower is better."""
    run = sweep.run(number)
    ranking = run.result().ranking
    return [ranking.cost(row) for row in run.metrics() if row.get("split") == "valid"]


def _distribution(dimension: Dimension) -> Any:
    kinds = import_optuna().distributions
    if dimension.choices:
        return kinds.CategoricalDistribution(dimension.choices)
    if dimension.step is None:
        return kinds.FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    if dimension.log:
        return kinds.IntDistribution(dimension.low, dimension.high, log=True)
    return kinds.IntDistribution(0, dimension.size - 1)  # a place in the range


def _parameter(dimension: Dimension, text: str) -> Any:
    if dimension.choices:
        return text
    if dimension.step is None or dimension.log:
        return float(text)
    return round((float(text) - dimension.low) / dimension.step)


def _text(dimension: Dimension, parameter: Any) -> str:
    if dimension.choices or (isinstance(parameter, int) and dimension.log):
        return str(parameter)
    if dimension.step is not None:
        return dimension.value(parameter)
    # Four digits are as good as seventeen, and can be read and typed.
    scale = min(dimension.high - dimension.low, parameter if dimension.log else math.inf)
    rounded = round(parameter, 3 - math.floor(math.log10(scale)))
    return str(float(min(max(rounded, dimension.low), dimension.high)))
