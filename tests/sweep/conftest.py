from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from trainkit.sweep.forkserver import ForkServer


@pytest.fixture(scope="session")
def shared_server():
    with closing(ForkServer()) as shared:
        yield shared


@pytest.fixture(autouse=True)
def one_server(request, monkeypatch):
    """Sweeps in this process share a server, so that torch is imported once for them all."""

    def lend():
        return Mock(wraps=request.getfixturevalue("shared_server"), close=Mock())

    monkeypatch.setattr("trainkit.cli.actions.ForkServer", lend)


@pytest.fixture
def armed():
    Path("armed").touch()
    return Path("armed").absolute()
