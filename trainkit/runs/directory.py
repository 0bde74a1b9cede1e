"""A run's directory, and the files in it."""

import itertools
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trainkit.errors import InputError, RunError
from trainkit.files import remove, whereabouts, write_json
from trainkit.runs.facts import Facts
from trainkit.runs.format import (
    read_config,
    read_json,
    read_versioned,
    refuse_escapes,
    validated,
    write_config,
)
from trainkit.runs.lock import in_use
from trainkit.runs.result import Result
from trainkit.settings import Config

CONTENTS = (
    *("config.yaml", "result.json", "metrics.jsonl", "train.log", "curves.png"),
    *("tensorboard", "checkpoints", "model", "reports", "loggers.json", "run.json"),
)


def make_directory(path: Path, reuse: bool) -> Path:
    """The directory of a run or a sweep. Unless it may be reused, it is `path`, `path_2` or the next free."""
    try:
        for number in itertools.count(1):
            candidate = path if number == 1 else path.with_name(f"{path.name}_{number}")
            try:
                candidate.mkdir(parents=True, exist_ok=reuse)
                break
            except FileExistsError:
                if reuse:
                    raise
    except OSError as error:
        raise InputError(f"Cannot make the directory {path}: {error.strerror}") from None
    return candidate


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    @property
    def path(self) -> Path:
        if self._descriptor is not None:
            self._path = whereabouts(self._descriptor, self._path)
        return self._path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @contextmanager
    def followed(self) -> Iterator[None]:
        """Within this, `path` is wherever the directory has been moved to."""
        start, self._descriptor = self._path, os.open(self._path, os.O_RDONLY)
        try:
            yield
        except (OSError, InputError, RunError) as error:
            if not self.exists():
                raise RunError(
                    f"{start} was deleted, or moved to another disk, while it trained. "
                    "If it was moved, resume it where it is now."
                ) from None
            if self.path != start:
                raise RunError(
                    f"{start} was moved, and then stopped: {error}\n"
                    f"To go on: trainkit resume {shlex.quote(str(self.path))}"
                ) from None
            raise
        finally:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    @classmethod
    def open(cls, path: Path) -> RunDirectory:
        run = cls(path.expanduser().absolute())
        if (run.path / "state.safetensors").exists():
            raise InputError(
                f"{path} is a checkpoint. Name its run, or start a new one from it by init_from."
            )
        if (run.path / "sweep.json").exists():
            raise InputError(f"{path} is a sweep. Name one of its runs, which `trainkit runs` ranks.")
        if not run.exists():
            raise InputError(f"{path} is not a run's directory: it lacks run.json or config.yaml.")
        refuse_escapes(run.path)
        run.facts()  # which refuses a later format
        return run

    def exists(self) -> bool:
        return (self.path / "run.json").is_file() and (self.path / "config.yaml").is_file()

    def has_begun(self) -> bool:
        return any((self.path / name).exists() for name in ("result.json", "checkpoints", "metrics.jsonl"))

    def create(self, config: Config, facts: Facts | None = None) -> None:
        taken = [name for name in CONTENTS if os.path.lexists(self.path / name)]
        if taken and taken != ["run.json"]:  # which is all that a launch killed right here leaves
            raise InputError(f"{self.path} is not a run, but holds {taken[0]}. Choose another hydra.run.dir.")
        write_json(self.path / "run.json", (facts or Facts()).model_dump())
        write_config(self.path / "config.yaml", config)

    def erase(self) -> None:
        """Undo `create`, for a run that was refused before its first step."""
        for name in (*CONTENTS, ".lock"):
            remove(self.path / name)
        with suppress(OSError):
            self.path.rmdir()

    def config(self) -> Config:
        return read_config(self.path / "config.yaml")

    def facts(self) -> Facts:
        return read_versioned(Facts, self.path / "run.json")

    def update_facts(self, **values: Any) -> None:
        write_json(self.path / "run.json", self.facts().model_copy(update=values).model_dump())

    def result(self) -> Result:
        path = self.path / "result.json"
        return validated(Result, read_json(path), path) if path.exists() else Result()

    def write_result(self, result: Result) -> None:
        write_json(self.path / "result.json", result.plain())

    def update_result(self, **values: Any) -> None:
        self.write_result(self.result().model_copy(update=values))

    def state(self) -> Result:
        """The result as an onlooker sees it, who can tell that a run has yet to start or was killed."""
        busy = in_use(self.path)  # first, or a run that ends between the two looks would pass for killed
        result = self.result()
        if result.status == "running" and not busy and not in_use(self.path):
            result.status = "killed" if (self.path / "result.json").exists() else "pending"
        return result

    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, without any line that a kill cut short."""
        rows = []
        with suppress(FileNotFoundError), (self.path / "metrics.jsonl").open("rb") as file:
            for line in file:
                with suppress(ValueError, RecursionError):
                    rows.append(json.loads(line))
        return rows
