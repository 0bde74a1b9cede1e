"""Rendering a chat template, which is a stranger's code, in a process of its own."""

import atexit
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from trainkit.errors import InputError, RunError

_lock = Lock()


class TemplateError(Exception):
    """A template cannot write a conversation. The message is a predicate, such as "drops the tools"."""


def render(template: str, variables: dict[str, Any], date: str) -> str:
    request = json.dumps({"template": template, "variables": variables, "date": date})
    with _lock:
        process = _renderer(os.getpid())
        try:
            reply = _ask(process, request)
        except BaseException:  # Its reply would be taken for the next request's.
            _renderer.cache_clear()
            _end(process)
            raise
    if "limit" in reply:
        raise _refusal(reply["limit"])
    if "error" in reply:
        raise TemplateError(f"fails with {reply['error']!r}")
    return reply["text"]


def _ask(process: subprocess.Popen[str], request: str) -> dict[str, str]:
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        print(request, file=process.stdin, flush=True)
    if (line := process.stdout.readline()).endswith("\n"):
        return json.loads(line)
    if process.wait() == -signal.SIGPROF:
        raise _refusal("runs for too long")
    raise RunError(f"The process that runs the chat template ended with status {process.returncode}.")


def _refusal(why: str) -> InputError:
    return InputError(f"The chat template {why}, and was stopped. Set data.template=plain to do without it.")


@cache
def _renderer(owner: int) -> subprocess.Popen[str]:
    """One for each process. It ends with its input, so it cannot outlive its owner."""
    process = subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("renderer.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error"},
        process_group=0,  # Ctrl-C is for the run.
    )
    atexit.register(_end, process)
    return process


def _end(process: subprocess.Popen[str]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
