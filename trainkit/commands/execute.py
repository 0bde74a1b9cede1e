"""One launch of a run: from its directory, as far as it gets, to its result."""

import errno
import logging
from contextlib import suppress
from datetime import datetime

from rich.console import Console

from trainkit.commands.session import Session
from trainkit.engine.directory import Result, RunDirectory, write_config
from trainkit.engine.finish import finish
from trainkit.engine.loop import Prune
from trainkit.engine.signals import Stop, handled
from trainkit.engine.world import World
from trainkit.errors import Interrupted, RunError
from trainkit.report.base import Reporters, Start
from trainkit.report.board import TensorBoard
from trainkit.report.console import screen_reporter
from trainkit.report.curves import Curves
from trainkit.report.jsonl import MetricsFile, read_metrics
from trainkit.report.logs import logging_to
from trainkit.settings import Config, difference, flatten, seconds
from trainkit.task import implements

log = logging.getLogger(__name__)

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def execute(
    run: RunDirectory, config: Config, world: World, console: Console, prune: Prune | None = None
) -> Result:
    """The caller holds the directory's lock. A signal saves the run, and then raises `Interrupted`."""
    stop = Stop(seconds(config["trainer"]["max_time"]))
    with logging_to(console, run.path / "train.log" if world.leads else None):
        try:
            for file in run.facts().get("own_files", []):
                log.info(f"Using your {file}")
            session = Session(run, config, world, stop)
            with handled(stop.note):
                result = _train(session, console, prune)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise RunError(
                f"Cannot write in {run.path}: {error.strerror}. Free some space, then resume."
            ) from None
    if (reason := max(world.gather(stop()))) > 0 and result["status"] == "interrupted":
        raise Interrupted(reason)
    return result


def _train(session: Session, console: Console, prune: Prune | None) -> Result:
    run, loop, world = session.run, session.loop, session.world
    world.lead(lambda: _begin(session, console))
    outcome: Result = {"status": "failed"}
    try:
        status = loop.run(prune)
        final = finish(loop, session.test) if status == "finished" else {}
        world.lead(session.checkpoints.wait)
        outcome = {"status": "interrupted"} if final is None else {"status": status, **final}
    except Exception as error:
        outcome["error"] = str(error) if isinstance(error, RunError) else repr(error)
        log.error("The run failed.", exc_info=True, extra={"file_only": True})
        raise
    finally:
        session.loader.close()
        with suppress(RunError):
            session.checkpoints.wait()
        result = run.result() | outcome | {"step": loop.progress.step}
        try:
            if world.leads:
                run.update_result(**result)
        finally:
            loop.reporter.close(result)
    return result


def _begin(session: Session, console: Console) -> None:
    """Nothing was refused, so record the changes and open the reporters."""
    run, loop, config = session.run, session.loop, session.config
    progress, ranking = loop.progress, loop.ranking
    if changes := difference(run.config(), config):
        entry = {"step": progress.step, "time": datetime.now().isoformat(timespec="seconds"), "keys": changes}
        run.add_facts(changes=[*run.facts()["changes"], entry])
    facts = run.facts()
    run.begin(
        step=progress.step,
        total=loop.cadence.total,
        monitor=ranking.monitor,
        mode=ranking.mode,
        valid=progress.validations[loop.best()[0]] if progress.validations else {},
    )
    if changes:  # only now, so that a kill cannot leave a finished result beside a longer configuration
        write_config(run.path / "config.yaml", config)
    write_config(run.model / "config.yaml", config)

    loop.reporter = Reporters(MetricsFile(), [TensorBoard(), Curves(), screen_reporter(console)])
    start = Start(
        name=str(facts.get("name")),
        directory=run.path,
        facts=session.facts(),
        settings=flatten(config),
        step=progress.step,
        total=loop.cadence.total,
        monitor=ranking.monitor,
        mode=ranking.mode,
        metrics=session.metrics,
        history=read_metrics(run.path)[: progress.records],
        predicts=implements(session.task, "predict"),
    )
    loop.reporter.start(start)
