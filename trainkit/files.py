"""Writing files that are complete or absent, and telling whether files have changed."""

import fcntl
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to make a file or folder at. It becomes `path` once it is whole and on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    remove(scratch)
    try:
        yield scratch
        for part in [*scratch.rglob("*"), scratch]:
            sync(part)
        if path.is_dir():
            discard(path)
        scratch.replace(path)
        sync(path.parent)
    finally:
        remove(scratch)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def discard(folder: Path) -> None:
    """Delete a folder, renaming it first so that a kill cannot leave half of it under its own name."""
    doomed = folder.with_name(f".{folder.name}.old.partial")
    remove(doomed)
    remove(folder.replace(doomed))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def whereabouts(descriptor: int, last: Path) -> Path:
    """Where an open folder is now: where it last was, unless the system knows that it has moved."""
    held = os.fstat(descriptor)
    with suppress(OSError):
        if os.path.samestat(held, last.stat()):
            return last
    with suppress(OSError):
        if sys.platform == "darwin":
            found = Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
        else:
            found = Path(f"/proc/self/fd/{descriptor}").readlink()
        if os.path.samestat(held, found.stat()):
            return found
    return last


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def digest(path: Path) -> str:
    """A data file's checksum, computed once for as long as the file stays untouched."""
    stat = path.stat()
    return _remembered(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=4096)
def _remembered(path: Path, stamp: tuple[int, ...]) -> str:
    return checksum(path)
