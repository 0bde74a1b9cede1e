"""The chat recipe against TRL's `SFTTrainer` and transformers' `generate`, with rank 16 on all linear layers.

    python benchmarks chat DATA --trl PYTHON --viggo --taskmaster --loss --predict

DATA holds the folders viggo and taskmaster. PYTHON is that of an environment with trl and peft. Both train
for one epoch on the same rows, drawn at random, and TRL is given the tokens and masks that trainkit makes.
The default sizes suit two cores. Raise them, and --repeats, on a faster machine.
"""

import argparse
import csv
import json
import os
import random
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from trainkit.tasks.chat.data import ChatData

from harness import PEERS, TRAINKIT, alternate, logged, measure, print_table, spread

LR = 5e-4
KEEP_MEMORY = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
"""trainkit tells glibc much the same by itself."""
FASTEST = {"viggo": "sorted", "taskmaster": "unpadded"}
"""TRL's setups that waste the least on padding. A long conversation fills a processor by itself."""


def drawn(options, name, split, count):
    """A file of some prompts with all their answers, as an epoch has them, and a file of their tokens."""
    suffix, columns = (".csv", {"source": "mr", "target": "ref"}) if name == "viggo" else (".jsonl.gz", {})
    path = options.data / name / f"{split}{suffix}"
    whole = ChatData(options.model, train=path, **columns).read_corpus(path, is_sample=False)
    rows, tokens = (options.scratch / f"{name}-{split}-{count}{end}.jsonl" for end in ("", "-tokens"))
    prompts, prompt_of = np.unique(whole.hashes, return_inverse=True)
    turn = np.random.default_rng(0).permutation(len(prompts))
    chosen = np.argsort(turn[prompt_of], kind="stable")[:count].tolist()
    rows.write_text("".join(json.dumps(whole.conversation(row)) + "\n" for row in chosen))

    data = ChatData(options.model, train=rows, valid=rows)
    data.fit()
    with tokens.open("w") as file:
        for example in data.split("train"):
            [(ids, trained)] = example.sequences
            row = {"input_ids": ids.tolist(), "labels": np.where(trained, ids, -100).tolist()}
            print(json.dumps(row), file=file)
    return rows, tokens


def train(options, rows, valid, seed=0):
    run = Path(tempfile.mkdtemp(dir=options.scratch)) / "run"
    settings = {
        "model.name": options.model,
        "model.max_output_length": 1,
        "data.train": rows,
        "data.valid": valid,
        "data.batch_size": options.batch,
        "data.batch_tokens": "null",
        "optimizer.lr": LR,
        "trainer.precision": options.precision,
        "trainer.max_epochs": 1,
        "trainer.log_every": 1,
        "trainer.validate_every": "100%",
        "trainer.validate_examples": "null",
        "seed": seed,
        "hydra.run.dir": run,
    }
    return run, measure([*TRAINKIT, "train", "+recipe=chat", *(f"{k}={v}" for k, v in settings.items())])


def trl(options, tokens, setup, *more):
    command = [options.trl, PEERS / "trl_sft.py", options.model, tokens, "--setup", setup]
    command += ["--precision", options.precision, "--lr", LR, "--batch", options.batch, *more]
    return measure(command, env=None if setup == "defaults" else KEEP_MEMORY)


def speed(options, name, steps):
    rows, tokens = drawn(options, name, "train", steps * options.batch)
    valid, _ = drawn(options, name, "dev", 1)

    def ours():
        run, done = train(options, rows, valid)
        return statistics.harmonic_mean(row["speed/examples_per_second"] for row in logged(run)), done

    def theirs(setup):
        done = trl(options, tokens, setup)
        return done.report()["examples_per_second"], done

    setups = options.setups or [FASTEST[name]]
    rivals = {"trainkit": ours} | {f"TRL, {setup}": partial(theirs, setup) for setup in setups}
    lines = (
        [
            rival,
            spread((rate for rate, _ in runs), 3),
            spread(done.seconds for _, done in runs),
            spread((done.peak_bytes / 1e9 for _, done in runs), 2),
        ]
        for rival, runs in alternate(rivals, options.repeats).items()
    )
    title = f"{name}, {options.precision}, {steps} steps"
    print_table([title, "examples a second", "whole process, s", "peak, GB"], lines)


def loss(options):
    """Returns trainkit's last run."""
    rows, tokens = drawn(options, "viggo", "train", options.loss_steps * options.batch)
    valid, valid_tokens = drawn(options, "viggo", "dev", options.valid_rows)
    losses = {"trainkit": [], "TRL": []}
    for seed in range(options.repeats):
        run, _ = train(options, rows, valid, seed)
        losses["trainkit"].append(logged(run, "valid")[-1]["loss"])
        done = trl(options, tokens, "unpadded", "--seed", seed, "--valid", valid_tokens)
        losses["TRL"].append(done.report()["loss"])
    header = [f"viggo, {options.loss_steps} steps", "validation loss"]
    print_table(header, ([name, spread(values, 3)] for name, values in losses.items()))
    return run


def predict(options, run):
    export, prompts = options.scratch / "export", options.scratch / "prompts.txt"
    measure([*TRAINKIT, "export", run, export, f"model.max_output_length={options.output_length}"])
    with (options.data / "viggo/test.csv").open(newline="", encoding="utf-8") as file:
        different = list(dict.fromkeys(row["mr"] for row in csv.DictReader(file)))
    prompts.write_text("\n".join(random.Random(0).sample(different, options.prompts)))

    command = [sys.executable, PEERS / "chat_answers.py", export, prompts, "--precision", options.precision]
    commands = {"trainkit": command} | {
        f"generate, {size} at a time": [*command, "--batch", size] for size in options.generate_batches
    }
    rivals = {name: partial(measure, command, env=KEEP_MEMORY) for name, command in commands.items()}
    results = {
        name: [done.report() for done in runs] for name, runs in alternate(rivals, options.repeats).items()
    }
    ours, lines = results["trainkit"][0]["answers"], []
    for name, reports in results.items():
        same = sum(a == b for a, b in zip(ours, reports[0]["answers"], strict=True))
        times = (spread((report[key] for report in reports), 1) for key in ("seconds", "cpu_seconds"))
        lines.append([name, *times, f"{same} of {len(ours)}"])
    print_table([f"viggo, {options.precision}", "seconds", "processor seconds", "answers the same"], lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--trl", default=sys.executable, metavar="PYTHON")
    for flag, what in {
        "--viggo": "examples a second and memory, against TRL",
        "--taskmaster": "the same, on conversations with tools",
        "--loss": "validation loss after equal steps, rate and batch",
        "--predict": "batched answers against `generate`, from --run or else the run of --loss",
    }.items():
        parser.add_argument(flag, action="store_true", help=what)
    parser.add_argument("--run", type=Path, help="a finished run on viggo")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="fp32")
    parser.add_argument(
        "--setups", nargs="+", choices=["defaults", "plain", "sorted", "unpadded"], help="of TRL"
    )
    parser.add_argument("--generate-batches", type=int, nargs="+", default=[32])
    for name, default in {
        "batch": 8,
        "viggo-steps": 12,
        "taskmaster-steps": 2,
        "loss-steps": 12,
        "valid-rows": 48,
        "prompts": 128,
        "output-length": 96,
        "repeats": 1,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()
    if options.predict and not (options.loss or options.run):
        parser.error("--predict needs --loss or --run")

    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        if options.viggo:
            speed(options, "viggo", options.viggo_steps)
        if options.taskmaster:
            speed(options, "taskmaster", options.taskmaster_steps)
        run = loss(options) if options.loss else None
        if options.predict:
            predict(options, options.run or run)


if __name__ == "__main__":
    main()
