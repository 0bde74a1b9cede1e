"""loggers.json: what a run or a sweep is called elsewhere, and how far each logger has been told of it."""

import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from pydantic import BaseModel, Field

from trainkit.files import write_json
from trainkit.runs.format import read_json, validated

FILE = "loggers.json"


class Entries(BaseModel):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]  # Libraries put it in paths and queries.
    sent: dict[str, dict[str, int]] = {}
    """For each logger, the last step of each kind of event."""


class Ledger:
    def __init__(self, folder: Callable[[], Path]) -> None:
        """The folder is asked for at each write, since a run may be moved."""
        self._folder, self._lock = folder, threading.Lock()
        path = folder() / FILE
        if path.exists():
            self.entries = validated(Entries, read_json(path), path)
        else:
            self.entries = Entries(id=uuid.uuid4().hex)
            self._write()

    def sent(self, logger: str) -> dict[str, int]:
        return dict(self.entries.sent.get(logger, {}))

    def note(self, logger: str, kind: str, step: int) -> None:
        with self._lock:
            self.entries.sent.setdefault(logger, {})[kind] = step
            self._write()

    def _write(self) -> None:
        write_json(self._folder() / FILE, self.entries.model_dump())


def group_name(sweep: Path) -> str:
    """Its jobs start at the same moment, and must agree on one."""
    with FileLock(sweep / ".loggers.lock"):
        return f"sweep-{Ledger(lambda: sweep).entries.id[:8]}"
