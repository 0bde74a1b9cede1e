"""Transformer-Tiny on Multi30k: trainkit beside the Hugging Face Trainer, in real target tokens a second."""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import PEERS, TRAINKIT, alternate, logged, measure, print_table, spread, tokens_per_second

WARMUP = 5


def ours(data, steps, scratch, optimizer):
    run = Path(tempfile.mkdtemp(dir=scratch))
    measured = measure(
        [
            *(*TRAINKIT, "train", "+recipe=translation", f"optimizer={optimizer}", f"hydra.run.dir={run}"),
            *(f"data.train={data}/train", f"data.valid={data}/val", "data.source=en", "data.target=de"),
            *("data.vocab_size=8000", f"trainer.max_steps={steps}", f"trainer.log_every={WARMUP}"),
            *("trainer.validate_every=100%", "trainer.validate_examples=8", "trainer.precision=fp32"),
        ]
    )
    return tokens_per_second(run), measured, run


def theirs(data, steps, like, *flags):
    """With the vocabulary of one of our runs, and as many pairs a batch as it has on average."""
    last = logged(like)[-1]
    size = round(len((data / "train.en").read_text().splitlines()) * last["epoch"] / last["step"])
    files = data / "train.en", data / "train.de", like / "model" / "assets" / "target.model"
    settings = "--batch-size", size, "--steps", steps, "--warmup", WARMUP
    measured = measure([sys.executable, PEERS / "hf_trainer.py", *files, *settings, *flags])
    return measured.report()["tokens_per_second"], measured


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.en, train.de, val.en and val.de")
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    data, steps = options.data.resolve(), options.steps
    with tempfile.TemporaryDirectory() as scratch:
        first = ours(data, 2 * WARMUP, scratch, "adamw")[2]
        rivals = {
            "Trainer, length grouping": partial(theirs, data, steps, first, "--grouped"),
            "Trainer, defaults": partial(theirs, data, steps, first),
            "trainkit, AdamW": partial(ours, data, steps, scratch, "adamw"),
            "trainkit, Muon": partial(ours, data, steps, scratch, "muon"),
        }
        results = alternate(rivals, options.repeats)
    rates = {name: [run[0] for run in runs] for name, runs in results.items()}
    base = statistics.median(rates["Trainer, length grouping"])
    rows = [
        (
            *(name, spread(rates[name]), f"{statistics.median(rates[name]) / base:.2f}x"),
            spread((run[1].peak_bytes / 1e9 for run in runs), 2),
            spread((run[1].seconds for run in runs), 1),
        )
        for name, runs in results.items()
    ]
    print_table(["", "tokens a second", "ratio", "peak GB", "whole process, s"], rows)


if __name__ == "__main__":
    main()
