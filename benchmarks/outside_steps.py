"""The share of each finished run that was not spent in steps: python benchmarks/outside_steps.py RUN..."""

import json
import sys
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from harness import logged, print_table


def row(run):
    """From the log's first line to its last, so the run must not have been resumed."""
    lines = (run / "train.log").read_text().splitlines()
    first, last = (datetime.fromisoformat(line[:19]) for line in (lines[0], lines[-1]))
    whole = (last - first).total_seconds()
    spans = pairwise([{"step": 0}, *logged(run)])
    steps = sum((end["step"] - start["step"]) / end["speed/steps_per_second"] for start, end in spans)
    validating = sum(row["speed/seconds"] for row in logged(run, "valid"))
    name = json.loads((run / "run.json").read_text())["name"]
    return name, f"{whole:,.0f}", f"{validating / whole:.1%}", f"{1 - steps / whole:.1%}"


if __name__ == "__main__":
    print_table(["recipe", "seconds", "validating", "all but steps"], (row(Path(p)) for p in sys.argv[1:]))
