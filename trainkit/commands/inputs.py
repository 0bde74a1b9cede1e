"""What `predict` reads: inputs in batches, from a file, a pipe or a keyboard."""

import logging
import os
import stat
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue, ShutDown
from typing import Any

from trainkit.data.base import Data
from trainkit.data.cache import chunks
from trainkit.data.text import stdin_lines

log = logging.getLogger(__name__)

BATCH = 8192  # inputs that are sorted by length together
PAUSE = 0.02  # seconds of silence, after which a pipe's writer is taken to be waiting for an answer
LONGEST_WAIT = 0.5  # seconds for which a steady trickle is gathered


def batches(data: Data, source: Path | None) -> Iterator[list[Any]]:
    """Those of a file or folder, or else of standard input."""
    if source:
        return chunks(data.read_inputs(source), BATCH)
    lines = stdin_lines(getattr(data, "encoding", "utf-8"))
    is_file = stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
    return chunks(lines, BATCH) if is_file else as_they_arrive(lines)


def as_they_arrive[T](items: Iterable[T], most: int = BATCH) -> Iterator[list[T]]:
    """Full batches while items pour in, and whatever there is as soon as they pause."""
    queue: Queue[T] = Queue(most)
    failures: list[Exception] = []

    def read() -> None:
        try:
            for item in items:
                queue.put(item)
        except Exception as error:
            failures.append(error)
        queue.shutdown()

    threading.Thread(target=read, daemon=True).start()
    try:
        while batch := _take(queue, most):
            yield batch
    finally:
        queue.shutdown()
    if failures:
        raise failures[0]


def _take[T](queue: Queue[T], most: int) -> list[T]:
    batch = []
    with suppress(Empty, ShutDown):
        batch.append(queue.get())
        deadline = time.monotonic() + LONGEST_WAIT
        while len(batch) < most and time.monotonic() < deadline:
            batch.append(queue.get(timeout=PAUSE))
    return batch


def typed_lines() -> Iterator[str]:
    """Prompts go to standard error, which leaves standard output to the answers."""
    print("Type an input and press Enter. Ctrl-D ends.", file=sys.stderr)
    lines = stdin_lines()
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        if (line := next(lines, None)) is None:
            break
        yield line
    print(file=sys.stderr)


def input_rows(data: Data, source: Path | None) -> Iterator[dict[str, Any]] | None:
    """The row that each input comes from, with all its columns. None unless there is one for each."""
    if source is None or not source.is_file() or (rows := data.input_rows(source)) is None:
        return None
    if sum(1 for _ in rows) != sum(1 for _ in data.read_inputs(source)):
        log.warning(f"The inputs are not the rows of {source.name} one for one, so its columns are not kept.")
        return None
    return data.input_rows(source)
