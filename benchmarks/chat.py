"""The chat recipe against TRL's `SFTTrainer` and transformers' `generate`, with rank 16 on all linear layers.

    python benchmarks/chat.py DATA --trl PYTHON --viggo --taskmaster --loss --bleu --predict

DATA holds the folders viggo and taskmaster. PYTHON is that of an environment with trl and peft. TRL is given
the tokens and masks that trainkit makes, so both train on the same thing.
"""

import argparse
import csv
import json
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from trainkit.tasks.chat.data import ChatData

from harness import PEERS, TRAINKIT, alternate, logged, measure, print_table, spread

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LR, BATCH = 5e-4, 8
KEEP_MEMORY = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
"""trainkit tells glibc much the same by itself."""


def data_keys(options, name):
    suffix, columns = (".csv", {"source": "mr", "target": "ref"}) if name == "viggo" else (".jsonl.gz", {})
    folder = options.data.absolute() / name
    return {"train": folder / f"train{suffix}", "valid": folder / f"dev{suffix}", **columns}


def train(options, name, *overrides):
    run = Path(tempfile.mkdtemp(dir=options.scratch)) / "run"
    keys = [f"data.{key}={value}" for key, value in data_keys(options, name).items()]
    settings = f"model.name={MODEL}", f"trainer.precision={options.precision}", f"hydra.run.dir={run}"
    return run, measure([*TRAINKIT, "train", "+recipe=chat", *keys, *settings, *overrides])


def write_tokens(options, name):
    data = ChatData(MODEL, **data_keys(options, name))
    data.fit()
    for split in ("train", "valid"):
        with (options.scratch / f"{name}-{split}.jsonl").open("w") as file:
            for example in data.split(split):
                [(ids, trained)] = example.sequences
                row = {"input_ids": ids.tolist(), "labels": np.where(trained, ids, -100).tolist()}
                print(json.dumps(row), file=file)


def trl(options, name, setup, steps, *more):
    command = [options.trl, PEERS / "trl_sft.py", MODEL, options.scratch / f"{name}-train.jsonl"]
    command += ["--setup", setup, "--precision", options.precision, "--lr", LR]
    command += ["--steps", steps, "--warmup", options.warmup, *more]
    return measure(command, env=None if setup == "defaults" else KEEP_MEMORY)


def speed(options, name):
    steps = options.warmup + options.steps

    def ours():
        brief = "trainer.validate_every=100%", "trainer.validate_examples=1", "trainer.log_every=1"
        run, done = train(options, name, f"trainer.max_steps={steps}", "data.batch_tokens=null", *brief)
        rates = [row["speed/steps_per_second"] for row in logged(run)[options.warmup :]]
        return BATCH * statistics.harmonic_mean(rates), done

    def theirs(setup):
        done = trl(options, name, setup, steps, "--seed", 0)
        return done.report()["examples_per_second"], done

    write_tokens(options, name)
    rivals = {"trainkit": ours} | {f"TRL, {setup}": partial(theirs, setup) for setup in options.setups}
    rows = (
        [
            rival,
            spread((rate for rate, _ in runs), 2),
            spread(done.seconds for _, done in runs),
            spread((done.peak_bytes / 1e9 for _, done in runs), 2),
        ]
        for rival, runs in alternate(rivals, options.repeats).items()
    )
    print_table([f"{name}, {options.precision}", "examples a second", "whole process, s", "peak, GB"], rows)


def loss(options):
    write_tokens(options, "viggo")
    steps, losses = options.loss_steps, {"trainkit": [], "TRL": []}
    for seed in range(options.repeats):
        whole = "trainer.validate_every=100%", "trainer.validate_examples=null", "model.max_output_length=1"
        run, _ = train(
            options, "viggo", f"trainer.max_steps={steps}", f"optimizer.lr={LR}", f"seed={seed}", *whole
        )
        losses["trainkit"].append(logged(run, "valid")[-1]["loss"])
        valid = options.scratch / "viggo-valid.jsonl"
        losses["TRL"].append(
            trl(options, "viggo", "tuned", steps, "--seed", seed, "--valid", valid).report()["loss"]
        )
    print_table([f"viggo, {steps} steps", "validation loss"], ([k, spread(v, 3)] for k, v in losses.items()))


def bleu(options):
    test = f"data.test={options.data.absolute()}/viggo/test.csv"
    run, done = train(options, "viggo", test, f"trainer.max_steps={options.bleu_steps}")
    score = json.loads((run / "result.json").read_text())["test"]["bleu"]
    print_table(
        ["viggo", "test BLEU", "whole process, minutes"],
        [[f"{options.bleu_steps} steps", f"{score:.1f}", f"{done.seconds / 60:.1f}"]],
    )
    return run


def predict(options, run):
    export, prompts = options.scratch / "export", options.scratch / "prompts.txt"
    measure([*TRAINKIT, "export", run, export])
    with (options.data / "viggo/test.csv").open(newline="") as file:
        different = list(dict.fromkeys(row["mr"] for row in csv.DictReader(file)))
    prompts.write_text("\n".join(different[: options.prompts]))

    command = [sys.executable, PEERS / "chat_answers.py", export, prompts, "--precision", options.precision]
    commands = {"trainkit": command} | {
        f"generate, {n} at a time": [*command, "--batch", n] for n in (32, 128)
    }
    rivals = {name: partial(measure, command, env=KEEP_MEMORY) for name, command in commands.items()}
    results = {
        name: [done.report() for done in runs] for name, runs in alternate(rivals, options.repeats).items()
    }
    ours, rows = results["trainkit"][0]["answers"], []
    for name, reports in results.items():
        same = sum(a == b for a, b in zip(ours, reports[0]["answers"], strict=True))
        times = (spread((report[key] for report in reports), 1) for key in ("seconds", "cpu_seconds"))
        rows.append([name, *times, f"{same} of {len(ours)}"])
    print_table([f"viggo, {options.precision}", "seconds", "processor seconds", "answers the same"], rows)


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
        "--bleu": "test BLEU on viggo, and the time that it takes",
        "--predict": "batched answers against `generate`, from the run of --bleu or --run",
    }.items():
        parser.add_argument(flag, action="store_true", help=what)
    parser.add_argument("--run", type=Path, help="a finished run on viggo")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--setups", nargs="+", default=["tuned, grouped", "defaults"], help="of TRL")
    sizes = {"steps": 25, "warmup": 3, "repeats": 3, "loss-steps": 100, "bleu-steps": 1000, "prompts": 256}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.predict and not (options.bleu or options.run):
        parser.error("--predict needs --bleu or --run")

    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for name in ("viggo", "taskmaster"):
            if getattr(options, name):
                speed(options, name)
        if options.loss:
            loss(options)
        run = bleu(options) if options.bleu else options.run
        if options.predict:
            predict(options, run)


if __name__ == "__main__":
    main()
