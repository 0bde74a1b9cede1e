from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from trainkit.sweep.nursery import Nursery


@pytest.fixture(scope="session")
def shared_nursery():
    with closing(Nursery()) as shared:
        yield shared


@pytest.fixture(autouse=True)
def one_nursery(request, monkeypatch):
    """Sweeps in this process share a nursery, so that torch is imported once for them all."""

    def lend():
        return Mock(wraps=request.getfixturevalue("shared_nursery"), close=Mock())

    monkeypatch.setattr("trainkit.sweep.nursery.Nursery", lend)


@pytest.fixture
def armed():
    Path("armed").touch()
    return Path("armed").absolute()
