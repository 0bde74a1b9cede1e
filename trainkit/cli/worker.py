"""One of the processes that `trainer.processes` starts: `python -m trainkit.cli.worker DIR CONFIG`."""

import json
import sys
from pathlib import Path

from trainkit.cli import exit_status, leave
from trainkit.engine.launch import die_with_parent
lazy from trainkit.commands.execute import execute
lazy from trainkit.config.draft import Draft
lazy from trainkit.config.schema import check
lazy from trainkit.config.typed import Settings
lazy from trainkit.engine.world import World
lazy from trainkit.report.logs import Screen
lazy from trainkit.runs.directory import RunDirectory


def work() -> None:
    run = RunDirectory(Path(sys.argv[1]))
    config = check(Draft(json.loads(sys.argv[2]), stored=True), run.path)
    with World.join() as world, run.followed():
        execute(run, Settings.of(config), world, Screen(quiet=not world.leads))


if __name__ == "__main__":
    die_with_parent()
    leave(exit_status(work))
