"""Setting each job up as far as its first step, before any job trains.

That finds what only data and a model can show, such as a missing column, and fills the data cache.
"""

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
from trainkit.files import remove, write_json
from trainkit.report.logs import Screen, logging_to
from trainkit.runs.directory import RunDirectory
from trainkit.runs.format import read_json
from trainkit.settings import Config
from trainkit.sweep.nursery import Nursery, Order
from trainkit.sweep.plan import blamed
from trainkit.sweep.store import Blueprint
lazy from trainkit.commands.assemble import assemble
lazy from trainkit.engine.world import World

log = logging.getLogger(__name__)


def rehearse(jobs: list[Blueprint], nursery: Nursery, at_once: int) -> None:
    """Raise the first refusal. What the jobs have to say about their data is shown, once."""
    waiting = list(enumerate({repr(job.config | {"seed": 0}): job for job in jobs}.values()))
    running: dict[int, Blueprint] = {}
    notes = dict.fromkeys((logging.INFO, f"Using your {file}") for job in jobs for file in job.own_files)
    nursery.preload(job.config for job in jobs)
    with (
        tempfile.TemporaryDirectory(prefix="trainkit-", ignore_cleanup_errors=True) as temporary,
        Screen(stderr=True).status("Checking the jobs"),
    ):
        while waiting or running:
            if waiting and len(running) < at_once:
                number, job = waiting.pop(0)
                running[number], scratch = job, Path(temporary, str(number))
                scratch.mkdir()
                nursery.send(Order(number, partial(_set_up, job.config, scratch), scratch / "output", {}))
            elif ending := nursery.ended(1):
                job, scratch = running.pop(ending[0]), Path(temporary, str(ending[0]))
                # A crash leaves no result. It will come again, and stop that job alone.
                outcome = read_json(scratch / "outcome") if (scratch / "outcome").exists() else {}
                if outcome.get("error"):
                    with blamed(job.values):
                        raise InputError(outcome["error"])
                notes |= dict.fromkeys(map(tuple, outcome.get("notes", [])))
                remove(scratch)
    with logging_to(Screen()):
        for level, message in notes:
            log.log(level, message)


def _set_up(config: Config, scratch: Path) -> int:
    run, said = RunDirectory(scratch), BufferingHandler(1000)
    run.create(config)
    logging.getLogger("trainkit").addHandler(said)
    logging.getLogger("trainkit").setLevel(logging.INFO)
    try:
        assemble(run, Settings.of(check(Draft(config), scratch)), World(), Stop()).loader.close()
    except InputError as error:
        write_json(scratch / "outcome", {"error": str(error)})
    else:
        write_json(
            scratch / "outcome", {"notes": [(note.levelno, note.getMessage()) for note in said.buffer]}
        )
    return 0
