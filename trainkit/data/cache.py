"""A cache of prepared data, keyed by content and settings, and shared safely by concurrent runs."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from trainkit.errors import RunError
from trainkit.files import atomic


def cache_root() -> Path:
    return Path(os.environ.get("TRAINKIT_CACHE") or user_cache_path("trainkit"))


def cached(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, built only if no run has built it for this `key` (any JSON value).

    `kind` carries a version, such as `pairs-1`: raise it when `build` starts to write something else.
    """
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]
    folder = cache_root() / f"{kind}-{name}"
    if folder.exists():
        return folder
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds users' text.
        with FileLock(f"{folder}.lock"):
            if not folder.exists():  # Whoever held the lock may have built it.
                with atomic(folder) as scratch:
                    scratch.mkdir()
                    build(scratch)
    except OSError as error:
        raise RunError(f"Cannot write the data cache: {error}. TRAINKIT_CACHE sets its place.") from None
    return folder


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
