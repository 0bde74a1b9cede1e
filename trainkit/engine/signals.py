"""Requests to stop. A handler only takes note, and the loop stops where that is safe."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trainkit.errors import Interrupted

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)
SHOW_CURSOR = b"\x1b[?25h\n"


@contextmanager
def handled(handler: Callable[[int], None]) -> Iterator[None]:
    mine: tuple[int, ...] = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as under nohup
        mine = tuple(number for number in mine if number != signal.SIGHUP)
    before = {number: signal.signal(number, lambda number, _: handler(number)) for number in mine}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def interrupt(number: int) -> None:
    """The handler for when there is nothing to save."""
    raise Interrupted(number)


class Stop:
    """Why to stop: a signal's number, or `TIME_IS_UP`. 0 means go on."""

    TIME_IS_UP = -1

    def __init__(self, seconds: float | None = None) -> None:
        self._deadline = time.monotonic() + (seconds or float("inf"))
        self._signal = 0

    def __call__(self) -> int:
        return self._signal or (self.TIME_IS_UP if time.monotonic() > self._deadline else 0)

    def note(self, number: int) -> None:
        if number == self._signal == signal.SIGINT:  # Checkpoints are atomic, so leaving now is safe.
            if os.isatty(1):
                os.write(1, SHOW_CURSOR)
            os._exit(130)
        self._signal = number
