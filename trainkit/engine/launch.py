"""Starting local processes that train together, as torchrun would, and never leaving one behind."""

import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from trainkit.engine.signals import handled

CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def launch(arguments: list[str], count: int) -> int:
    """Run `python -m ARGUMENTS` in `count` processes. The status is that of the first to fail, or 0."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"OMP_NUM_THREADS": str(max(1, cores() // count))}
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"
    shared |= {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
    }
    children: list[subprocess.Popen[bytes]] = []

    def forward(number: int) -> None:
        for child in children:
            child.send_signal(number)

    try:
        with handled(forward):
            for rank in range(count):
                environment = shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
                # A session of its own, or one Ctrl-C would arrive twice.
                command = [sys.executable, "-P", "-m", *arguments]
                children.append(
                    subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, start_new_session=True)
                )
            while not any(child.poll() for child in children) and any(c.poll() is None for c in children):
                time.sleep(0.05)
            failure = next((child.returncode for child in children if child.returncode), 0)
            deadline = time.monotonic() + 30  # for the first process to finish saving and say why
            while children[0].poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
            return failure
    finally:
        for child in children:
            child.kill()
            child.communicate()


def was_launched() -> bool:
    """Whether torchrun, or `launch`, started this process."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def cores() -> int:
    """Those that this process may use. A container sees all the machine's, but has a quota of their time."""
    count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # The file is Linux's, and says `max` where there is no quota.
        quota, period = map(int, CPU_QUOTA.read_text().split())
        return min(count, math.ceil(quota / period))
    return count


def die_with_parent() -> None:
    """For a launched process, whose standard input closes when its parent dies, however it dies."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
