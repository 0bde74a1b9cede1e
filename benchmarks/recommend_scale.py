"""Time and peak memory for a generated log of 10 million events over 500,000 items.

python benchmarks recommend_scale FOLDER [overrides]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import csv

EVENTS, USERS, ITEMS = 10_000_000, 20_000, 500_000


def generate(path):
    """Half of the events follow from the user's previous one, and the rest are drawn with a long tail."""
    random = np.random.default_rng(0)
    users = np.sort(random.integers(USERS, size=EVENTS))
    items = (random.random(EVENTS) ** 3 * ITEMS).astype(np.int64)
    items[random.choice(EVENTS // 2, ITEMS, replace=False) * 2] = np.arange(ITEMS)  # Every item occurs.
    items[1::2] = (items[::2] + 1) % ITEMS
    columns = {"user_id": users, "item_id": items, "timestamp": 1_600_000_000 + np.arange(EVENTS)}
    csv.write_csv(pyarrow.table(columns).take(random.permutation(EVENTS)), path)


def main(folder, *overrides):
    events = Path(folder, "events.csv")
    if not events.exists():
        events.parent.mkdir(parents=True, exist_ok=True)
        generate(events)
        sys.exit(f"Wrote {events}. Run this again to measure.")  # A child would inherit this peak of memory.
    command = [sys.executable, "-m", "trainkit", "train", "+recipe=recommend", f"data.train={events}"]
    start = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, *overrides], **pipes) as run:
        for line in run.stdout:
            print(f"{time.perf_counter() - start:6.1f} s  {line}", end="", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.2f} GB")
    sys.exit(run.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
