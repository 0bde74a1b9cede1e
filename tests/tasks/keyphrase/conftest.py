import json
from pathlib import Path

import pytest

from trainkit.tasks.keyphrase.data import Documents


@pytest.fixture
def table():
    """Writes (title, abstract, keywords) rows as JSON Lines."""

    def write(rows, name="train.jsonl"):
        keys = "title", "abstract", "keywords"
        Path(name).write_text("".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows))
        return Path(name).absolute()

    return write


@pytest.fixture
def fitted():
    """Makes a prepared data set, by default of the sample."""

    def fit(*files, **settings):
        data = Documents(
            **dict(zip(("train", "valid"), files, strict=False)), tokenizer="unicode", **settings
        )
        data.fit()
        return data

    return fit
