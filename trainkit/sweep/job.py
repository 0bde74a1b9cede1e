"""What happens in a job's own process."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from trainkit.commands.train import resume
from trainkit.engine.signals import handled, interrupt
from trainkit.errors import InputError, Interrupted, RunError
from trainkit.runs.directory import RunDirectory
from trainkit.runs.lock import locked
from trainkit.runs.sweep import Sweep
from trainkit.sweep.search import should_prune

TICKET = ".launch"
"""Holds the id of the launch that may run jobs. It reaches jobs on other machines, where no signal can."""


def run_job(path: Path, number: int) -> int:
    """Train a stored job, and return an exit status. The reason for a failure goes into its result."""
    sweep = Sweep.open(path)
    search = sweep.record.search

    def prune(step: int, score: float | None) -> bool:
        if search is None or search.settings.pruner == "none":
            return False
        return should_prune(Sweep.open(path), search.settings, number)  # opened again, for the newer trials

    try:
        with handled(interrupt):
            resume(sweep.folder(number), sweep.record.jobs[number].changes, prune)
        return 0
    except Interrupted as interruption:
        return interruption.status
    except (InputError, RunError) as error:
        reason = str(error)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        reason = f"It called sys.exit({error.code!r})." if isinstance(error, SystemExit) else repr(error)
    print(f"error: {reason}", file=sys.stderr)
    mark_failed(sweep.run(number), reason)
    return 1


def mark_failed(run: RunDirectory, reason: str) -> None:
    with suppress(InputError, OSError), locked(run.path):  # If another process has it, it has not failed.
        if run.result().status != "finished":
            run.update_result(status="failed", error=reason)


def run_remote_job(path: Path, ticket: str, number: int) -> int:
    """`run_job` where a Hydra launcher has put it."""
    over, warned = threading.Event(), threading.Event()

    def is_wanted() -> bool:
        try:
            return (path / TICKET).read_text() == ticket
        except FileNotFoundError:
            return False

    def watch() -> None:
        while not over.wait(0.5):
            if warned.is_set() or not is_wanted():
                os.kill(os.getpid(), signal.SIGTERM)
                return

    if not is_wanted():
        return 143
    # submitit warns of a time limit or a preemption by SIGUSR2, and requeues at once. The run saves first.
    requeue = signal.signal(signal.SIGUSR2, lambda *_: warned.set())
    threading.Thread(target=watch, daemon=True).start()
    status = run_job(path, number)
    over.set()
    signal.signal(signal.SIGUSR2, requeue)
    if warned.is_set() and status > 128:
        signal.raise_signal(signal.SIGUSR2)
    return status
