import csv
from pathlib import Path

import pytest

from trainkit.tasks.recommend.data import Events


@pytest.fixture
def table():
    def write(rows, name="events.csv", header=("user_id", "item_id", "timestamp")):
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return Path(name).absolute()

    return write


@pytest.fixture
def events(table):
    """Fitted data, from rows or from a text such as "abc bd", where each word is a user's items."""

    def fit(rows, kind=Events, **keys):
        if isinstance(rows, str):
            rows = [(u, item, t) for u, items in enumerate(rows.split()) for t, item in enumerate(items)]
        data = kind(train=table(rows), **keys)
        data.fit()
        return data

    return fit
