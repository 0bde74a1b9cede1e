"""What happens in a job's own process."""

import sys
import traceback
from contextlib import suppress
from pathlib import Path

from trainkit.commands.train import resume
from trainkit.engine.signals import handled, interrupt
from trainkit.errors import InputError, Interrupted, RunError
from trainkit.runs.directory import RunDirectory
from trainkit.runs.lock import in_use, locked
from trainkit.runs.sweep import Sweep
from trainkit.sweep.search import should_prune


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
    with suppress(InputError, OSError):  # The sweep tries again, and tells.
        mark_failed(sweep.run(number), reason)
    print(f"error: {reason}", file=sys.stderr)
    return 1


def mark_failed(run: RunDirectory, reason: str) -> None:
    if not in_use(run.path):  # If another process has the run, it has not failed.
        with locked(run.path):
            if run.result().status != "finished":
                run.update_result(status="failed", error=reason)
