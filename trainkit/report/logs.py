"""Where log messages go: to the screen and to a run's train.log."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

from rich.console import Console
from rich.text import Text

from trainkit.report.text import printable


class _Screen(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "file_only", False):
            return
        message = printable(record.getMessage())
        warning = record.levelno >= logging.WARNING
        text = Text(f"warning: {message}", "yellow") if warning else Text(message, "dim")
        try:
            self.console.print(text, soft_wrap=True)
        except OSError:  # The screen may be a file on a full disk, and the run need not stop for it.
            self.setLevel(logging.CRITICAL)


class _File(logging.FileHandler):
    @override
    def format(self, record: logging.LogRecord) -> str:
        return printable(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T").format(record))

    @override
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by whatever else it stops."""


class Screen(Console):
    """A console that treats all strings as plain text, and outlives a closed pipe or terminal."""

    def __init__(self, stderr: bool = False, quiet: bool = False) -> None:
        super().__init__(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False)

    @override
    def on_broken_pipe(self) -> None:
        self.quiet = True

    @override
    def _write_buffer(self) -> None:
        try:
            super()._write_buffer()
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            # The terminal has closed. A model's own `print`, and Python's last flush, would fail as well.
            self.quiet = True
            streams = [stream for stream in (1, 2) if os.path.sameopenfile(stream, self.file.fileno())]
            with Path(os.devnull).open("wb") as nowhere:
                for stream in streams:
                    os.dup2(nowhere.fileno(), stream)


@contextmanager
def logging_to(console: Console, file: Path | None = None) -> Iterator[None]:
    logger = logging.getLogger("trainkit")
    before = logger.handlers, logger.level, logger.propagate
    handlers: list[logging.Handler] = [_Screen(console), *([_File(file, encoding="utf-8")] if file else [])]
    logger.handlers, logger.propagate = handlers, False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before[0], before[2]
        logger.setLevel(before[1])
        for handler in handlers:
            with suppress(OSError):
                handler.close()
