"""A run's directory: creating it, locking it, and reading it without trusting it. Needs no torch."""

import itertools
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from trainkit.errors import InputError
from trainkit.files import remove, write_json, write_text
from trainkit.settings import Config

FORMAT = 1
"""The version of stored runs, checkpoints and exports."""

type Result = dict[str, Any]
"""The content of result.json."""

CONTENTS = (
    *("config.yaml", "result.json", "metrics.jsonl", "train.log", "curves.png"),
    *("tensorboard", "checkpoints", "model", "run.json"),
)
LIBRARIES = ("trainkit", "torch", "numpy", "hydra-core", "sentencepiece")


def check_format(version: object, what: Path) -> None:
    if version != FORMAT:
        raise InputError(
            f"{what} has format {version}; this trainkit reads format {FORMAT}. Upgrade trainkit."
        )


def read_json(path: Path) -> dict[str, Any]:
    return _read(path, json.loads)


def read_config(path: Path) -> Config:
    return _read(path, lambda text: yaml.load(text, yaml.CSafeLoader))  # ten times as fast as safe_load


def write_config(path: Path, config: Config) -> None:
    write_text(path, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _read(path: Path, parse: Any) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no keys.")
    return content


def refuse_escapes(folder: Path) -> None:
    """A link could make trainkit read, copy or overwrite any file on this machine."""
    for parent, folders, files in folder.walk():
        for path in (parent / name for name in folders + files):
            if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{path} is a link that leads out of {folder}. Replace it with a copy.")


def make_directory(path: Path, reuse: bool) -> Path:
    """The directory of a run or a sweep. Unless it may be reused, it is a new one."""
    try:
        if not reuse:
            return _unused_directory(path)
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the directory {path}: {error.strerror}") from None
    return path


def refuse_within_source(path: Path, config: Config, key: str) -> None:
    if config["init_from"] and path.resolve().is_relative_to(Path(config["init_from"]).resolve()):
        raise InputError(f"{key} lies in init_from, which is never written to. Choose another.")


def _unused_directory(path: Path) -> Path:
    """Create `path`, or else `path_2` and so on: two launches in one second never share one."""
    for number in itertools.count(1):
        candidate = path if number == 1 else path.with_name(f"{path.name}_{number}")
        with suppress(FileExistsError):
            candidate.mkdir(parents=True)
            return candidate
    raise AssertionError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process dies, so none is ever stale."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise InputError(f"{folder} is in use by another trainkit process.") from None
    try:
        yield
    finally:
        lock.release()


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"

    @classmethod
    def open(cls, path: Path) -> RunDirectory:
        run = cls(path.expanduser().absolute())
        if not run.exists():
            raise InputError(f"{path} is not a run's directory: it lacks run.json or config.yaml.")
        refuse_escapes(run.path)
        check_format(run.facts().get("format"), path)
        return run

    def exists(self) -> bool:
        return (self.path / "run.json").is_file() and (self.path / "config.yaml").is_file()

    def create(self, config: Config, **facts: Any) -> None:
        taken = [name for name in CONTENTS if os.path.lexists(self.path / name)]
        if taken and taken != ["run.json"]:  # which is all that a launch killed right here leaves
            raise InputError(f"{self.path} is not a run, but holds {taken[0]}. Choose another hydra.run.dir.")
        versions = {name: metadata.version(name) for name in LIBRARIES} | {
            "python": platform.python_version()
        }
        facts |= {"cwd": str(Path.cwd()), "command": sys.argv, "versions": versions, "git": _git_state()}
        write_json(self.path / "run.json", {"format": FORMAT, **facts, "changes": []})
        write_config(self.path / "config.yaml", config)

    def erase(self) -> None:
        """Undo `create`, for a run that was refused before its first step."""
        for name in (*CONTENTS, ".lock"):
            remove(self.path / name)
        with suppress(OSError):
            self.path.rmdir()

    def config(self) -> Config:
        return read_config(self.path / "config.yaml")

    def facts(self) -> dict[str, Any]:
        return read_json(self.path / "run.json")

    def add_facts(self, **facts: Any) -> None:
        write_json(self.path / "run.json", self.facts() | facts)

    def result(self) -> dict[str, Any]:
        path = self.path / "result.json"
        return read_json(path) if path.exists() else {"status": "running", "step": 0, "valid": {}, "test": {}}

    def has_begun(self) -> bool:
        return any((self.path / name).exists() for name in ("result.json", "checkpoints", "metrics.jsonl"))

    def begin(self, **values: Any) -> None:
        write_json(self.path / "result.json", {"status": "running", **values, "test": {}})

    def update_result(self, **values: Any) -> dict[str, Any]:
        result = self.result() | values
        write_json(self.path / "result.json", result)
        return result


def _git_state() -> dict[str, Any] | None:
    try:
        command = [
            "git",
            "--no-optional-locks",
            "describe",
            "--always",
            "--dirty",
            "--abbrev=40",
            "--exclude=*",
        ]
        state = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except OSError, subprocess.SubprocessError:
        return None
    return {"commit": state.removesuffix("-dirty"), "dirty": state.endswith("-dirty")}
