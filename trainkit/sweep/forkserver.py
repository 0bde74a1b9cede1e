"""A process that imports torch once and forks every job from itself, which saves each job seconds.

It computes nothing and runs no user code, so it has no OpenMP threads and no CUDA context that a fork
would break. When the sweep dies, however it dies, this process and its jobs die too.
"""

import gc
import importlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

from trainkit.engine.host import keep_freed_memory
from trainkit.engine.launch import die_with_parent
from trainkit.engine.signals import SIGNALS
from trainkit.errors import RunError
from trainkit.settings import Config

# What every job imports sooner or later.
MODULES = (
    *("matplotlib.figure", "matplotlib.backends.backend_agg", "tensorboard.plugins.hparams.metadata"),
    *("trainkit.commands.execute", "trainkit.sweep.job", "trainkit.sweep.rehearsal"),
)
DEAD = "The process that starts the jobs has died. Resume the sweep to go on."


class ForkServer:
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
        self._futures: dict[int, Future[int]] = {}
        self._keys = itertools.count()
        self._send(*sys.path)
        threading.Thread(target=self._listen, daemon=True).start()

    def preload(self, configs: Iterable[Config]) -> None:
        """Import the built-in classes that these checked configurations name."""
        targets = {config[part]["_target_"] for config in configs for part in ("model", "data", "optimizer")}
        modules = [target.rpartition(".")[0] for target in targets if target.startswith("trainkit.")]
        if any(target.startswith("torch.") for target in targets):
            modules.append("torch._dynamo")  # which torch's optimizers import
        self._send("import", modules)

    def submit(self, work: Callable[[], int], output: Path, **environment: str) -> Future[int]:
        """Call `work` in a new process. The future gives its exit status."""
        key = next(self._keys)
        future = self._futures[key] = Future()
        self._send("fork", key, work, output, environment)
        return future

    def stop_jobs(self) -> None:
        self._send("stop")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _send(self, *message: object) -> None:
        try:
            self._connection.send(message)
        except OSError:
            raise RunError(DEAD) from None

    def _listen(self) -> None:
        with suppress(EOFError, OSError), self._connection:
            while True:
                key, status = self._connection.recv()
                self._futures.pop(key).set_result(status)
        for future in list(self._futures.values()):
            future.set_exception(RunError(DEAD))


def _serve(connection: Connection) -> None:
    # Slurm and systemd signal every process. This one must last until its jobs have saved.
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    sys.path[:] = connection.recv()
    keep_freed_memory()
    _preload(MODULES)
    lifeline = os.pipe()
    keys: dict[int, int] = {}
    while True:
        match connection.recv() if connection.poll(0.01) else None:
            case "import", modules:
                _preload(modules)
            case ["stop"]:
                for pid in keys:
                    os.kill(pid, signal.SIGTERM)
            case "fork", key, work, output, environment:
                pid = os.fork()
                if pid == 0:
                    connection.close()
                    os.environ.update(environment)
                    _become(work, output, *lifeline)
                keys[pid] = key
        pid, status = os.waitpid(-1, os.WNOHANG) if keys else (0, 0)
        if pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)  # whatever it started and left
            connection.send((keys.pop(pid), os.waitstatus_to_exitcode(status)))


def _preload(modules: Iterable[str]) -> None:
    gc.disable()  # Imports make little garbage, and looking for it takes a sixth of their time.
    for module in modules if sys.platform == "linux" else ():  # macOS's frameworks do not survive a fork.
        importlib.import_module(module)
    gc.freeze()  # Collecting these objects would copy their pages into every job.
    gc.enable()


def _become(work: Callable[[], int], output: Path, lifeline: int, other_end: int) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        os.close(other_end)
        os.dup2(lifeline, 0)
        die_with_parent()
        log = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log, stream.fileno())
        sys.stdin, sys.stdout = Path(os.devnull).open(), sys.stderr  # noqa: SIM115 (in order, and unbuffered)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):  # Its disk may be full.
            sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*multi-threaded, use of fork")  # numpy's idle threads
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
    os._exit(0)
