"""Opening files, compressed or not, and reading their lines."""

import codecs
import io
import sys
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, TextIO
from zipfile import BadZipFile, ZipFile

from trainkit.errors import InputError

MAX_LINE = 1_000_000  # characters
PACKAGING = (".", "__macosx", "readme", "license", "licence")  # how names start that are no data in a zip


def _member(archive: ZipFile) -> str:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not any(part.startswith(PACKAGING) for part in Path(name.lower()).parts)
    ]
    if len(names) != 1:
        found = f"{len(names)} files ({', '.join(names[:5])})" if names else "no data"
        raise InputError(f"{archive.filename} holds {found}. Unpack it, and name the files to read.")
    return names[0]


def _open_zip(path: Path, mode: str) -> IO[bytes]:
    with ZipFile(path) as archive:  # The file stays open until its member is closed too.
        try:
            return archive.open(_member(archive))
        except RuntimeError as error:  # a password, or an unusual method of compression
            raise BadZipFile(error) from None


OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip,
}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def inner_suffix(path: Path) -> str:
    """The suffix of what the file holds, under any compression, in lower case."""
    if path.suffix.lower() == ".zip":
        with _reading(path), ZipFile(path) as archive:
            return Path(_member(archive)).suffix.lower()
    return (Path(path.stem) if path.suffix.lower() in OPENERS else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    if inner_suffix(path) in (".tar", ".tgz", ".7z", ".rar"):
        raise InputError(f"{path} is an archive. Unpack it, and name the files to read.")
    with _reading(path), OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        yield file


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"data.encoding={encoding} is no encoding of text. Try cp1252 or utf-16.") from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


@contextmanager
def _decoding(name: object, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{name} is not {encoding} text. Set data.encoding to its encoding, such as cp1252 or utf-16."
        ) from None


@contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Line ends are left as they are, and `readline` stops only at LF."""
    with _decoding(path, encoding), open_bytes(path) as file:
        yield io.TextIOWrapper(file, _codec(encoding), newline="\n")


def lines_of(file: TextIO, name: object, headed: bool = False) -> Iterator[str]:
    """LF ends a line, so counts agree with `wc -l`. CR does so in a file that has no LF.

    If the file is `headed`, a CR inside its first line shows as much, though later cells may hold LF.
    """
    first = file.readline(MAX_LINE + 1)
    lines: Iterator[str] = chain([first] if first else [], iter(partial(file.readline, MAX_LINE + 1), ""))
    if "\r" in first.strip("\r\n") and (headed or not first.endswith("\n")):
        lines = _ended_by_cr(lines)
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{name}, line {number}: longer than the limit of {MAX_LINE:,} characters.")
        yield line.rstrip("\r\n").removeprefix("\ufeff")  # Files that were joined keep their marks.


def _ended_by_cr(blocks: Iterator[str]) -> Iterator[str]:
    rest = ""
    for block in blocks:
        *lines, rest = (rest + block).split("\r")
        yield from lines
        if len(rest) > MAX_LINE:
            break
    if rest:
        yield rest


def read_lines(path: Path, encoding: str = "utf-8", headed: bool = False) -> Iterator[str]:
    with open_text(path, encoding) as file:
        yield from lines_of(file, path, headed)


def stdin_lines(encoding: str = "utf-8") -> Iterator[str]:
    """Each line as soon as its LF arrives."""
    with (
        _decoding("Standard input", encoding),
        open(sys.stdin.fileno(), encoding=_codec(encoding), newline="\n", closefd=False) as file,
    ):
        yield from lines_of(file, "standard input")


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
