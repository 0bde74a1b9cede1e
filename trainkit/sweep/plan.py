"""From a request to the checked configuration of each job. Nothing is written here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trainkit.commands.changes import check_for_resume
from trainkit.config.dimensions import Dimension
from trainkit.config.draft import Draft
from trainkit.config.overrides import FILES, PATHS, Override
from trainkit.config.schema import check, check_trainer, refuse_within_source
from trainkit.config.signatures import convert
from trainkit.config.sweeps import Request, grid
from trainkit.errors import InputError, suggest
from trainkit.settings import Config, Trainer, difference, direction, flatten
from trainkit.sweep.store import Blueprint, Search, SearchSettings, Template, check_folders
lazy from trainkit.data.paths import matches


def arguments_of(values: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]


@contextmanager
def blamed(values: dict[str, str]) -> Iterator[None]:
    """Say which job a refusal is about."""
    try:
        yield
    except InputError as error:
        where = f"In the job with {' '.join(arguments_of(values))}: " if values else ""
        raise InputError(f"{where}{error}") from None


def plan_jobs(request: Request, combinations: list[dict[str, str]], first: int = 0) -> dict[str, Blueprint]:
    """Each job under the name of its folder."""
    jobs = [_plan_job(request, number, values) for number, values in enumerate(combinations, first)]
    check_folders(request.directory, [folder for folder, _ in jobs])
    return dict(jobs)


def _plan_job(request: Request, number: int, values: dict[str, str]) -> tuple[str, Blueprint]:
    with blamed(values):
        job, folder = request.job(number, arguments_of(values))
        check_trainer(job.draft)  # before torch is imported
        config = check(job.draft, request.directory)
        direction(Trainer(**config["trainer"]))
        refuse_within_source(request.directory, config, "hydra.sweep.dir")
    own = [argument for argument in job.arguments if not argument.lstrip("+~").startswith("hydra")]
    return folder, Blueprint(
        values=values, config=config, name=job.name, overrides=own, own_files=job.own_files
    )


def settings_of[Model: BaseModel](model: type[Model], given: Config, prefix: str) -> Model:
    """Hydra's keys under `prefix`, checked as strictly as a run's own."""
    fields, checked = model.model_fields, {}
    for name, value in given.items():
        if name not in fields:
            raise InputError(f"Unknown key {prefix}.{name}. {suggest(name, fields)}")
        try:
            checked[name] = convert(value, fields[name].rebuild_annotation())
        except ValueError as error:
            raise InputError(f"{prefix}.{name}={value!r} {error}{'.' * (str(error)[-1] != '?')}") from None
    if missing := [name for name, field in fields.items() if field.is_required() and name not in given]:
        raise InputError(f"{prefix}.{missing[0]} needs a value.")
    return model(**checked)


def plan_search(request: Request, settings: SearchSettings) -> tuple[Search, list[Blueprint]]:
    """A search that can make any trial without Hydra, and the configurations that were checked for it."""
    if not request.dimensions:
        raise InputError("There is nothing to search. Give a range, as 'optimizer.lr=interval(0.001,0.01)'.")
    if not request.numbered:
        raise InputError("The trials of a search are numbered, so hydra.sweep.subdir cannot be set.")
    numeric = [each for each in request.dimensions if _takes_numbers(each)]
    start = {each.name: each.landmarks()[0] for each in numeric}
    templates, checked = [], []
    for others in grid([each for each in request.dimensions if each not in numeric]):
        base = _plan_job(request, 0, others | start)[1]
        template = Template(**dict(base), takers={})
        checked.append(base)
        for each in numeric:
            probes = [_plan_job(request, 0, base.values | {each.name: v})[1] for v in each.landmarks()[1:]]
            template.takers[each.name] = _takers(each, base, probes)
            checked += probes
        templates.append(template)
    return Search(settings=settings, dimensions=request.dimensions, templates=templates), checked


def _takes_numbers(dimension: Dimension) -> bool:
    values = (Override.parse(dimension.argument(text)).value for text in dimension.landmarks())
    return dimension.key not in PATHS and all(type(value) in (int, float) for value in values)


def _takers(dimension: Dimension, base: Blueprint, probes: list[Blueprint]) -> list[str]:
    """The keys that follow a number, found by changing it."""
    if (
        not dimension.choices
        and dimension.step is None
        and type(flatten(base.config).get(dimension.key)) is int
    ):
        whole = f"int(interval({dimension.low:g},{dimension.high:g}))"
        raise InputError(f"{dimension.key} takes whole numbers. Search it as {whole}.")
    keys = {dimension.key: None}
    for probe in probes:
        changes = difference(base.config, probe.config)
        for key, pair in changes.items():
            if pair != changes.get(dimension.key):
                raise InputError(f"{key} is computed from {dimension.key}, which a search cannot follow.")
            keys[key] = None
    return list(keys)


def plan_trial(search: Search, values: dict[str, str], sweep: Path) -> Blueprint:
    for template in search.templates:
        if all(
            values.get(name) == text for name, text in template.values.items() if name not in template.takers
        ):
            break
    else:
        raise InputError(f"{sweep} is damaged: it has no configuration for {' '.join(arguments_of(values))}.")
    numbers = [f"{key}={values.get(name)}" for name, keys in template.takers.items() for key in keys]
    with blamed(values):
        config = check(Draft.amend(template.config, str(sweep), numbers), sweep)
    shared = [argument for argument in template.overrides if argument.partition("=")[0] not in values]
    made: dict[str, Any] = {"values": values, "config": config, "overrides": shared + arguments_of(values)}
    return Blueprint(**made, name=template.name, own_files=template.own_files)


def amended(config: Config, arguments: list[str], sweep: Path) -> Config:
    """A stored configuration with a resume's overrides. None of the sweep's files is imported."""
    draft = Draft.amend(config, str(sweep), arguments)
    check_trainer(draft)
    changed = check(draft, sweep)
    check_for_resume(config, changed)
    return changed


def check_comparable(jobs: list[Blueprint], settings: SearchSettings) -> None:
    trainers = [Trainer(**job.config["trainer"]) for job in jobs]
    if len({(each.monitor, direction(each)) for each in trainers}) > 1 or trainers[0].monitor is None:
        raise InputError("A search compares its trials, so all need the same trainer.monitor.")
    if settings.pruner != "none" and any(each.processes > 1 for each in trainers):
        raise InputError("Trials with trainer.processes cannot be pruned. Add hydra.sweeper.pruner=none.")


def check_files(config: Config) -> None:
    """The least that can be known of a job's data without reading it."""
    settings = flatten(config)
    for key in FILES:
        names = settings.get(key) or []
        for name in names if isinstance(names, list) else [names]:
            if str(name).startswith("/") and not (Path(name).exists() or matches(Path(name), "*")):
                raise InputError(f"No such file: {name} ({key})")


def essence(search: Search | None) -> object:
    """What makes two searches the same, whatever their budgets and shares of the cores."""
    if search is None:
        return None
    configs = [flatten(template.config) | {"trainer.threads": None} for template in search.templates]
    return search.settings.model_dump(exclude={"n_trials"}), search.dimensions, configs
