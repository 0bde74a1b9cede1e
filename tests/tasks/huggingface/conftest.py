from functools import cache

import pytest
from tasks.huggingface.tiny import tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model of some kind. Tests share it, so copy it before changing it."""
    return cache(lambda kind="t5": tiny_model(tmp_path_factory.mktemp(kind), kind))
