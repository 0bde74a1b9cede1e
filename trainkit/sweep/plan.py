"""From a request to the checked configuration of each job. Nothing is written here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from trainkit.config.draft import Draft
from trainkit.config.overrides import FILES, PATHS, Override
from trainkit.config.schema import check, check_trainer, refuse_within_source
from trainkit.config.signatures import convert
from trainkit.config.sweeps import Request, grid
from trainkit.errors import InputError, suggest
from trainkit.runs.sweep import Dimension, JobSpec, Search, SearchSettings, Template, check_folders
from trainkit.settings import Config, Trainer, direction, flatten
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


def plan_jobs(request: Request, combinations: list[dict[str, str]], first: int = 0) -> dict[str, JobSpec]:
    """Each job under the name of its folder."""
    jobs = [_plan_job(request, number, values) for number, values in enumerate(combinations, first)]
    check_folders(request.directory, [folder for folder, _ in jobs])
    return dict(jobs)


def _plan_job(request: Request, number: int, values: dict[str, str]) -> tuple[str, JobSpec]:
    with blamed(values):
        job, folder = request.job(number, arguments_of(values))
        check_trainer(job.draft)  # before torch is imported
        config = check(job.draft, request.directory)
        direction(Trainer(**config["trainer"]))
        refuse_within_source(request.directory, config, "hydra.sweep.dir")
    own = [argument for argument in job.arguments if not argument.lstrip("+~").startswith("hydra")]
    spec = JobSpec(values=values, config=config, name=job.name, overrides=own, own_files=job.own_files)
    return folder, spec


def settings_of[Model: BaseModel](model: type[Model], given: Config, prefix: str) -> Model:
    """Hydra's keys under `prefix`, checked as strictly as a run's own."""
    fields, checked = model.model_fields, {}
    for name, value in given.items():
        if name not in fields:
            raise InputError(f"Unknown key {prefix}.{name}. {suggest(name, fields)}")
        try:
            checked[name] = convert(value, fields[name].rebuild_annotation())
        except ValueError as error:
            ending = "" if str(error).endswith("?") else "."
            raise InputError(f"{prefix}.{name}={value!r} {error}{ending}") from None
    if missing := [name for name, field in fields.items() if field.is_required() and name not in given]:
        raise InputError(f"{prefix}.{missing[0]} needs a value.")
    return model(**checked)


def plan_search(request: Request, settings: SearchSettings) -> tuple[Search, list[JobSpec]]:
    """A search that can make any trial without Hydra, and the configurations that were checked for it."""
    if not request.dimensions:
        raise InputError("There is nothing to search. Give a range, as 'optimizer.lr=interval(0.001,0.01)'.")
    if not request.numbered:
        raise InputError("The trials of a search are numbered, so hydra.sweep.subdir cannot be set.")
    numeric = [each for each in request.dimensions if _takes_numbers(each)]
    start = {each.name: each.landmarks()[0] for each in numeric}
    search, checked = Search(settings=settings, dimensions=request.dimensions), []
    for others in grid([each for each in request.dimensions if each not in numeric]):
        _, base = _plan_job(request, 0, others | start)
        search.templates.append(Template(**dict(base), takers=request.takers(arguments_of(others), numeric)))
        checked.append(base)
        for each in numeric:
            if not each.choices and each.step is None and type(flatten(base.config).get(each.key)) is int:
                whole = f"int(interval({each.low:g},{each.high:g}))"
                raise InputError(f"{each.key} takes whole numbers. Search it as {whole}.")
            for value in each.landmarks()[1:]:
                checked.append(plan_trial(search, base.values | {each.name: value}, request.directory))
    return search, checked


def _takes_numbers(dimension: Dimension) -> bool:
    values = (Override.parse(f"{dimension.name}={text}").value for text in dimension.landmarks())
    return dimension.key not in PATHS and all(type(value) in (int, float) for value in values)


def plan_trial(search: Search, values: dict[str, str], sweep: Path) -> JobSpec:
    for template in search.templates:
        fixed = template.values.keys() - template.takers.keys()
        if all(values.get(name) == template.values[name] for name in fixed):
            break
    else:
        raise InputError(f"{sweep} is damaged: it has no configuration for {' '.join(arguments_of(values))}.")
    numbers = [f"{key}={values.get(name)}" for name, keys in template.takers.items() for key in keys]
    with blamed(values):
        config = check(Draft.amend(template.config, str(sweep), numbers), sweep)
    shared = [argument for argument in template.overrides if argument.partition("=")[0] not in values]
    own = {"values": values, "config": config, "overrides": shared + arguments_of(values)}
    return JobSpec.model_validate(dict(template) | own)


def check_comparable(jobs: list[JobSpec], settings: SearchSettings) -> None:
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
