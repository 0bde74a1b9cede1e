"""Where a run came from: its command, its libraries and its data."""

import platform
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trainkit.runs.format import FORMAT

LIBRARIES = ("trainkit", "torch", "numpy", "hydra-core", "sentencepiece")


class Change(BaseModel):
    """What a resume altered: `key: (before, after)`."""

    step: int
    time: str = ""
    keys: dict[str, tuple[Any, Any]]


class Facts(BaseModel):
    """run.json."""

    format: int = FORMAT
    name: str = "run"
    note: str = ""
    started: float | None = None
    """In seconds since 1970."""
    overrides: list[str] = []
    own_files: list[str] = []
    """The recipes and options that came from the working directory."""
    launch: str | None = None
    """What stays the same when torchrun restarts its workers."""
    cwd: str = ""
    command: list[str] = []
    versions: dict[str, str] = {}
    git: dict[str, Any] | None = None
    changes: list[Change] = []
    data: list[tuple[str, str]] | None = None
    """The path and checksum of each file that the data reads."""
    code: dict[str, str] | None = None
    """The checksum of each of the user's own source files."""
    sizes: dict[str, int] | None = None

    @classmethod
    def now(cls, **given: Any) -> Facts:
        """For a run that this process starts."""
        given.setdefault("cwd", str(Path.cwd()))
        return cls(
            started=time.time(), command=sys.argv, versions=installed_versions(), git=_git_state(), **given
        )


def installed_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in LIBRARIES} | {"python": platform.python_version()}


def _git_state() -> dict[str, Any] | None:
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        state = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except OSError, subprocess.SubprocessError:
        return None
    return {"commit": state.removesuffix("-dirty"), "dirty": state.endswith("-dirty")}
