"""A cache of prepared data, keyed by content and settings, and shared safely by concurrent runs.

An entry is a folder. Beside it lie NAME.json, with its files' checksums and the time of its last use, and
NAME.lock, which is held while it is checked or built.
"""

import fcntl
import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from trainkit.errors import InputError, RunError
from trainkit.files import atomic, digest, remove, write_json

log = logging.getLogger(__name__)

GIGABYTES = 20
ALWAYS_CHECKED = 64_000_000  # bytes; a larger file is read again only if it was touched
PART_OF_ENTRY = re.compile(r"\.?(.+-[0-9a-f]{24})(\.json|\.lock)?(\.old)?(\.partial)?")

_used_here: set[Path] = set()


def cache_root() -> Path:
    return Path(os.environ.get("TRAINKIT_CACHE") or user_cache_path("trainkit"))


def cached(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, built only if there is no sound one for this `key` (any JSON value).

    `kind` carries a version, such as `pairs-1`: raise it when `build` starts to write something else.
    The folder stays for as long as this process lives, and must not be written to.
    """
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]
    folder, limit = cache_root() / f"{kind}-{name}", _limit()
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds users' text.
        _used_here.add(folder)
        with suppress(OSError):  # Where nothing can be locked, nothing is removed either.
            _lock_use(folder, fcntl.LOCK_SH)
        if _is_sound(folder):
            return folder
        with FileLock(f"{folder}.lock"):
            if not _is_sound(folder):  # Whoever held the lock may have built it.
                _build(folder, build)
        _prune(limit)
    except OSError as error:
        raise RunError(f"Cannot write the data cache: {error}. TRAINKIT_CACHE sets its place.") from None
    return folder


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    if _record(folder).exists():
        log.warning(f"{folder} is damaged, and is being made again.")
        _record(folder).unlink()
    with atomic(folder) as scratch:
        scratch.mkdir()
        build(scratch)
    write_json(_record(folder), _describe(folder, {}))


def _record(folder: Path) -> Path:
    return Path(f"{folder}.json")


def _describe(folder: Path, known: dict[str, Any]) -> dict[str, Any]:
    """Each file's checksum, and the stamp under which it holds. Any write changes a file's ctime."""
    files = {}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name, status = path.relative_to(folder).as_posix(), path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if status.st_size > ALWAYS_CHECKED and name in known and known[name]["stamp"] == stamp:
            files[name] = known[name]
        else:
            files[name] = {"sha256": digest(path), "stamp": stamp}
    return files


def _is_sound(folder: Path) -> bool:
    try:
        known = json.loads(_record(folder).read_bytes())
        found = _describe(folder, known)
        before, now = ({name: files[name]["sha256"] for name in files} for files in (known, found))
    except OSError, ValueError, KeyError, TypeError:
        return False
    if before != now or not folder.is_dir():
        return False
    with suppress(OSError):  # The cache may be read-only.
        if found != known:
            write_json(_record(folder), found)
        os.utime(_record(folder))
    return True


def _lock_use(folder: Path, operation: int) -> None:
    """Each entry has a byte of one file, so any number of them cost one descriptor. Death unlocks them."""
    path = folder.parent / "in-use"
    if not path.exists():
        path.touch()
    place = int.from_bytes(hashlib.sha256(folder.name.encode()).digest()[:7])
    fcntl.lockf(_descriptor(path, path.stat().st_ino), operation, 1, place)


@cache
def _descriptor(path: Path, inode: int) -> int:
    """It is never closed, which would release every lock."""
    return os.open(path, os.O_RDWR)


def _claim(folder: Path) -> bool:
    """Keep everybody else from an entry, if nobody uses it."""
    if folder in _used_here:
        return False
    try:
        _lock_use(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _entries() -> dict[Path, list[Path]]:
    """Each entry with all that belongs to it, such as what a killed build left."""
    entries: dict[Path, list[Path]] = {}
    for path in cache_root().glob("*"):
        if match := PART_OF_ENTRY.fullmatch(path.name):
            entries.setdefault(path.with_name(match[1]), []).append(path)
    return entries


def _size(parts: list[Path]) -> int:
    total = 0
    for path in (path for part in parts for path in [part, *part.rglob("*")]):
        with suppress(OSError):  # Another process may be at work here.
            total += path.stat().st_size if path.is_file() else 0
    return total


def entry_size(folder: Path) -> int:
    """In bytes."""
    return _size(_entries().get(folder, []))


def _last_use(folder: Path) -> float:
    try:
        return _record(folder).stat().st_mtime
    except OSError:
        return 0


def unused_entries() -> list[Path]:
    """The entries that no live process uses, from the longest unused. Of some only leftovers exist."""
    unused = []
    for folder in sorted(_entries(), key=_last_use):
        if _claim(folder):
            _lock_use(folder, fcntl.LOCK_UN)
            unused.append(folder)
    return unused


def remove_entry(folder: Path) -> bool:
    """False if it is in use."""
    if not _claim(folder):
        return False
    try:
        remove(_record(folder))  # first, so that half an entry never counts as one
        for part in _entries().get(folder, []):
            remove(part)
    finally:
        _lock_use(folder, fcntl.LOCK_UN)
    return True


def _limit() -> float:
    text = os.environ.get("TRAINKIT_CACHE_GB") or str(GIGABYTES)
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise InputError(f"TRAINKIT_CACHE_GB={text} should be a number of gigabytes, such as {GIGABYTES}.")
    return float(text) * 1e9


def _prune(limit: float) -> None:
    sizes = {folder: _size(parts) for folder, parts in _entries().items()}
    excess = sum(sizes.values()) - limit
    for folder in sorted(sizes, key=_last_use):
        with suppress(OSError):  # It may be another user's.
            if excess > 0 and remove_entry(folder):
                excess -= sizes[folder]


def chunks[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    return map(list, batched(items, size, strict=False))


def tracked[T](
    items: Iterable[T], what: str, total: int | None = None, size: int = 4096
) -> Iterator[list[T]]:
    """`items` in chunks, under a progress bar if there is a terminal to show one."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task(what, total=total)
        for chunk in chunks(items, size):
            yield chunk
            progress.advance(bar, len(chunk))
