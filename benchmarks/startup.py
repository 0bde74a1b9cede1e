"""How soon the command answers, and makes its first update, beside Lightning with Hydra."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import PEERS, TRAINKIT, alternate, multi30k, print_table, spread


def answer(command, status=0):
    start = time.perf_counter()
    assert subprocess.run(command, capture_output=True).returncode == status
    return time.perf_counter() - start


def first_update(command, sign):
    """Seconds until the command prints `sign`."""
    with tempfile.TemporaryDirectory() as run:
        start, streams = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*command, f"hydra.run.dir={run}"], cwd=PEERS, text=True, **streams) as process:
            assert any(sign in line for line in process.stdout)
            seconds = time.perf_counter() - start
            process.kill()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cmudict", type=Path, help="a folder with train.tsv and dev.tsv")
    parser.add_argument("multi30k", type=Path, help="a folder with train.en, train.de, val.en and val.de")
    parser.add_argument("--lightning", help="the Python of an environment with Lightning and Hydra")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    train, words = [*TRAINKIT, "train", "trainer.log_every=1"], options.cmudict.resolve()
    perceptron = "model._target_=last_phone_task.LastPhone", "data._target_=last_phone_task.Words"
    ours = {
        "a perceptron, AdamW": [*perceptron, f"data.folder={words}"],
        "a perceptron, Muon": [*perceptron, f"data.folder={words}", "optimizer=muon"],
        "translation on Multi30k": multi30k(options.multi30k.resolve()),
    }
    rivals = {
        "import torch": partial(answer, [sys.executable, "-c", "import torch"]),
        "trainkit --help": partial(answer, [*TRAINKIT, "--help"]),
        "Refusing a misspelt key": partial(answer, [*train, "+recipe=seq2seq", "trainer.max_stpes=1"], 2),
    }
    for name, settings in ours.items():
        rivals[f"First update: {name}"] = partial(first_update, [*train, *settings], " loss ")
    if options.lightning:
        theirs = options.lightning, "lightning_multirun.py", f"folder={words}", "tuned=true", "announce=true"
        rivals["First update: a perceptron, Lightning"] = partial(first_update, theirs, "updated")
    times = {name: runs[1:] for name, runs in alternate(rivals, 1 + options.repeats).items()}  # One caches.
    last = statistics.median([*times.values()][-1])
    rows = [(name, spread(runs, 2), f"{statistics.median(runs) / last:.2f}") for name, runs in times.items()]
    print_table(["", "seconds", "share of the last"], rows)


if __name__ == "__main__":
    main()
