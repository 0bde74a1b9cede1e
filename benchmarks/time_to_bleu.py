"""Whole-process time until greedy BLEU on Multi30k's validation set reaches 35: trainkit beside Eole.

trainkit has its quick recipe, seq2seq, with a moving average. Eole has the published settings of
Transformer-Tiny, and is stopped at `--patience` times trainkit's time.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from peers import eole_config

from harness import TRAINKIT, logged, multi30k, print_table

GOAL = 35
OURS = "trainer.ema=0.99", "trainer.validate_every=5%", "trainer.validate_after=35%"


def race(command, scores, log, limit=float("inf"), **options):
    """The seconds until one of `scores()` meets the goal, the limit or the run's end, and the best score."""
    start = time.perf_counter()
    with log.open("w") as out:
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, **options)
    while max(scores(), default=0) < GOAL and process.poll() is None and time.perf_counter() - start < limit:
        time.sleep(0.25)
    seconds = time.perf_counter() - start
    process.kill()
    if process.wait() > 0:
        raise SystemExit(log.read_text())
    return seconds, max(scores(), default=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.en, train.de, val.en and val.de")
    parser.add_argument("eole", help="Eole's command, in its own environment")
    parser.add_argument("overrides", nargs="*", help="for trainkit")
    parser.add_argument("--patience", type=float, default=3)
    options = parser.parse_args()
    data = options.data.resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch, run, log = Path(folder), Path(folder, "run"), Path(folder, "log")
        seconds, bleu = race(
            [
                *TRAINKIT,
                "train",
                *multi30k(data, "seq2seq"),
                f"hydra.run.dir={run}",
                *OURS,
                *options.overrides,
            ],
            lambda: [row["bleu"] for row in logged(run, "valid")] if (run / "metrics.jsonl").exists() else [],
            log,
            env=os.environ | {"TRAINKIT_CACHE": f"{folder}/cache"},  # so that it learns its vocabulary too
        )
        published = {"batch_size": 2048, "accum_count": [4], "train_steps": 8000, "valid_steps": 200}
        command = eole_config.command(
            options.eole, scratch, data, run / "model/assets/target.model", 50, **published
        )
        theirs = race(command, lambda: eole_config.bleus(log.read_text()), log, options.patience * seconds)
    rows = {"trainkit": (seconds, bleu), "Eole": theirs}
    print_table(
        ["", "seconds", "best BLEU"], [(name, f"{s:,.0f}", f"{b:.1f}") for name, (s, b) in rows.items()]
    )


if __name__ == "__main__":
    main()
