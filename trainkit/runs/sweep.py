"""A sweep's directory: sweep.json, and a run's directory for each job.

Each job's configuration is stored checked and plain, so a sweep goes on without its recipe.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Literal

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, PositiveInt

from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.runs.directory import RunDirectory, make_directory
from trainkit.runs.facts import Facts
from trainkit.runs.format import FORMAT, read_versioned
from trainkit.runs.result import Result
from trainkit.settings import Config, described, difference

FILE = "sweep.json"

type Slots = PositiveInt | Literal[-1]
"""How many jobs run at once. -1 is one for each GPU, or else for each core."""


class Dimension(BaseModel):
    """A key with its choices, or else with the numbers from `low` to `high`, both included."""

    name: str
    """The key as it was typed, with any plus."""
    choices: list[str] = []
    low: int | FiniteFloat = 0
    high: int | FiniteFloat = 0
    step: int | FiniteFloat | None = None
    log: bool = False

    @property
    def key(self) -> str:
        return self.name.lstrip("+")

    @property
    def size(self) -> int:
        if self.choices:
            return len(self.choices)
        if self.step is None:
            raise InputError(
                f"{self.key} is an interval, which no grid can cover. List its values, "
                "or search it: hydra/sweeper=optuna, with the sampler tpe or random."
            )
        return round((self.high - self.low) / self.step) + 1

    def values(self) -> list[str]:
        return self.choices or [self.value(place) for place in range(self.size)]

    def value(self, place: int) -> str:
        """Counted in decimal, where -0.3 + 3 * 0.1 is 0."""
        exact = Decimal(str(self.low)) + place * Decimal(str(self.step))
        whole = isinstance(self.low, int) and isinstance(self.step, int)
        return written(int(exact) if whole else float(exact))

    def landmarks(self) -> list[str]:
        """The values that stand for all others when a search is checked."""
        return self.choices or [written(self.low), written(self.high)]


def written(value: float) -> str:
    """Without the error of binary fractions: 0.3, not 0.30000000000000004."""
    return str(value if isinstance(value, int) else float(f"{value:.12g}"))


class JobSpec(BaseModel):
    """All that makes a run's directory."""

    values: dict[str, str]
    """The swept keys, each with its value as an override writes it."""
    config: Config
    name: str
    overrides: list[str]
    own_files: list[str]


class StoredJob(JobSpec):
    folder: str
    changes: list[str] = []
    """Overrides given to `trainkit resume` that this job has not run to its end with."""


class SearchSettings(BaseModel):
    """The keys under `hydra.sweeper`, which conf/hydra/sweeper/optuna.yaml explains."""

    sampler: Literal["tpe", "random", "grid"]
    n_trials: PositiveInt
    n_startup_trials: NonNegativeInt
    seed: NonNegativeInt
    pruner: Literal["halving", "median", "none"]
    grace: PositiveInt


class Template(JobSpec):
    """A search's configuration for one combination of all that is not a number."""

    takers: dict[str, list[str]]
    """For each key that takes numbers, the keys that get its value: itself, and any that refer to it."""


class Search(BaseModel):
    settings: SearchSettings
    dimensions: list[Dimension] = []
    templates: list[Template] = []


class Record(BaseModel):
    """sweep.json."""

    format: int = FORMAT
    name: str
    cwd: str
    """Where the jobs' overrides were typed."""
    n_jobs: Slots
    launcher: Config | None = None
    """The settings of a Hydra launcher, if the jobs go through one."""
    search: Search | None = None
    jobs: list[StoredJob] = []


@dataclass
class Sweep:
    path: Path
    record: Record

    @staticmethod
    def is_at(path: Path) -> bool:
        return (path.expanduser() / FILE).is_file()

    @classmethod
    def open(cls, path: Path) -> Sweep:
        path = path.expanduser().absolute()
        for entry in path.iterdir():
            if entry.is_symlink() and not entry.resolve().is_relative_to(path.resolve()):
                raise InputError(f"{entry} is a link that leads out of {path}. Replace it with a copy.")
        sweep = cls(path, read_versioned(Record, path / FILE))
        check_folders(path, [job.folder for job in sweep.record.jobs])
        return sweep

    def save(self) -> None:
        write_json(self.path / FILE, self.record.model_dump())

    def folder(self, number: int) -> Path:
        return self.path / self.record.jobs[number].folder

    def run(self, number: int) -> RunDirectory:
        return RunDirectory(self.folder(number))

    def state(self, number: int) -> Result:
        return self.run(number).state()

    def add(self, jobs: dict[str, JobSpec]) -> list[int]:
        """Enter each job under the folder named, unless it is there already. Returns their numbers."""
        entries = self.record.jobs
        numbers = {entry.folder: number for number, entry in enumerate(entries)}
        check_folders(self.path, [*numbers, *(folder for folder in jobs if folder not in numbers)])
        for folder, job in jobs.items():
            run = RunDirectory(self.path / folder)
            if folder in numbers:
                _check_same(run.path, entries[numbers[folder]].config, job.config)
                continue
            if run.exists():
                _check_same(run.path, run.config(), job.config)
            elif run.path.exists() and (run.path.is_file() or any(run.path.iterdir())):
                raise InputError(f"{run.path} is in the way of a job. Choose another hydra.sweep.dir.")
            numbers[folder] = len(entries)
            entries.append(StoredJob(**dict(job), folder=folder))
        self.save()
        return [numbers[folder] for folder in jobs]

    def make(self, number: int) -> RunDirectory:
        """A job's directory, made now if it is new or has been deleted."""
        job, run = self.record.jobs[number], self.run(number)
        if not run.exists():
            make_directory(run.path, reuse=True)
            facts = Facts.now(
                name=job.name, overrides=job.overrides, own_files=job.own_files, cwd=self.record.cwd
            )
            run.create(job.config, facts)
        return RunDirectory.open(run.path)


def sweep_of(run: Path) -> Path | None:
    """The directory of the sweep that has this run among its jobs, if one does."""
    run = run.expanduser().resolve()
    for folder in filter(Sweep.is_at, run.parents):
        with suppress(InputError):
            if any(folder / job.folder == run for job in read_versioned(Record, folder / FILE).jobs):
                return folder
    return None


def _check_same(path: Path, stored: Config, wanted: Config) -> None:
    changes = difference(stored, wanted)
    changes.pop("trainer.threads", None)  # A job keeps the share of the cores that it began with.
    if changes:
        raise InputError(
            "\n  ".join([f"{path} holds a job with another configuration:", *described(changes)])
            + "\nChoose another hydra.sweep.dir."
        )


def check_folders(sweep: Path, folders: list[str]) -> None:
    """Each job needs a folder of its own inside the sweep."""
    root = sweep.resolve()
    for folder in folders:
        parts = PurePath(folder).parts
        if (
            not parts
            or "\0" in folder
            or any(part in ("/", "..", FILE) or len(part.encode()) > 255 for part in parts)
            or not (root / folder).resolve().is_relative_to(root)
        ):
            raise InputError(f"{folder!r} cannot be a job's folder inside {sweep}.")
    for one, other in itertools.pairwise(sorted(map(PurePath, folders))):
        if other.is_relative_to(one):
            raise InputError(
                f"Two jobs would share the folder {one}. Add ${{hydra.job.num}} to hydra.sweep.subdir."
            )
