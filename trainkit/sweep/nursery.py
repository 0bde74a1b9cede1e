"""A process that imports torch once and forks every job from itself, which saves each job seconds.

It computes nothing and runs no user code, so it has no OpenMP threads and no CUDA context that a fork
would break. When the sweep dies, however it dies, this process and its jobs die too.
"""

import gc
import importlib
import os
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

from trainkit.engine.host import keep_freed_memory
from trainkit.engine.launch import die_with_parent
from trainkit.errors import RunError

# What every job imports sooner or later.
MODULES = (
    *("matplotlib.figure", "matplotlib.backends.backend_agg", "tensorboard.plugins.hparams.metadata"),
    *("trainkit.commands.execute", "trainkit.sweep.job", "trainkit.sweep.rehearsal"),
)


@dataclass
class Order:
    number: int
    work: Callable[[], int]
    output: Path
    environment: dict[str, str]


class Nursery:
    """The sweep's end of it. The imports begin at once, while the sweep is still being planned."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"},  # so that asking starts no CUDA
            process_group=0,  # or one Ctrl-C would arrive twice
        )
        theirs.close()
        self._connection.send(sys.path)

    def send(self, message: Order | signal.Signals | tuple[str, ...]) -> None:
        """Start a job, signal all jobs, or import more modules."""
        with suppress(ConnectionError):  # `ended` tells of it.
            self._connection.send(message)

    def preload(self, configs: Iterable[dict[str, Any]]) -> None:
        """Import the built-in classes that these checked configurations name."""
        targets = {config[part]["_target_"] for config in configs for part in ("model", "data", "optimizer")}
        modules = [target.rpartition(".")[0] for target in targets if target.startswith("trainkit.")]
        modules += ["torch._dynamo"] * any(
            target.startswith("torch.") for target in targets
        )  # for its optimizers
        self.send(tuple(modules))

    def ended(self, seconds: float) -> tuple[int, int] | None:
        """The number and exit status of a job that ends within this time."""
        try:
            return self._connection.recv() if self._connection.poll(seconds) else None
        except EOFError, ConnectionError:
            raise RunError("The process that starts the jobs has died. Resume the sweep to go on.") from None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def serve(connection: Connection) -> None:
    sys.path[:] = connection.recv()
    keep_freed_memory()
    _preload(MODULES)
    lifeline = os.pipe()
    jobs: dict[int, int] = {}
    while True:
        message = connection.recv() if connection.poll(0.01) else None
        if isinstance(message, tuple):
            _preload(message)
        elif isinstance(message, signal.Signals):
            for pid in jobs:
                os.kill(pid, message)
        elif message and (pid := os.fork()):
            jobs[pid] = message.number
        elif message:
            connection.close()
            _become(message, *lifeline)
        while jobs and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(ended[0], signal.SIGKILL)  # whatever it started and left
            connection.send((jobs.pop(ended[0]), os.waitstatus_to_exitcode(ended[1])))


def _preload(modules: Iterable[str]) -> None:
    gc.disable()  # Imports make little garbage, and looking for it takes a sixth of their time.
    for module in modules if sys.platform == "linux" else ():  # macOS's frameworks do not survive a fork.
        importlib.import_module(module)
    gc.freeze()  # Collecting these objects would copy their pages into every job.
    gc.enable()


def _become(order: Order, lifeline: int, other_end: int) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        os.close(other_end)
        os.dup2(lifeline, 0)
        die_with_parent()
        output = os.open(order.output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output, stream.fileno())
        sys.stdin, sys.stdout = Path(os.devnull).open(), sys.stderr  # noqa: SIM115 (in order, and unbuffered)
        os.environ.update(order.environment)
        status = order.work()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    from trainkit.sweep import nursery  # where `Order` is the class that the sweep sends

    warnings.filterwarnings("ignore", ".*multi-threaded, use of fork")  # numpy's idle threads
    with suppress(EOFError, ConnectionError):
        nursery.serve(Connection(int(sys.argv[1])))
    os._exit(0)
