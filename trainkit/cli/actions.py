"""One function for each command. Each imports only what it needs, since torch takes seconds."""

import atexit
import gc
import json
import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout
from pathlib import Path
lazy from importlib import metadata

lazy from argcomplete import shellcode

from trainkit.config import places
from trainkit.errors import InputError
from trainkit.report.logs import Screen, logging_to
from trainkit.report.summary import facts_table, metrics_table
from trainkit.report.text import printable, short_path
lazy from trainkit.commands import clean as cleaning
lazy from trainkit.commands import evaluate as evaluating
lazy from trainkit.commands import export as exporting
lazy from trainkit.commands import predict as predicting
lazy from trainkit.commands import train as training
lazy from trainkit.commands.check import rehearse
lazy from trainkit.commands.new import write_starter
lazy from trainkit.commands.train import train_job
lazy from trainkit.config.compose import compose, show
lazy from trainkit.config.schema import check_trainer
lazy from trainkit.runs.directory import RunDirectory
lazy from trainkit.runs.finding import find_runs
lazy from trainkit.runs.latest import OUTPUTS, named
lazy from trainkit.runs.sweep import Sweep
lazy from trainkit.sweep import plot as plotting
lazy from trainkit.sweep import resume as resuming
lazy from trainkit.sweep.forkserver import ForkServer
lazy from trainkit.sweep.leaderboard import Leaderboard
lazy from trainkit.sweep.start import start


def train(options: Namespace) -> None:
    arguments = _job_arguments(options)
    if options.multirun and options.cfg:
        raise InputError("--cfg shows one job. Leave out -m, and give each key one value.")
    if options.cfg:
        print(show(arguments, options.cfg, options.resolve), end="")
    elif not (options.multirun or "hydra.mode=MULTIRUN" in arguments or (job := compose(arguments)).multirun):
        train_job(job, options.note)
    elif options.note:
        raise InputError("--note is for one run. `trainkit note DIR TEXT` gives a sweep's job its own.")
    else:
        _sweep(arguments)


def _job_arguments(options: Namespace) -> list[str]:
    """`latest` is settled once, or each job of a sweep would take the one before it."""
    arguments = [f"like={_named(options.like)}"] if options.like else []
    for argument in options.overrides:
        is_latest = argument.lstrip("+") == "init_from=latest"
        arguments.append(f"init_from={_named(Path('latest'))}" if is_latest else argument)
    return arguments


def _named(path: Path, whole_sweep: bool = False) -> Path:
    with logging_to(Screen(stderr=True)):
        return named(path, whole_sweep)


def _sweep(arguments: list[str]) -> None:
    # This process only plans and waits. Collections over torch's objects would cost it half a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    with closing(ForkServer()) as server:
        start(arguments, server)


def resume(options: Namespace) -> None:
    options.dir = _named(options.dir, whole_sweep=True)
    if not Sweep.is_at(options.dir):
        training.resume(options.dir, options.overrides)
        return
    with closing(ForkServer()) as server:
        resuming.resume(options.dir, options.overrides, server)


def check(options: Namespace) -> None:
    job = compose(_job_arguments(options))
    check_trainer(job.draft)
    rehearse(job, Screen(), lr=options.lr, overfit=options.overfit, profile=options.profile)


def evaluate(options: Namespace) -> None:
    with logging_to(Screen(stderr=True)), redirect_stdout(sys.stderr):
        split, metrics = evaluating.evaluate(named(options.dir), options.overrides, options.trust_code)
    if options.json:
        print(json.dumps(metrics))
    else:
        Screen().print(metrics_table({split: metrics}))


def predict(options: Namespace) -> None:
    with logging_to(Screen(stderr=True)):
        predicting.predict(
            named(options.dir), options.overrides, options.input, options.output, options.trust_code
        )


def export(options: Namespace) -> None:
    flags = {name: getattr(options, name) for name in ("with_data", "with_code", "trust_code")}
    with logging_to(Screen(stderr=True)):
        exporting.export(named(options.dir), options.out, options.overrides, **flags)
    print(printable(f"Exported. Next: trainkit predict {short_path(options.out.absolute())}"))


def note(options: Namespace) -> None:
    RunDirectory.open(_named(options.dir)).update_facts(note=options.text)


def clean(options: Namespace) -> None:
    with logging_to(Screen(stderr=True)):
        folder = named(options.dir or OUTPUTS)
        cleaning.clean(find_runs(folder) if options.dir or folder.is_dir() else [], options.yes)


def runs(options: Namespace) -> None:
    options.dir = _named(options.dir, whole_sweep=True)
    with logging_to(Screen(stderr=True)):
        found = find_runs(options.dir)
    if options.json:
        print(json.dumps(Leaderboard(found).records(), default=str))
    elif options.csv:
        print(Leaderboard(found).csv(), end="")
    elif found:
        Screen().print(Leaderboard(found).text(options.dir.expanduser().absolute()), soft_wrap=True)
    else:
        print(printable(f"There are no runs in {options.dir}."))


def plot(options: Namespace) -> None:
    options.dirs = [_named(path, whole_sweep=True) for path in options.dirs]
    with logging_to(Screen(stderr=True)):
        print(printable(plotting.plot(options.dirs, options.output, options.metric)))


def recipes(options: Namespace) -> None:
    lines = {
        name: places.description(path) + ("" if places.is_built_in(path) else f" ({short_path(path)})")
        for name, path in sorted(places.options("recipes").items())
    }
    Screen().print(facts_table(lines, indent=0, style="bold cyan"), soft_wrap=True)


def new(options: Namespace) -> None:
    write_starter(options.name)


def completion(options: Namespace) -> None:
    print(shellcode(["trainkit"], shell=options.shell))


def version(options: Namespace) -> None:
    print(f"trainkit {metadata.version('trainkit')}")
