"""A step of Transformer-Base as a share of this machine's matrix-multiply rate.

Only the products that real tokens need are counted: six operations for each weight and token.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from peers.hf_trainer import SIZES

from trainkit.data.plan import BatchPlan
from trainkit.nn.linear import product
from trainkit.tasks.seq2seq.data import TextPairs

from harness import TRAINKIT, alternate, logged, measure, multi30k, print_table, spread

SIDE, PIECES = 2048, 8000


def square(multiply):
    x = torch.randn(SIDE, SIDE)
    multiply(x, x)
    start = time.perf_counter()
    for _ in range(20):
        multiply(x, x)
    return 20 * 2 * SIDE**3 / (time.perf_counter() - start) / 1e9


def training(folder, lengths, tokens, steps):
    layers, width, feedforward, _, _ = SIZES["base"]
    per_source = layers * (6 * width**2 + 2 * width * feedforward)  # with cross-attention's keys and values
    per_target = per_source + PIECES * width
    with tempfile.TemporaryDirectory() as run:
        measure(
            [
                *(*TRAINKIT, "train", *multi30k(folder), f"hydra.run.dir={run}", "model=transformer_base"),
                *("optimizer=adamw", f"data.vocab_size={PIECES}", f"data.batch_tokens={tokens}"),
                *(f"trainer.max_steps={steps}", "trainer.log_every=1", "trainer.validate_every=100%"),
                *("trainer.validate_examples=2", "model.max_output_length=1", "trainer.device=cpu"),
                "trainer.ema=null",
            ]
        )
        rows = logged(Path(run))[2:]  # The heap grows for two steps, since the first makes AdamW's state.
    plan = BatchPlan(len(lengths), lengths, None, tokens)
    work = sum(
        6 * lengths[plan[row["step"] - 1]].sum(0, dtype=int) @ [per_source, per_target] for row in rows
    )
    return work / sum(1 / row["speed/steps_per_second"] for row in rows) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.en, train.de, val.en and val.de")
    parser.add_argument("--tokens", type=int, default=2048, help="in a batch")
    parser.add_argument("--steps", type=int, default=8, help="of which two are not timed")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    folder = options.data.resolve()
    data = TextPairs(
        vocab_size=PIECES, train=folder / "train", valid=folder / "val", source="en", target="de"
    )
    data.fit()
    rivals = {
        "A square product, torch.mm": partial(square, torch.mm),
        "A square product, as trainkit makes it": partial(square, product),
        "Training": partial(training, folder, data.split("train").lengths, options.tokens, options.steps),
    }
    rates = alternate(rivals, options.repeats)
    ours = statistics.median(rates["Training"])
    rows = [(name, spread(runs), f"{ours / statistics.median(runs):.0%}") for name, runs in rates.items()]
    print_table(["", "GFLOP/s", "training reaches"], rows)


if __name__ == "__main__":
    main()
