"""Holding a directory, with real processes that pose as other machines and other file systems."""

import errno
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from trainkit.errors import InputError
from trainkit.runs import lock
from trainkit.runs.lock import in_use, locked

from helpers import wait_until

HOLDER = """
import fcntl, pathlib, socket, sys
from trainkit.runs import lock
def missing(*_):
    raise OSError(int(sys.argv[2]), "no flock")
socket.gethostname = lambda: sys.argv[1]
fcntl.flock = {"shared": fcntl.flock, "local": lambda *_: None}.get(sys.argv[2], missing)
lock.RENEWAL, lock.EXPIRY = 0.05, 1.5
with lock.locked(pathlib.Path("run")):
    print(flush=True)
    input()
"""
HERE = socket.gethostname()


@pytest.fixture
def run():
    Path("run").mkdir()
    return Path("run").absolute()


@pytest.fixture
def hold(run, monkeypatch):
    """Start a holder. `flock` is shared between machines, local to each, or the error that it raises."""
    monkeypatch.setattr(lock, "RENEWAL", 0.05)
    monkeypatch.setattr(lock, "EXPIRY", 1.5)
    holders = []

    def start(host, flock):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holders.append(subprocess.Popen([sys.executable, "-c", HOLDER, host, str(flock)], **pipes))
        assert holders[-1].stdout.readline(), holders[-1].stderr.read()
        if isinstance(flock, int):
            monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(flock, "no flock")))
        return holders[-1]

    yield start
    for holder in holders:
        holder.kill()
        holder.communicate()


def assert_refused(run):
    assert in_use(run)
    with pytest.raises(InputError, match="in use"), locked(run):
        pass


@pytest.mark.parametrize(
    ("host", "flock"),
    [(HERE, "shared"), (HERE, errno.ENOSYS), ("far", "shared"), ("far", "local"), ("far", errno.ENOLCK)],
    ids=["one disk", "no flock", "NFS", "Lustre with localflock", "NFS without its lock server"],
)
def test_a_live_holder_keeps_others_out_and_a_dead_one_does_not(host, flock, run, hold):
    holder = hold(host, flock)
    assert_refused(run)
    holder.kill()
    holder.wait()
    with locked(run):
        assert in_use(run)
    assert not in_use(run)


def test_a_lock_kept_for_a_silent_machine_is_taken_and_its_holder_leaves_on_waking(run, hold):
    holder = hold("far", "shared")
    holder.send_signal(signal.SIGSTOP)  # Its flock stays, as a dead machine's does on NFS.
    wait_until(lambda: not in_use(run))
    with locked(run):
        holder.send_signal(signal.SIGCONT)
        assert holder.wait(60) == 1
        assert b"lost its hold" in holder.stderr.read()
        assert_refused(run)


def test_a_paused_process_on_this_machine_keeps_its_run_but_not_a_copy(run, hold):
    hold(HERE, "shared").send_signal(signal.SIGSTOP)
    os.utime(run / lock.LEASE, (0, 0))
    assert_refused(run)
    copy = shutil.copytree(run, Path("copy"))
    assert not in_use(copy)
    with locked(copy):
        assert in_use(copy)


def test_a_folder_that_cannot_be_written_gets_a_message(run, monkeypatch):
    monkeypatch.setattr(os, "open", Mock(side_effect=OSError(errno.EROFS, os.strerror(errno.EROFS))))
    with pytest.raises(InputError, match=r"Cannot write in .*Read-only"), locked(run):
        pass
