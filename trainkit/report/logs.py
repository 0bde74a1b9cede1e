"""Where log messages go: to the screen and to a run's train.log."""

import logging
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
        warning = record.levelno >= logging.WARNING
        text = Text(
            f"{'warning: ' * warning}{printable(record.getMessage())}", "yellow" if warning else "dim"
        )
        try:
            self.console.print(text, soft_wrap=True)
        except OSError:  # The terminal has gone; the run need not.
            self.setLevel(logging.CRITICAL)


class _File(logging.FileHandler):
    @override
    def format(self, record: logging.LogRecord) -> str:
        return printable(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T").format(record))

    @override
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by whatever else it stops."""


class Screen(Console):
    """A console that treats all strings as plain text, and outlives a closed pipe."""

    def __init__(self, stderr: bool = False, quiet: bool = False) -> None:
        super().__init__(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False)

    @override
    def on_broken_pipe(self) -> None:
        self.quiet = True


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
