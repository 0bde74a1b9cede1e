"""Opening text files, gzipped or not, and reading their lines."""

import codecs
import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from trainkit.errors import InputError

MAX_LINE = 1_000_000  # characters


@contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Only LF ends a line, so counts agree with `wc -l`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with opener(path, "rt", encoding=codec, newline="\n") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Set data.encoding to its encoding, such as cp1252 or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    except LookupError as error:
        raise InputError(f"data.encoding: {error}") from None


def lines_of(file: TextIO, name: object) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{name}, line {number}: longer than the limit of {MAX_LINE:,} characters.")
        yield line.rstrip("\r\n")


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    with open_text(path, encoding) as file:
        yield from lines_of(file, path)


def stdin_lines() -> Iterator[str]:
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", newline="\n", closefd=False) as file:
            yield from lines_of(file, "standard input")
    except UnicodeError:
        raise InputError("Standard input is not UTF-8 text. Use --input with data.encoding.") from None


def read_parallel(first: Path, second: Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """The lines of two files, side by side."""
    try:
        yield from zip(read_lines(first, encoding), read_lines(second, encoding), strict=True)
    except ValueError:
        counts = [sum(1 for _ in read_lines(path, encoding)) for path in (first, second)]
        raise InputError(
            f"Parallel files must match line for line, but {first} has {counts[0]:,} lines "
            f"and {second} has {counts[1]:,}."
        ) from None
