"""What the benchmarks share: timing whole processes, alternating rivals, and printing a table."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import psutil

TRAINKIT = [sys.executable, "-m", "trainkit"]
PEERS = Path(__file__).resolve().parent / "peers"


@dataclass
class Measured:
    seconds: float
    peak_bytes: int
    """The largest resident size of the process, sampled 20 times a second."""
    anonymous_bytes: int
    """The same without mapped files, which the system can drop at any time. Linux only."""
    output: str
    errors: str

    def report(self) -> dict:
        """The JSON object on the last line that the process printed."""
        return json.loads(self.output.splitlines()[-1])


def measure(command: Sequence[object], **options) -> Measured:
    """Run a command to its end. A failure ends the benchmark, with what the command printed."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err, ExitStack() as stack:
        start = time.perf_counter()
        process = psutil.Popen([str(word) for word in command], stdout=out, stderr=err, **options)
        stack.callback(lambda: process.is_running() and process.kill())  # if the benchmark is cut short
        peak = anonymous = 0
        while True:
            memory = process.memory_info()
            peak, anonymous = max(peak, memory.rss), max(anonymous, memory.rss - getattr(memory, "shared", 0))
            try:
                status = process.wait(0.05)
                break
            except psutil.TimeoutExpired, subprocess.TimeoutExpired:
                pass
        seconds = time.perf_counter() - start
        out.seek(0), err.seek(0)
        if status:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{out.read()}{err.read()}")
        return Measured(seconds, peak, anonymous, out.read(), err.read())


def alternate[T](rivals: dict[str, Callable[[], T]], repeats: int) -> dict[str, list[T]]:
    """Take turns, so that a slow spell of the machine falls on all alike."""
    results: dict[str, list[T]] = {name: [] for name in rivals}
    for _ in range(repeats):
        for name, rival in rivals.items():
            results[name].append(rival())
    return results


def spread(values: Iterable[float], digits: int = 0) -> str:
    """The median, then the least and the most."""
    values = sorted(values)
    return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(
        statistics.median(values), values[0], values[-1], d=digits
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    return (f"| {' | '.join(map(str, row))} |" for row in chain([header, ["---"] * len(header)], rows))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for line in table(header, rows):
        print(line, flush=True)


def run_parts(parser: argparse.ArgumentParser, race: type, parts: Sequence[Callable]) -> None:
    """Give each of a race's methods a flag, and run those that are asked for, or else all."""
    for part in parts:
        parser.add_argument(f"--{part.__name__.replace('_', '-')}", action="store_true", help=part.__doc__)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ready = race(options, Path(scratch))
        for part in [part for part in parts if getattr(options, part.__name__)] or parts:
            part(ready)


def multi30k(data: Path, recipe: str = "translation") -> list[str]:
    """A recipe on Multi30k's tokenised files."""
    files = f"data.train={data}/train", f"data.valid={data}/val", "data.source=en", "data.target=de"
    return [f"+recipe={recipe}", *files, "model.bleu_tokenizer=none"]


def logged(run: Path, split: str = "train") -> list[dict]:
    """One split's rows of a run's metrics.jsonl."""
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["split"] == split]


def tokens_per_second(run: Path) -> float:
    """Real target tokens a second over all log lines but the first, which holds the warm-up."""
    rows = logged(run)[1:]
    seconds = [1 / row["speed/steps_per_second"] for row in rows]
    return statistics.fmean([row["speed/tokens_per_second"] for row in rows], seconds)
