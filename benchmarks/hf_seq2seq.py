"""Fine-tuning t5-small: trainkit beside the Hugging Face Trainer, in speed or in loss at equal steps."""

import argparse
import json
import math
import statistics
import sys
import tempfile
from itertools import count
from pathlib import Path

from trainkit.data.pair_files import Layout
from trainkit.data.plan import BatchPlan
from trainkit.tasks.huggingface.data import PretrainedPairs

from harness import PEERS, TRAINKIT, alternate, logged, measure, print_table, spread

SETS = {  # the training and validation files, their columns, the prefix, and the pairs in a batch
    "multi30k": (("train", "val"), ("en", "de"), "translate English to German:", 32),
    "scitldr": (("train.jsonl", "dev.jsonl"), ("source", "target"), "summarize:", 8),
}


class Race:
    """Both trainers on the same two files."""

    def __init__(self, options, scratch):
        files, columns, self.prefix, self.size = SETS[options.set]
        self.options, self.scratch, self.layout = options, scratch, Layout(*columns)
        folder, validate = options.data.resolve(), options.validate
        self.train, self.valid = scratch / "train.jsonl", scratch / "valid.jsonl"
        self.convert(folder / files[0], self.train, None)
        self.convert(folder / files[1], self.valid, validate)
        self.data = PretrainedPairs(options.model, self.prefix, train=self.train, valid=self.valid)
        self.data.fit()

    def convert(self, path, out, rows):
        pairs = list(self.layout.read(self.layout.shards(path)[0]))[:rows]
        out.write_text("".join(json.dumps({"source": s, "target": t[0]}) + "\n" for s, t in pairs))

    def ours(self, seed):
        run, steps = Path(tempfile.mkdtemp(dir=self.scratch)), self.options.own_steps or self.options.steps
        measured = measure(
            [
                *(*TRAINKIT, "train", "+recipe=hf_seq2seq", f"hydra.run.dir={run}", f"seed={seed}"),
                *(f"data.train={self.train}", f"data.valid={self.valid}", f"data.prefix='{self.prefix}'"),
                *(
                    f"data.batch_size={self.size}",
                    "data.batch_tokens=null",
                    f"model.name={self.options.model}",
                ),
                *(f"trainer.max_steps={steps}", "trainer.log_every=1", "trainer.validate_every=100%"),
                "scheduler.warmup=0",  # The two round a share of few steps differently.
                "model.max_output_length=1",  # The peer does not decode.
            ]
        )
        # The log counts target tokens only, so the run's batches are drawn again to count both sides.
        lengths = self.data.split("train").lengths
        plan = BatchPlan(len(lengths), lengths, self.size, None, seed)
        tokens = seconds = 0
        for row in logged(run)[steps // 5 :]:
            batch = lengths[plan[row["step"] - 1]].astype(int)
            spent = batch[:, 1].sum() / row["speed/tokens_per_second"]
            assert math.isclose(spent * row["speed/steps_per_second"], 1, rel_tol=0.01)
            tokens, seconds = tokens + batch.sum(), seconds + spent
        return {"tokens_per_second": tokens / seconds, "loss": logged(run, "valid")[-1]["loss"]}, measured

    def theirs(self, seed, *flags):
        measured = measure(
            [
                *(
                    sys.executable,
                    PEERS / "hf_finetune.py",
                    self.options.model,
                    self.train,
                    "--valid",
                    self.valid,
                ),
                *("--prefix", self.prefix, "--batch-size", self.size, "--steps", self.options.steps),
                *("--warmup", self.options.steps // 5, "--seed", seed, *flags),
            ]
        )
        return measured.report(), measured


def with_new_seeds(rival, *flags):
    seeds = count()
    return lambda: rival(next(seeds), *flags)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("data", type=Path, help="the folder with that set's files")
    parser.add_argument("--steps", type=int, default=7, help="of which the first fifth is not timed")
    parser.add_argument("--own-steps", type=int, help="for trainkit, which speeds up as a GPU run goes on")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--brief", action="store_true", help="only the Trainer's fastest form")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--validate", type=int, default=2, help="the validation pairs to take the loss on")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(options, Path(scratch))
        rivals = {} if options.brief else {"Trainer, defaults": with_new_seeds(race.theirs)}
        rivals |= {
            "Trainer, length grouping": with_new_seeds(race.theirs, "--grouped"),
            "trainkit": with_new_seeds(race.ours),
        }
        results = alternate(rivals, options.repeats)
    rates = {name: [found["tokens_per_second"] for found, _ in runs] for name, runs in results.items()}
    rows = [
        (
            *(name, spread(rates[name])),
            f"{statistics.median(rates['trainkit']) / statistics.median(rates[name]):.2f}x",
            spread((measured.peak_bytes / 1e9 for _, measured in runs), 2),
            spread((measured.seconds for _, measured in runs), 1),
            spread((found["loss"] for found, _ in runs), 3),
        )
        for name, runs in results.items()
    ]
    print_table(["", "tokens a second", "trainkit is", "peak GB", "whole process, s", "loss"], rows)


if __name__ == "__main__":
    main()
