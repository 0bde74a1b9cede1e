"""The classifiers on Banking77, GoEmotions and Clothing, beside transformers, SetFit and Lightning."""

import argparse
import csv
import json
import os
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path

from harness import PEERS, TRAINKIT, alternate, logged, measure, print_table, run_parts, spread

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
UNVALIDATED = "trainer.validate_first=false", "trainer.validate_every=100%", "trainer.validate_examples=1"


def shuffled_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return random.Random(0).sample(rows, len(rows))


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["text", "category"])
        writer.writeheader()
        writer.writerows(rows)
    return path


class Race:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.banking = options, scratch, options.data / "banking77"
        self.precision = f"trainer.precision={'bf16' if options.bf16 else 'fp32'}"

    def train(self, recipe, *overrides):
        """With an empty cache, so that reading the data and fitting the head are timed too."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        command = *TRAINKIT, "train", f"+recipe={recipe}", "trainer.device=cpu", self.precision
        overrides = *overrides, *self.options.set, f"hydra.run.dir={folder}/run"
        measured = measure([*command, *overrides], env=os.environ | {"TRAINKIT_CACHE": f"{folder}/cache"})
        return folder / "run", measured, json.loads((folder / "run/result.json").read_text())

    def train_intents(self, table, *overrides):
        data = f"data.train={table}", "data.label=category"
        return self.train("classify_text", f"model.name={self.options.encoder}", *data, *overrides)

    def peer(self, script, *arguments, python=sys.executable):
        return measure([python, PEERS / script, *arguments, *(["--bf16"] if self.options.bf16 else [])])

    def few_shots(self):
        by_class = defaultdict(list)
        for row in shuffled_rows(self.banking / "train.csv"):
            by_class[row["category"]].append(row)
        return write_rows(self.scratch / "few.csv", (row for rows in by_class.values() for row in rows[:10]))

    def speed(self):
        """Examples a second on Banking77, in the second half of a short run, against the Trainer."""
        # The Trainer sorts 50 batches at a time, so any other span would have too many short ones, or long.
        table, steps = self.banking / "train.csv", self.options.steps

        def ours():
            length = f"trainer.max_steps={steps}", f"trainer.log_every={steps // 2}"
            run, measured, _ = self.train_intents(table, "model.head_examples=0", *UNVALIDATED, *length)
            return 32 * logged(run)[-1]["speed/steps_per_second"], measured.peak_bytes

        def theirs():
            measured = self.peer("hf_classify.py", "train", self.options.encoder, table, f"--steps={steps}")
            return measured.report()["examples_per_second"], measured.peak_bytes

        rivals = {
            "Trainer, grouped by length": theirs,
            "trainkit": ours,
        }
        rows, base = [], None
        for name, runs in alternate(rivals, self.options.repeats).items():
            rates, peaks = zip(*runs, strict=True)
            base = base or statistics.median(rates)
            rows.append(
                (name, spread(rates, 1), f"{statistics.median(rates) / base:.2f}x", f"{max(peaks) / 1e9:.1f}")
            )
        print_table(["", "examples a second", "ratio", "peak GB"], rows)

    def banking77(self):
        """Test accuracy."""
        report(
            "accuracy", *self.train_intents(self.banking / "train.csv", f"data.test={self.banking}/test.csv")
        )

    def few_shot(self):
        """Banking77 with ten examples of a class, against SetFit in fp32. Whole processes."""
        table, test = self.few_shots(), self.banking / "test.csv"
        _, ours, result = self.train_intents(table, f"data.test={test}")
        rows = [("trainkit", f"{result['test']['accuracy']:.4f}", f"{ours.seconds:.0f}", "")]
        for count in self.options.iterations:
            script = PEERS / "setfit_classify.py"
            peer = measure(
                [self.options.setfit, script, self.options.encoder, table, test, f"--iterations={count}"]
            )
            scores = (
                f"{peer.report()['accuracy']:.4f}",
                f"{peer.seconds:.0f}",
                f"{ours.seconds / peer.seconds:.2f}",
            )
            rows.append((f"SetFit, num_iterations={count}", *scores))
        print_table(["", "test accuracy", "seconds", "trainkit's share"], rows)

    def goemotions(self):
        """Test macro F1."""
        splits = {"train": "train", "valid": "dev", "test": "test"}
        files = (f"data.{key}={self.options.data}/goemotions/{name}.jsonl.gz" for key, name in splits.items())
        model = f"model.name={self.options.encoder}"
        report("macro_f1", *self.train("classify_text", model, "data.label=labels", *files))

    def clothing(self):
        """Test accuracy, and with --lightning that of ResNet-18 after each of --epochs. Whole processes."""
        folder = self.options.data / "clothing"
        _, ours, result = self.train("classify_images", f"data.train={folder}")
        found = {"trainkit": ({split: result[split]["accuracy"] for split in ("valid", "test")}, ours)}
        for epochs in self.options.epochs if self.options.lightning else []:
            peer = self.peer(
                "lightning_images.py", folder, f"--epochs={epochs}", python=self.options.lightning
            )
            found[f"Lightning, {epochs} epochs"] = peer.report(), peer
        rows = (
            (name, f"{scores['valid']:.4f}", f"{scores['test']:.4f}", *cost(measured))
            for name, (scores, measured) in found.items()
        )
        print_table(["", "dev accuracy", "test accuracy", "seconds", "peak GB"], rows)

    def predict(self):
        """Banking77's texts over and over, against a pipeline on the export. Whole processes."""
        run, *_ = self.train_intents(self.few_shots(), "trainer.max_steps=1")
        measure([*TRAINKIT, "export", run, export := self.scratch / "export"])
        rows = islice(cycle(shuffled_rows(self.banking / "train.csv")), self.options.texts)
        table = write_rows(self.scratch / "texts.csv", rows)
        ours = measure([*TRAINKIT, "predict", export, "--input", table, self.precision, "model.exact=false"])
        rows = [("trainkit", *cost(ours), "", "")]
        for name, flags in {"pipeline": [], "pipeline, sorted by length": ["--sort"]}.items():
            peer = self.peer("hf_classify.py", "pipeline", export, table, *flags)
            pairs = zip(peer.report()["labels"], ours.output.splitlines(), strict=True)
            same = statistics.fmean(first == second for first, second in pairs)
            rows.append((name, *cost(peer), f"{peer.seconds / ours.seconds:.2f}x", f"{same:.4f}"))
        print_table(["", "seconds", "peak GB", "trainkit's speed", "same labels"], rows)


def cost(measured):
    return f"{measured.seconds:.0f}", f"{measured.peak_bytes / 1e9:.1f}"


def report(metric, run, measured, result):
    scores = logged(run, "valid")[0], result["valid"], result["test"]
    header = ["first validation", "valid", f"test {metric}", "seconds", "peak GB"]
    print_table(header, [(*(f"{each[metric]:.4f}" for each in scores), *cost(measured))])


def main():
    parts = Race.speed, Race.banking77, Race.few_shot, Race.goemotions, Race.clothing, Race.predict
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with banking77, goemotions and clothing")
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--set", nargs="+", default=[], help="more overrides for trainkit's runs")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--steps", type=int, default=200, help="for --speed; a multiple of 100")
    parser.add_argument("--repeats", type=int, default=3, help="for --speed")
    parser.add_argument("--texts", type=int, default=100_000, help="for --predict")
    parser.add_argument("--setfit", default=sys.executable, help="a Python that has SetFit")
    parser.add_argument("--iterations", nargs="+", type=int, default=[5, 20], help="SetFit's")
    parser.add_argument("--lightning", help="a Python that has Lightning and timm")
    parser.add_argument("--epochs", nargs="+", type=int, default=[2, 4, 8], help="Lightning's")
    run_parts(parser, Race, parts)


if __name__ == "__main__":
    main()
