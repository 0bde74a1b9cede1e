import os
import platform
import sys
from pathlib import Path

# As a processor without bf16, so that `trainer.precision=auto` is fp32 wherever the tests run.
if platform.machine() == "x86_64":
    os.environ.setdefault("ATEN_CPU_CAPABILITY", "avx2")

import absl.logging
import pytest
import torch
from hypothesis import settings

from trainkit.report.base import Reporter

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Importing submitit closes every logging handler, and this one would close pytest's capture with it.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """One thread, so that runs are comparable bit for bit, and a data cache of the tests' own."""
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["TRAINKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # for toy.py
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # which a user's module adds that folder to


@pytest.fixture(autouse=True)
def without_curves(request, monkeypatch):
    """Drawing them is half of a tiny run's time. Runs in other processes, and in wider fixtures, still do."""
    if request.path.parent.name != "report":
        monkeypatch.setattr("trainkit.commands.execute.Curves", Reporter)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
