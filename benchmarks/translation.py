"""Training a Transformer on Multi30k: trainkit beside its peers, in real target tokens a second.

On a GPU, all use it, in bf16.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from peers import eole_config
from peers.hf_trainer import SIZES

from harness import (
    PEERS,
    TRAINKIT,
    alternate,
    logged,
    measure,
    multi30k,
    print_table,
    spread,
    tokens_per_second,
)

BASELINE = "Trainer, length grouping"


class Race:
    """Peers take the vocabulary of a first run of ours, and as many pairs a batch as it has on average."""

    def __init__(self, options, scratch):
        self.options, self.scratch, self.data = options, scratch, options.data.resolve()
        self.warmup = max(1, options.steps // 5)
        first = self.run(20, 20, "optimizer=adamw")[0]
        last, pairs = logged(first)[-1], len((self.data / "train.en").read_text().splitlines())
        self.pairs = round(pairs * last["epoch"] / last["step"])
        self.vocabulary = first / "model" / "assets" / "target.model"

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def run(self, steps, warmup, *overrides):
        run, options = self.folder(), self.options
        return run, measure(
            [
                *(*TRAINKIT, "train", *multi30k(self.data), f"hydra.run.dir={run}", *overrides),
                *(f"model=transformer_{options.size}", f"data.batch_tokens={options.tokens}"),
                *("data.vocab_size=8000", f"trainer.max_steps={steps}", f"trainer.log_every={warmup}"),
                *("trainer.validate_every=100%", "trainer.validate_examples=8", "trainer.ema=null"),
                f"model.dropout={SIZES[options.size][-1]}",
            ]
        )

    def ours(self, *overrides):
        steps = self.options.own_steps or self.options.steps
        run, measured = self.run(steps, max(1, steps // 5), *overrides)
        return tokens_per_second(run), measured

    def trainer(self, *flags):
        files = self.data / "train.en", self.data / "train.de", self.vocabulary
        settings = "--size", self.options.size, "--batch-size", self.pairs
        lengths = "--steps", self.options.steps, "--warmup", self.warmup
        measured = measure([sys.executable, PEERS / "hf_trainer.py", *files, *settings, *lengths, *flags])
        return measured.report()["tokens_per_second"], measured

    def eole(self):
        where = self.options.eole, self.folder(), self.data, self.vocabulary
        settings = {"batch_size": self.options.tokens, "train_steps": self.options.steps}
        measured = measure(eole_config.command(*where, self.warmup, **settings))
        return statistics.harmonic_mean(eole_config.target_rates(measured.errors)[1:]), measured


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.en, train.de, val.en and val.de")
    parser.add_argument("--size", choices=("tiny", "base"), default="tiny")
    parser.add_argument("--tokens", type=int, default=2048, help="in a batch")
    parser.add_argument("--steps", type=int, default=25, help="of which the first fifth is not timed")
    parser.add_argument("--own-steps", type=int, help="for trainkit, which speeds up as a GPU run goes on")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--eole", help="Eole's command, in its own environment (tiny, on a CPU)")
    parser.add_argument("--brief", action="store_true", help="only the Trainer's fastest form")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(options, scratch)
        rivals = {BASELINE: partial(race.trainer, "--grouped")}
        rivals |= {} if options.brief else {"Trainer, defaults": race.trainer}
        rivals |= {"Eole": race.eole} if options.eole else {}
        rivals |= {"trainkit, AdamW": partial(race.ours, "optimizer=adamw"), "trainkit, Muon": race.ours}
        results = alternate(rivals, options.repeats)
    rates = {name: [rate for rate, _ in runs] for name, runs in results.items()}
    base = statistics.median(rates[BASELINE])
    rows = [
        (
            *(name, spread(rates[name]), f"{statistics.median(rates[name]) / base:.2f}x"),
            spread((measured.peak_bytes / 1e9 for _, measured in runs), 2),
            spread((measured.seconds for _, measured in runs), 1),
        )
        for name, runs in results.items()
    ]
    print_table(["", "tokens a second", "ratio", "peak GB", "whole process, s"], rows)


if __name__ == "__main__":
    main()
