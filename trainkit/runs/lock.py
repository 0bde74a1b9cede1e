"""One process at a time in a run's or a sweep's directory."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trainkit.errors import InputError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process dies, so none is ever stale."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise InputError(f"{folder} is in use by another trainkit process.") from None
    try:
        yield
    finally:
        lock.release()


def in_use(folder: Path) -> bool:
    """Whether a process holds this folder's lock. Looking needs no right to write."""
    try:
        with (folder / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
