import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from trainkit.data.pipes import as_file
from trainkit.data.tables import read_rows
from trainkit.errors import InputError


@contextmanager
def piped(text):
    reading, writing = os.pipe()
    with os.fdopen(writing, "w") as pipe:
        pipe.write(text)
    with os.fdopen(reading):
        yield Path(f"/dev/fd/{reading}")


@pytest.mark.parametrize("text", ["text,n\na,1\n", '{"text": "a"}\n', '[\n {"text": "a"}]'])
def test_a_pipe_becomes_a_lasting_file(text):
    with piped(text) as path:
        copy = as_file(path)
        assert as_file(path) == as_file(copy) == copy
    assert [row["text"] for row in read_rows(copy, ["text"])] == ["a"]


def test_an_empty_pipe_is_refused():
    with piped("") as path, pytest.raises(InputError, match="nothing came through"):
        as_file(path)
