"""One function for each command. Each imports only what it needs, since torch takes seconds."""

import atexit
import gc
import json
import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout
lazy from importlib import metadata

lazy from argcomplete import shellcode

from trainkit.config import places
from trainkit.errors import InputError
from trainkit.report.logs import Screen, logging_to
from trainkit.report.summary import facts_table, metrics_table
from trainkit.report.text import printable, short_path
lazy from trainkit.commands import train as training
lazy from trainkit.commands import trained
lazy from trainkit.commands.check import rehearse
lazy from trainkit.commands.new import write_starter
lazy from trainkit.commands.train import train_job
lazy from trainkit.commands.trained import Trained
lazy from trainkit.config.compose import compose, show
lazy from trainkit.config.schema import check_trainer
lazy from trainkit.runs.finding import find_runs
lazy from trainkit.runs.sweep import Sweep
lazy from trainkit.sweep import plot as plotting
lazy from trainkit.sweep import resume as resuming
lazy from trainkit.sweep.forkserver import ForkServer
lazy from trainkit.sweep.leaderboard import Leaderboard
lazy from trainkit.sweep.start import start


def train(options: Namespace) -> None:
    if options.multirun and options.cfg:
        raise InputError("--cfg shows one job. Leave out -m, and give each key one value.")
    if (options.multirun or "hydra.mode=MULTIRUN" in options.overrides) and not options.cfg:
        return _sweep(options.overrides)
    if options.cfg:
        print(show(options.overrides, options.cfg, options.resolve), end="")
    elif (job := compose(options.overrides)).multirun:
        _sweep(options.overrides)
    else:
        train_job(job)
    return None


def _sweep(arguments: list[str]) -> None:
    # This process only plans and waits. Collections over torch's objects would cost it half a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    with closing(ForkServer()) as server:
        start(arguments, server)


def resume(options: Namespace) -> None:
    if not Sweep.is_at(options.dir):
        training.resume(options.dir, options.overrides)
        return
    with closing(ForkServer()) as server:
        resuming.resume(options.dir, options.overrides, server)


def check(options: Namespace) -> None:
    job = compose(options.overrides)
    check_trainer(job.draft)
    rehearse(job, Screen())


def evaluate(options: Namespace) -> None:
    with logging_to(Screen(stderr=True)), redirect_stdout(sys.stderr):
        split, metrics = Trained(options.dir, options.overrides).evaluate()
    if options.json:
        print(json.dumps(metrics))
    else:
        Screen().print(metrics_table({split: metrics}))


def predict(options: Namespace) -> None:
    with logging_to(Screen(stderr=True)):
        trained.predict(options.dir, options.overrides, options.input, options.output)


def export(options: Namespace) -> None:
    with logging_to(Screen(stderr=True)):
        Trained(options.dir, []).export(options.out)
    print(printable(f"Exported. Next: trainkit predict {short_path(options.out.absolute())}"))


def runs(options: Namespace) -> None:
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
