"""A job that a Hydra launcher has put elsewhere: how its sweep stops it, and when it is queued again."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainkit.sweep.job import run_job

TICKET = ".launch"
"""Holds the id of the launch that may run jobs. It reaches jobs on other machines, where no signal can."""


def run_remote_job(path: Path, ticket: str, number: int) -> int:
    over = threading.Event()

    def is_wanted() -> bool:
        try:
            return (path / TICKET).read_text() == ticket
        except FileNotFoundError:
            return False

    def watch() -> None:
        while not over.wait(0.5):
            if not is_wanted():
                os.kill(os.getpid(), signal.SIGTERM)
                return

    if not is_wanted():
        return 143
    threading.Thread(target=watch, daemon=True).start()
    with _noting_signals() as received:
        status = run_job(path, number)  # which saves on any of them
        over.set()
    # submitit's own handler is back in place. It requeues the job, counts its timeouts, and exits.
    if status and is_wanted() and callable(signal.getsignal(signal.SIGUSR2)) and _is_due_again(received):
        signal.raise_signal(signal.SIGUSR2)
    return status


@contextmanager
def _noting_signals() -> Iterator[set[int]]:
    """The signals that came, whichever handler took them. The set is filled at the end."""
    received: set[int] = set()
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.set_blocking(writer, False)
    before = signal.set_wakeup_fd(writer)
    try:
        yield received
    finally:
        signal.set_wakeup_fd(before)
        with suppress(BlockingIOError):
            received.update(os.read(reader, 1 << 16))
        os.close(reader)
        os.close(writer)


def _is_due_again(received: set[int]) -> bool:
    """SIGUSR2 warns of the time limit. SIGTERM comes from a preemption and from scancel alike."""
    if not received & {signal.SIGUSR2, signal.SIGTERM}:
        return False
    if os.environ.get("SUBMITIT_EXECUTOR") != "slurm":
        return True
    job = _slurm_job()
    if int(job.get("Restarts", 0)) > int(os.environ.get("SLURM_RESTART_COUNT", "0")):
        raise SystemExit(143)  # Slurm has requeued it. A result would tell the sweep that it has ended.
    if job.get("PreemptTime", "None") != "None" or job.get("Reason") == "TimeLimit":
        return True
    return signal.SIGUSR2 in received and job.get("JobState", "RUNNING") == "RUNNING"


def _slurm_job() -> dict[str, str]:
    """What Slurm says of this job, or nothing if it does not answer."""
    own = os.environ["SLURM_JOB_ID"]
    try:
        shown = subprocess.check_output(["scontrol", "-o", "show", "job", own], errors="replace", timeout=20)
    except OSError, subprocess.SubprocessError:
        return {}
    return dict(re.findall(r"(?:^| )(JobState|Reason|Restarts|PreemptTime)=(\S+)", shown))
