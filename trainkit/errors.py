"""The failures that users see as a message instead of a traceback."""

import difflib
import importlib
import signal
from collections.abc import Iterable
from types import ModuleType


class _Explained(Exception):
    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a page of frames."""
        return [f"error: {self}"]


class InputError(_Explained):
    """Bad configuration or input. The command exits with status 2."""


class RunError(_Explained):
    """A run cannot go on, for a reason that the message gives. The command exits with status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the command, and any run can be resumed."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.status = 130 if number == signal.SIGINT else 143


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them if none is near."""
    names = sorted(valid)
    folded = {other.lower(): other for other in names}
    if near := difflib.get_close_matches(name.lower(), folded, n=1):
        return f"Did you mean {folded[near[0]]}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."


def plural(count: int, noun: str) -> str:
    """As in `1 step` and `1,200 steps`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def require(module: str, extra: str) -> ModuleType:
    """Import a library that an extra provides."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. In your clone of trainkit, run: pip install '.[{extra}]'"
        ) from None
