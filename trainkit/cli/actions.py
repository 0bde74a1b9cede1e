"""One function for each command. Each imports only what it needs, since torch takes seconds."""

import atexit
import gc
import json
import sys
from argparse import Namespace
from contextlib import closing, redirect_stdout

from trainkit.config import places
from trainkit.errors import InputError
from trainkit.report.logs import Screen, logging_to
from trainkit.report.summary import facts_table, metrics_table
from trainkit.report.text import printable, short_path


def train(options: Namespace) -> None:
    if options.multirun and options.cfg:
        raise InputError("--cfg shows one job. Leave out -m, and give each key one value.")
    if (options.multirun or "hydra.mode=MULTIRUN" in options.overrides) and not options.cfg:
        return _sweep(options.overrides)
    from trainkit.commands.train import train_job
    from trainkit.config.compose import compose, show

    if options.cfg:
        print(show(options.overrides, options.cfg, options.resolve), end="")
    elif (job := compose(options.overrides)).multirun:
        _sweep(options.overrides)
    else:
        train_job(job)
    return None


def _sweep(arguments: list[str]) -> None:
    from trainkit.sweep.nursery import Nursery

    # This process only plans and waits. Collections over torch's objects would cost it half a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    with closing(Nursery()) as nursery:
        from trainkit.sweep.start import start

        start(arguments, nursery)


def resume(options: Namespace) -> None:
    from trainkit.commands import train
    from trainkit.sweep.nursery import Nursery
    from trainkit.sweep.store import Sweep

    if not Sweep.is_at(options.dir):
        train.resume(options.dir, options.overrides)
        return
    with closing(Nursery()) as nursery:
        from trainkit.sweep.resume import resume

        resume(options.dir, options.overrides, nursery)


def check(options: Namespace) -> None:
    from trainkit.config.compose import compose
    from trainkit.config.schema import check_trainer

    job = compose(options.overrides)
    check_trainer(job.draft)
    from trainkit.commands.check import rehearse

    rehearse(job, Screen())


def evaluate(options: Namespace) -> None:
    from trainkit.commands.trained import Trained

    with logging_to(Screen(stderr=True)), redirect_stdout(sys.stderr):
        split, metrics = Trained(options.dir, options.overrides).evaluate()
    if options.json:
        print(json.dumps(metrics))
    else:
        Screen().print(metrics_table({split: metrics}))


def predict(options: Namespace) -> None:
    from trainkit.commands.trained import predict

    with logging_to(Screen(stderr=True)):
        predict(options.dir, options.overrides, options.input, options.output)


def export(options: Namespace) -> None:
    from trainkit.commands.trained import Trained

    with logging_to(Screen(stderr=True)):
        Trained(options.dir, []).export(options.out)
    print(printable(f"Exported. Next: trainkit predict {short_path(options.out.absolute())}"))


def runs(options: Namespace) -> None:
    from trainkit.sweep.leaderboard import Leaderboard
    from trainkit.sweep.runs import find_runs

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
    from trainkit.sweep.plot import plot

    with logging_to(Screen(stderr=True)):
        print(printable(plot(options.dirs, options.output, options.metric)))


def recipes(options: Namespace) -> None:
    lines = {
        name: places.description(path) + ("" if places.is_built_in(path) else f" ({short_path(path)})")
        for name, path in sorted(places.options("recipes").items())
    }
    Screen().print(facts_table(lines, indent=0, style="bold cyan"), soft_wrap=True)


def new(options: Namespace) -> None:
    from trainkit.commands.new import write_starter

    write_starter(options.name)


def completion(options: Namespace) -> None:
    from argcomplete import shellcode

    print(shellcode(["trainkit"], shell=options.shell))


def version(options: Namespace) -> None:
    from importlib.metadata import version

    print(f"trainkit {version('trainkit')}")
