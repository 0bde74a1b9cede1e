"""One launch of a run: from its directory, as far as it gets, to its result."""

import errno
import logging
from contextlib import suppress
from datetime import datetime
from typing import Any

from rich.console import Console

from trainkit.commands.assemble import Training, assemble
from trainkit.commands.loggers import checked_loggers, relays
from trainkit.config.typed import Settings
from trainkit.engine.finish import finish
from trainkit.engine.loop import Prune
from trainkit.engine.signals import Stop, handled
from trainkit.engine.world import World
from trainkit.errors import Interrupted, RunError
from trainkit.report.base import Start
from trainkit.report.board import TensorBoard
from trainkit.report.curves import Curves
from trainkit.report.files import ExhibitFiles
from trainkit.report.jsonl import MetricsFile
from trainkit.report.live import screen_reporter
from trainkit.report.loggers.base import Logger
from trainkit.report.logs import logging_to
from trainkit.report.reporters import Reporters
from trainkit.report.text import short_path
from trainkit.runs.directory import RunDirectory
from trainkit.runs.facts import Change
from trainkit.runs.format import write_config
from trainkit.runs.result import Result
from trainkit.settings import Config, difference, flatten, seconds
from trainkit.task import implements

log = logging.getLogger(__name__)

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def execute(
    run: RunDirectory, settings: Settings, world: World, console: Console, prune: Prune | None = None
) -> None:
    """The caller holds the directory's lock. A signal saves the run, and then raises `Interrupted`."""
    stop = Stop(seconds(settings.trainer.max_time))
    loggers: dict[str, type[Logger]] = {}  # in the first process alone
    with logging_to(console, run.path / "train.log" if world.leads else None):
        try:
            for file in run.facts().own_files:
                log.info(f"Using your {file}")
            world.lead(lambda: loggers.update(checked_loggers(settings.trainer.loggers, run.path)))
            training = assemble(run, settings, world, stop)
            with handled(stop.note):
                world.lead(lambda: _begin(run, settings.plain, training, console, loggers))
                result = _train(run, training, prune)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise RunError(
                f"Cannot write in {run.path}: {error.strerror}. Free some space, then resume."
            ) from None
    if (reason := max(world.gather(stop()))) > 0 and result.status == "interrupted":
        raise Interrupted(reason)


def _train(run: RunDirectory, training: Training, prune: Prune | None) -> Result:
    loop = training.loop
    outcome: dict[str, Any] = {"status": "failed"}
    try:
        status = loop.run(prune)
        final = finish(loop, training.test) if status == "finished" else {}
        loop.world.lead(loop.checkpoints.wait)
        outcome = {"status": "interrupted"} if final is None else {"status": status, **final}
    except Exception as error:
        outcome["error"] = str(error) if isinstance(error, RunError) else repr(error)
        log.error("The run failed.", exc_info=True, extra={"file_only": True})
        raise
    finally:
        training.loader.close()
        with suppress(RunError):
            loop.checkpoints.wait()
        result = run.result().model_copy(update=outcome | {"step": loop.progress.step})
        try:
            if loop.world.leads:
                run.write_result(result)
        finally:
            loop.reporter.close(result)
    return result


def _begin(
    run: RunDirectory, config: Config, training: Training, console: Console, loggers: dict[str, type[Logger]]
) -> None:
    """Nothing was refused, so record the changes and open the reporters."""
    loop, facts = training.loop, run.facts()
    step, total, ranking = loop.progress.step, loop.cadence.total, loop.ranking
    if changes := difference(run.config(), config):
        change = Change(step=step, time=datetime.now().isoformat(timespec="seconds"), keys=changes)
        run.update_facts(changes=[*facts.changes, change])
    valid = loop.progress.validations[loop.best()[0]] if loop.progress.validations else {}
    run.write_result(
        Result(
            step=step,
            valid=valid,
            overlap=training.overlap,
            total=total,
            monitor=ranking.monitor,
            mode=ranking.mode,
        )
    )
    if changes:  # only now, so that a kill cannot leave a finished result beside a longer configuration
        write_config(run.path / "config.yaml", config)
    write_config(run.model / "config.yaml", config)

    views = [TensorBoard(), Curves(), ExhibitFiles(), screen_reporter(console), *relays(loggers, run)]
    loop.reporter = Reporters(MetricsFile(), views)
    start = Start(
        name=facts.name,
        run=run,
        facts=training.header | {"directory": short_path(run.path)},
        settings=flatten(config),
        step=step,
        total=total,
        ranking=ranking,
        metrics=training.metrics,
        history=run.metrics()[: loop.progress.records],
        predicts=implements(loop.task, "predict"),
    )
    loop.reporter.start(start)
