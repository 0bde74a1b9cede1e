"""Searches: sampling, pruning, and going on after a stop."""

import json
import math
import statistics
from pathlib import Path

import pytest
import yaml
from sweep.fragile import FRAGILE

from trainkit.config.dimensions import dimension
from trainkit.runs.sweep import Record, Search, SearchSettings, StoredJob, Sweep
from trainkit.sweep.search import next_values, should_prune

from helpers import cli, refused, result

optuna = pytest.importorskip("optuna")

SEARCH = ["train", *FRAGILE, "-m", "hydra/sweeper=optuna"]
RATES = "optimizer.lr=tag(log,interval(1e-5,1e-1))"


def made_up(name, *arguments, **settings):
    """A search whose trials the test writes itself."""
    defaults = {
        "sampler": "tpe",
        "n_trials": 30,
        "n_startup_trials": 8,
        "seed": 0,
        "pruner": "halving",
        "grace": 1,
    }
    search = Search(
        settings=SearchSettings(**defaults | settings), dimensions=list(map(dimension, arguments))
    )
    return Sweep(Path(name), Record(name=name, cwd="", n_jobs=1, search=search))


def write_trial(sweep, number, values, scores, status="finished", mode="min"):
    if number == len(sweep.record.jobs):
        entry = StoredJob(folder=str(number), values=values, config={}, name="", overrides=[], own_files=[])
        sweep.record.jobs.append(entry)
        sweep.folder(number).mkdir(parents=True)
    rows = (json.dumps({"step": step, "split": "valid", "x": score}) for step, score in enumerate(scores))
    (sweep.folder(number) / "metrics.jsonl").write_text("\n".join(rows))
    state = {
        "status": status,
        "monitor": "x",
        "mode": mode,
        "valid": {"x": (min if mode == "min" else max)(scores)},
    }
    (sweep.folder(number) / "result.json").write_text(json.dumps(state))


def drawn(sweep, score=lambda values: 0, mode="min"):
    while values := next_values(sweep, sweep.record.search):
        write_trial(sweep, len(sweep.record.jobs), values, [score(values)], mode=mode)
    return [job.values for job in sweep.record.jobs]


def test_tpe_closes_in_on_a_maximum_and_random_covers_a_log_scale():
    def closeness(values):
        return -abs(math.log10(float(values["optimizer.lr"])) + 4)

    tpe, chance = (drawn(made_up(name, RATES, sampler=name), closeness, "max") for name in ("tpe", "random"))
    assert statistics.median(map(closeness, tpe[15:])) > -0.5 > statistics.median(map(closeness, chance))
    assert {math.floor(math.log10(float(values["optimizer.lr"]))) for values in chance} == {-5, -4, -3, -2}


def test_a_small_space_is_tried_once_and_ranges_exclude_their_end():
    trials = drawn(made_up("s", "a=range(0,0.3,0.1)", "b=x,y", "c=tag(log,int(interval(1,2)))"))
    expected = [(a, b, c) for a in ("0.0", "0.1", "0.2") for b in "xy" for c in "12"]
    assert sorted(tuple(values.values()) for values in trials) == expected


@pytest.mark.parametrize("name", ["halving", "median"])
def test_pruning_from_files_decides_as_one_living_study_does(name):
    pruners = optuna.pruners
    pruner = pruners.SuccessiveHalvingPruner(1, 3) if name == "halving" else pruners.MedianPruner(2, 1)
    study, sweep = optuna.create_study(direction="maximize", pruner=pruner), made_up("s", pruner=name)
    for number in range(10):
        trial, scores, pruned = study.ask(), [], False
        while len(scores) < 4 and not pruned:
            scores.append(math.sin(number * 2.1) + math.cos(number * len(scores)) + len(scores))
            trial.report(scores[-1], len(scores))
            write_trial(sweep, number, {}, scores, "running", "max")
            pruned = trial.should_prune()
            assert should_prune(sweep, sweep.record.search.settings, number) == pruned
        write_trial(sweep, number, {}, scores, "pruned" if pruned else "finished", "max")
        study.tell(trial, *([None, optuna.trial.TrialState.PRUNED] if pruned else [max(scores)]))
    assert len({trial.state for trial in study.trials}) == 2


def test_a_search_prunes_and_goes_on_without_its_recipe_as_if_never_stopped():
    Path("recipes").mkdir()
    Path("recipes/mine.yaml").write_text("optimizer:\n  weight_decay: ${optimizer.lr}\n")
    search = [*SEARCH, "+recipe=mine", RATES, "scheduler=constant,cosine", "hydra.sweeper.n_startup_trials=2"]
    search += ["hydra.sweeper.grace=1"]
    cli(*search, "hydra.sweeper.n_trials=4", "hydra.sweep.dir=whole")
    cli(*search, "hydra.sweeper.n_trials=2", "hydra.sweep.dir=parts")
    assert "searches otherwise" in refused(*search, "hydra.sweeper.seed=1", "hydra.sweep.dir=parts")
    Path("recipes/mine.yaml").unlink()
    cli("resume", "parts", "hydra.sweeper.n_trials=4")

    for trial in range(4):
        whole, parts = (
            yaml.safe_load(Path(f"{name}/{trial}/config.yaml").read_text()) for name in ("whole", "parts")
        )
        assert whole == parts and whole["optimizer"]["weight_decay"] == whole["optimizer"]["lr"]
        assert result(f"whole/{trial}") == result(f"parts/{trial}")
    ends = {(each["status"], each["step"]) for each in map(result, Path("whole").glob("[0-9]"))}
    assert ("finished", 12) in ends and ("pruned", 4) in ends
    assert "started" not in cli("resume", "whole").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to search"),
        ([RATES, "hydra.sweeper.trials=3"], "Did you mean n_trials?"),
        ([RATES, "hydra.sweeper.sampler=tep"], "Did you mean tpe?"),
        ([RATES, "trainer.monitor=loss,accuracy"], "same trainer.monitor"),
        ([RATES, "trainer.processes=2"], "cannot be pruned"),
        ([RATES, "model.fate='at ${optimizer.lr}'"], "model.fate is computed from optimizer.lr"),
        (["trainer.ema=interval(0.5,1.5)"], "trainer.ema=1.5"),
        (["trainer.max_steps=interval(10,20)"], "int(interval"),
    ],
)
def test_refusals(arguments, message):
    assert message in refused(*SEARCH, *arguments)
    assert not list(Path().iterdir())
