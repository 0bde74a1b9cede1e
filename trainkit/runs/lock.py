"""One process at a time in a run's or a sweep's directory.

On one machine `flock` decides, since the system releases it when its process dies. Between machines it
cannot be trusted: NFS may keep it for a dead machine, and Lustre may lack it or keep it to one node.
There a lease decides: a file that its holder renews every second.
"""

import errno
import fcntl
import logging
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease, Timeout

from trainkit.errors import InputError

log = logging.getLogger(__name__)

LOCK, LEASE = ".lock", ".lease"
RENEWAL, EXPIRY = 1.0, 60.0  # seconds
NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with ExitStack() as held:
        try:
            _acquire(folder, held)
        except Timeout:
            raise InputError(f"{folder} is in use by another trainkit process.") from None
        except OSError as error:
            raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None
        held.callback(_tidy_after_erasure, folder)
        yield


def in_use(folder: Path) -> bool:
    """Whether a process holds this folder. Looking needs no right to write, and does not wait."""
    owner = _lease(folder).owner if _renewed_at(folder) else None
    if owner and _is_elsewhere(owner.hostname):
        return time.time() - _renewed_at(folder) < EXPIRY
    try:
        with (folder / LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in NO_FLOCK:
            return owner is not None and _is_alive(owner.pid) and time.time() - _renewed_at(folder) < EXPIRY
        return isinstance(error, BlockingIOError)
    return False


def _acquire(folder: Path, held: ExitStack) -> None:
    lock, lease = FileLock(folder / LOCK, fallback_to_soft=False), _lease(folder)
    held.callback(lock.release)
    held.callback(lease.release)
    owner = lease.owner
    elsewhere = owner is not None and _is_elsewhere(owner.hostname)
    if owner and elsewhere:
        log.warning(f"{folder} was last held on {owner.hostname!r}. Watching for up to {EXPIRY:.0f} s.")
    elif _flock(lock) and owner and lease.owner == owner:
        (folder / LEASE).unlink(missing_ok=True)  # Its holder is dead, or this folder is a copy.

    # Clocks differ between machines, so the lease is watched for change, and its age is not asked.
    seen = _renewed_at(folder)
    lease.acquire(2 * EXPIRY, RENEWAL / 4, cancel_check=lambda: _renewed_at(folder) not in (seen, 0))
    if elsewhere:
        (folder / LOCK).unlink(missing_ok=True)  # The server may hold it for the dead machine.
        _flock(lock)


def _flock(lock: BaseFileLock) -> bool:
    """Take the system's lock. False if this file system has none."""
    try:
        lock.acquire(timeout=1)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        Path(lock.lock_file).touch()
    return lock.is_locked


def _lease(folder: Path) -> SoftFileLease:
    lost = partial(_leave, folder)
    return SoftFileLease(
        folder / LEASE, lease_duration=EXPIRY, heartbeat_interval=RENEWAL, on_compromise=lost
    )


def _leave(folder: Path, loss: LeaseCompromise) -> None:
    """This process was frozen or cut off, and may have a successor. Even saving would spoil the run."""
    if (folder / LOCK).exists():  # Otherwise the folder was moved or deleted, which its writer finds out.
        with suppress(OSError):
            os.write(2, f"error: This process lost its hold on {str(folder)!r} ({loss.reason}).\n".encode())
        os._exit(1)


def _tidy_after_erasure(folder: Path) -> None:
    """A refused run erases itself and its lock, but cannot remove a folder that holds the lease."""
    with suppress(OSError):
        if [entry.name for entry in folder.iterdir()] == [LEASE]:
            (folder / LEASE).unlink()
            folder.rmdir()


def _renewed_at(folder: Path) -> float:
    try:
        with (folder / LEASE).open("rb") as file:  # Opening makes NFS ask the server.
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return 0


def _is_elsewhere(hostname: str) -> bool:
    return re.split(r"[^\w.-]", hostname)[0] != socket.gethostname()  # A container's mark may follow it.


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
