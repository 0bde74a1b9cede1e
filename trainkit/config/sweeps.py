"""What `trainkit train -m` asks for: the values to try, and Hydra's launcher, sweeper and directory."""

import itertools
import math
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trainkit.config.compose import OUTPUTS, Job, compose, composed
from trainkit.config.dimensions import MOST_JOBS, dimension
from trainkit.config.overrides import Override
from trainkit.errors import InputError, suggest
from trainkit.runs.sweep import Dimension
from trainkit.settings import Config, flatten

BASIC_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"


@dataclass
class Request:
    name: str
    arguments: list[str]
    """Those that every job shares."""
    swept: list[str]
    """The others, which `dimensions` stand for."""
    dimensions: list[Dimension]
    directory: Path
    chosen: bool
    numbered: bool
    """Whether the jobs' folders are 0, 1 and so on."""
    launcher: Config
    sweeper: Config

    def job(self, number: int, arguments: list[str]) -> tuple[Job, str]:
        """One job, and its folder within the sweep's."""
        place = [f"hydra.job.{key}={number}" for key in ("num", "id")]
        job = compose([*self.arguments, *arguments, *place, "hydra.run.dir=./${hydra.sweep.subdir}"])
        return job, str(job.directory.relative_to(Path.cwd()))

    def takers(self, arguments: list[str], numeric: list[Dimension]) -> dict[str, list[str]]:
        """The keys that get each number. Hydra carries a placeholder wherever it would carry the number."""
        holes = {each.name: f"<searched {each.name}>" for each in numeric}
        job, _ = self.job(0, [*arguments, *(f"{name}='{hole}'" for name, hole in holes.items())])
        takers: dict[str, list[str]] = {name: [] for name in holes}
        for (key, value), (name, hole) in itertools.product(flatten(job.draft.values).items(), holes.items()):
            if value == hole:
                takers[name].append(key)
            elif hole in str(value):
                raise InputError(f"{key} is computed from {name.lstrip('+')}, which a search cannot follow.")
        return takers


def request(arguments: list[str]) -> Request:
    last = {Override.parse(argument).key: argument for argument in arguments}  # The last word wins.
    if "hydra.run.dir" in last:
        raise InputError("hydra.run.dir is for a single run. A sweep goes in hydra.sweep.dir.")
    parsed = {argument: dimension(argument) for argument in last.values()}
    first = [f"{found.name}={found.landmarks()[0]}" if found else text for text, found in parsed.items()]
    with composed([Override.parse(argument) for argument in first]) as (config, _):
        hydra = config.hydra
        raw, launcher, sweeper = _plain(hydra.sweep, False), _part(hydra, "launcher"), _part(hydra, "sweeper")
        name, directory = str(hydra.job.name), Path(str(hydra.sweep.dir)).expanduser().absolute()
    for key, value in (sweeper.get("params") or {}).items():
        if key.lstrip("+") not in last and sweeper["_target_"] in (BASIC_SWEEPER, "optuna"):
            parsed[f"{key}={value}"] = dimension(f"{key}={value}")
    return Request(
        name=name,
        arguments=[argument for argument, found in parsed.items() if not found],
        swept=[_for_plugin(argument, found) for argument, found in parsed.items() if found],
        dimensions=[found for found in parsed.values() if found],
        directory=directory,
        chosen=raw["dir"] != OUTPUTS,
        numbered=raw["subdir"] == "${hydra.job.num}",
        launcher=launcher,
        sweeper=sweeper,
    )


def grid(dimensions: list[Dimension]) -> list[dict[str, str]]:
    """Every combination in Hydra's order: the last key changes fastest."""
    if (count := math.prod(each.size for each in dimensions)) > MOST_JOBS:
        raise InputError(
            f"That is {count:,} jobs, and a sweep holds {MOST_JOBS:,}. Try hydra/sweeper=optuna."
        )
    combinations = itertools.product(*(each.values() for each in dimensions))
    return [dict(zip((each.name for each in dimensions), values, strict=True)) for values in combinations]


def _for_plugin(argument: str, found: Dimension) -> str:
    """A sweeper plugin reads the argument with Hydra's parser, so a reordered range is spelled out."""
    if found.choices and "range(" in argument:
        return f"{found.name}=choice({','.join(found.choices)})"
    return argument


def _part(hydra: DictConfig, name: str) -> Config:
    """The launcher's or the sweeper's settings. An override may add any key, so its schema must be asked."""
    settings, schema = _plain(hydra[name]), OmegaConf.get_type(hydra[name])
    if is_dataclass(schema):
        known = {field.name for field in fields(schema)} | ({"n_jobs"} if name == "launcher" else set())
        if key := min(settings.keys() - known, default=None):
            raise InputError(f"Unknown key hydra.{name}.{key}. {suggest(key, known - {'_target_'})}")
    if "submitit_folder" in settings:  # It follows the sweep, whose own place is not settled yet.
        settings["submitit_folder"] = _plain(hydra[name], False)["submitit_folder"]
    return settings


def _plain(node: Any, resolve: bool = True) -> Config:
    content: Any = OmegaConf.to_container(node, resolve=resolve)
    return content
