"""Preparation time and memory as generated training data grows, and the cost of a second launch."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from harness import TRAINKIT, measure, print_table

SHARD = 200_000


def write_shards(folder, pairs):
    """Each side joins two of 5,000 phrases of one to four made-up words."""
    random = np.random.default_rng(pairs)
    words = ["".join(random.choice(list("aeioudklmnrst"), random.integers(2, 8))) for _ in range(3000)]
    phrases = np.array([" ".join(random.choice(words, random.integers(1, 5))) for _ in range(5000)], object)
    for shard in range(pairs // SHARD):
        a, b = phrases[random.integers(len(phrases), size=(2, SHARD))]
        (folder / f"{shard:04}.tsv").write_text(
            "source\ttarget\n" + "".join(a + " " + b + "\t" + b + " " + a + "\n")
        )


def launch(folder):
    """A whole run of one step, with the processor time that it took."""
    settings = "trainer.max_steps=1", "trainer.validate_examples=8", f"data.train={folder}/*.tsv"
    before = sum(os.times()[2:4])
    environment = os.environ | {"TRAINKIT_CACHE": str(folder / "cache")}
    measured = measure([*TRAINKIT, "train", "+recipe=seq2seq", *settings], cwd=folder, env=environment)
    return sum(os.times()[2:4]) - before, measured.anonymous_bytes / 1e6


def rows(sizes):
    for pairs in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            write_shards(Path(scratch), pairs)
            (first, first_memory), (second, second_memory) = launch(Path(scratch)), launch(Path(scratch))
        yield f"{pairs:,}", *(f"{value:,.0f}" for value in (first, first_memory, second, second_memory))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[200_000, 2_000_000, 20_000_000])
    header = ["pairs", "first launch, CPU s", "anonymous MB", "second launch, CPU s", "anonymous MB"]
    print_table(header, list(rows(parser.parse_args().sizes)))
