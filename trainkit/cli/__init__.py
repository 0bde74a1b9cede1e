"""The command line: arguments in, exit status out. Nothing heavy is imported until a job starts."""

import atexit
import errno
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from trainkit.cli.arguments import parse
from trainkit.errors import InputError, Interrupted, RunError
lazy from trainkit.cli import actions
lazy from trainkit.engine.host import keep_freed_memory, share_cores
lazy from trainkit.engine.signals import handled, interrupt
lazy from trainkit.report.text import printable

DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


def run() -> NoReturn:
    share_cores()
    leave(main())


def leave(status: int) -> NoReturn:
    if "RANK" not in os.environ:
        sys.exit(status)
    # gloo's threads may still be freeing tensors, and abort a process whose interpreter is shutting down.
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(status)


def main(arguments: list[str] | None = None) -> int:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Files are read as UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return exit_status(lambda: getattr(actions, options.command)(options))


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command. Expected failures become a message; any other keeps its traceback."""
    keep_freed_memory()
    try:
        with handled(interrupt):
            status = command() or 0
            sys.stdout.flush()  # now, so that a full disk is reported like any other
            return status
    except (InputError, RunError) as error:
        if os.environ.get("RANK", "0") == "0" or isinstance(error, RunError):  # All ranks are refused alike.
            print(f"error: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Interrupted as interruption:
        return interruption.status
    except BrokenPipeError:  # as in `trainkit predict | head`
        _drop_unwritten()
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno not in DISK_TROUBLE:
            raise
        place = f": {error.filename}" if error.filename else ""
        print(printable(f"error: {error.strerror}{place}"), file=sys.stderr)
        _drop_unwritten()
        return 1


def _drop_unwritten() -> None:
    """Python flushes standard output as it exits, and would report the failure again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
