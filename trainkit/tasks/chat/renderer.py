"""The process that runs chat templates. It reads one request a line, and writes one reply.

Jinja's sandbox keeps a template from doing harm, but not from looping or filling the memory. The system
does that here, at no risk to the run. This file is started by its path, and imports nothing of trainkit.
"""

import json
import resource
import signal
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

SECONDS = 2  # of processor time, for one text
BYTES = 512 << 20
CHARACTERS = 1_000_000  # beyond ten times the request


def reply(line: str) -> dict[str, str]:
    request = json.loads(line)
    try:
        template = _compile_jinja_template(request["template"])
        text = template.render(
            request["variables"], strftime_now=datetime.fromisoformat(request["date"]).strftime
        )
    except MemoryError:
        return {"limit": f"needs over {BYTES >> 20} MB of memory"}
    except Exception as error:  # A template can raise anything.
        return {"error": str(error)[:300]}
    if len(text) > CHARACTERS + 10 * len(line):
        return {"limit": f"writes {len(text):,} characters"}
    return {"text": text}


def serve() -> None:
    with suppress(FileNotFoundError, ValueError):  # This is not Linux, or there is a lower limit already.
        most = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)  # Its signal ends the process.
        print(json.dumps(reply(line)), flush=True)


if __name__ == "__main__":
    serve()
