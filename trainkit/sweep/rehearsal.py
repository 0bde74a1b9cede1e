"""Setting each job up as far as its first step, before any job trains.

That finds what only data and a model can show, such as a missing column, and fills the data cache.
"""

import itertools
import logging
import tempfile
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

from trainkit.config.draft import Draft
from trainkit.config.schema import check
from trainkit.config.typed import Settings
from trainkit.engine.signals import Stop
from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.report.logs import Screen, logging_to
from trainkit.runs.directory import RunDirectory
from trainkit.runs.format import read_json
from trainkit.runs.sweep import JobSpec
from trainkit.sweep.forkserver import ForkServer
from trainkit.sweep.launchers import share_cores
from trainkit.sweep.plan import blamed
lazy from trainkit.commands.assemble import assemble
lazy from trainkit.engine.world import World

log = logging.getLogger(__name__)


def rehearse(jobs: list[JobSpec], server: ForkServer, at_once: int) -> None:
    """Raise the first refusal. What the jobs have to say about their data is shown, once."""
    distinct = {repr(job.config | {"seed": 0}): job for job in jobs}.values()
    notes = dict.fromkeys((logging.INFO, f"Using your {file}") for job in jobs for file in job.own_files)
    server.preload(job.config for job in jobs)
    with Screen(stderr=True).status("Checking the jobs"):
        for batch in itertools.batched(distinct, at_once, strict=False):
            with tempfile.TemporaryDirectory(prefix="trainkit-", ignore_cleanup_errors=True) as temporary:
                folders = [Path(tempfile.mkdtemp(dir=temporary)) for _ in batch]
                futures = [
                    server.submit(partial(_set_up, job, folder, at_once), folder / "output")
                    for job, folder in zip(batch, folders, strict=True)
                ]
                for folder, future in zip(folders, futures, strict=True):
                    future.result()
                    # A crash leaves no outcome. It will come again, and stop that job alone.
                    outcome = read_json(folder / "outcome") if (folder / "outcome").exists() else {}
                    if "error" in outcome:
                        raise InputError(outcome["error"])
                    notes |= dict.fromkeys(map(tuple, outcome.get("notes", [])))
    with logging_to(Screen()):
        for level, message in notes:
            log.log(level, message)


def _set_up(job: JobSpec, scratch: Path, at_once: int) -> int:
    run, said = RunDirectory(scratch), BufferingHandler(1000)
    run.create(job.config)
    share_cores(run, at_once)
    logging.getLogger("trainkit").addHandler(said)
    logging.getLogger("trainkit").setLevel(logging.INFO)
    try:
        with blamed(job.values):
            assemble(run, Settings.of(check(Draft(run.config()), scratch)), World(), Stop()).loader.close()
    except InputError as error:
        write_json(scratch / "outcome", {"error": str(error)})
    else:
        write_json(scratch / "outcome", {"notes": [(n.levelno, n.getMessage()) for n in said.buffer]})
    return 0
