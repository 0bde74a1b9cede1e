"""Sweeps of format 1 go on. The files in stored/ are as that version wrote them."""

import shutil
from pathlib import Path

import pytest

from trainkit.runs.directory import RunDirectory

from helpers import cli, result


def resumed(name, *overrides):
    Path(name).mkdir()
    shutil.copy(Path(__file__).with_name("stored") / f"{name}.json", f"{name}/sweep.json")
    cli("resume", name, *overrides)
    assert [result(f"{name}/{job}")["step"] for job in (0, 1)] == [4, 4]
    return [RunDirectory(Path(name, job)).config() for job in "01"]


def test_a_grid_runs_its_jobs():
    assert [config["seed"] for config in resumed("grid")] == [1, 2]


def test_a_search_runs_its_trial_and_draws_another():
    pytest.importorskip("optuna")
    stored, drawn = (config["optimizer"] for config in resumed("search", "hydra.sweeper.n_trials=2"))
    assert stored["lr"] == 0.07704 != drawn["lr"]
    assert 0.001 < drawn["lr"] == drawn["weight_decay"] < 0.1
