"""Sweeps: short jobs beside Hydra's multirun over Lightning, pruning beside a full grid, and `runs`.

python benchmarks sweeps jobs CMUDICT LIGHTNING_PYTHON
python benchmarks sweeps pruning CMUDICT FOLDER
python benchmarks sweeps runs

CMUDICT holds train.tsv and dev.tsv: a word, a tab, its phones. FOLDER keeps the runs, so that a
benchmark that was stopped goes on.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import yaml

from harness import PEERS, TRAINKIT, alternate, measure, print_table, spread

RATES = "1e-3,2e-3,4e-3,8e-3"


def listed(folder: Path) -> list[dict]:
    return measure([*TRAINKIT, "runs", folder, "--json"]).report()


def jobs(options: argparse.Namespace) -> None:
    def ours(steps: int) -> tuple[float, float]:
        task = ["model._target_=last_phone_task.LastPhone", "data._target_=last_phone_task.Words"]
        loop = [f"trainer.max_steps={steps}", f"trainer.validate_every={steps // 4}", "scheduler=constant"]
        with tempfile.TemporaryDirectory() as out:
            sweep = ["-m", f"optimizer.lr={RATES}", "seed=0,1", "hydra.launcher.n_jobs=2"]
            places = [f"data.folder={options.cmudict}", f"hydra.sweep.dir={out}", "trainer.device=cpu"]
            seconds = measure([*TRAINKIT, "train", *task, *loop, *sweep, *places], cwd=PEERS).seconds
            return seconds, listed(Path(out))[0]["score"]

    def theirs(steps: int, tuned: bool) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as out:
            sweep = ["-m", f"lr={RATES}", "seed=0,1", f"steps={steps}", f"tuned={tuned}"]
            places = [f"folder={options.cmudict}", f"hydra.sweep.dir={out}"]
            done = measure([options.lightning, PEERS / "lightning_multirun.py", *sweep, *places], cwd=out)
            return done.seconds, min(map(float, re.findall(r"^best (\S+)$", done.output, re.MULTILINE)))

    rows = []
    for steps in options.steps:
        rivals = {
            "trainkit, 2 jobs at once": partial(ours, steps),
            "Hydra multirun, Lightning": partial(theirs, steps, False),
            "the same, set up for speed": partial(theirs, steps, True),
        }
        results = alternate(rivals, options.repeats)
        medians = [statistics.median(seconds for seconds, _ in runs) for runs in results.values()]
        for (name, runs), median in zip(results.items(), medians, strict=True):
            seconds = spread((seconds for seconds, _ in runs), 1)
            rows.append((steps, name, seconds, f"{medians[0] / median:.2f}", f"{runs[0][1]:.3f}"))
    print_table(("steps a job", "8 jobs", "seconds", "trainkit's share", "best validation loss"), rows)


def pruning(options: argparse.Namespace) -> None:
    data = [f"data.train={options.cmudict}/train.tsv", f"data.valid={options.cmudict}/dev.tsv"]
    data += ["data.source=0", "data.target=1", "data.tokenizer={source:chars,target:words}"]
    model = ["model.encoder_layers=1", "model.decoder_layers=1", "model.width=64", "model.feedforward=128"]
    loop = ["trainer.max_steps=300", "trainer.validate_examples=500", "trainer.monitor=loss"]
    small = ["+recipe=seq2seq", *data, *model, *loop, "model.beam=1", "data.batch_tokens=1024"]
    small += ["trainer.keep_best=1", "trainer.threads=1"]
    grid = ["optimizer.lr=3e-4,1e-3,3e-3,1e-2,3e-2,1e-1", "model.dropout=0,0.1,0.3"]

    def sweep(name: str, *arguments: str) -> list[dict]:
        place = f"hydra.sweep.dir={options.folder / name}"
        measure([*TRAINKIT, "train", "-m", *small, "seed=1", *arguments, place])
        return listed(options.folder / name)

    results = {"full grid": (full := sweep("grid", *grid))}
    winner = [f"{key}={value}" for key, value in full[0]["settings"].items()]
    scores = [full[0]["score"], *(run["score"] for run in sweep("seeds", *winner, "seed=2,3,4,5"))]
    for seed in range(options.repeats):
        search = ["hydra/sweeper=optuna", f"hydra.sweeper.seed={seed}"]
        results[f"pruned grid, order {seed}"] = sweep(
            f"pruned-{seed}", *grid, *search, "hydra.sweeper.sampler=grid"
        )
        ranges = ["optimizer.lr=tag(log,interval(3e-4,1e-1))", "model.dropout=interval(0,0.3)"]
        budget = f"hydra.sweeper.n_trials={len(full)}"
        for grace in (1, 3):
            settings = [*search, budget, f"hydra.sweeper.grace={grace}"]
            results[f"TPE, grace {grace}, seed {seed}"] = sweep(f"tpe-{grace}-{seed}", *ranges, *settings)

    noise, whole = statistics.stdev(scores), sum(run["step"] for run in full)

    def share(runs: list[dict]) -> str:
        steps = sum(run["step"] for run in runs)
        return f"{steps:,} ({steps / whole:.0%})"

    def until_reached(runs: list[dict]) -> str:
        runs = sorted(runs, key=lambda run: Path(run["directory"], "result.json").stat().st_mtime)
        good = (place for place, run in enumerate(runs, 1) if run["score"] <= full[0]["score"] + noise)
        return share(runs[:count]) if (count := next(good, 0)) else "never"

    rows = [
        (name, f"{runs[0]['score']:.3f}", share(runs), until_reached(runs)) for name, runs in results.items()
    ]
    print_table(("search", "best validation loss", "steps in all", "steps to the grid's best + 1 std"), rows)
    print(f"\nThe grid's best over {len(scores)} seeds: {spread(scores, 3)}, std {noise:.3f}")


def runs(options: argparse.Namespace) -> None:
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as temporary:
        real, many = Path(temporary, "real"), Path(temporary, "many")
        short = ["trainer.max_steps=2", "model.max_output_length=4", "model.beam=1"]
        measure([*TRAINKIT, "train", "+recipe=translation", *short, f"hydra.run.dir={real}"])
        config = yaml.safe_load((real / "config.yaml").read_text())
        result = json.loads((real / "result.json").read_text())
        for number in range(1000):  # copies of a real run, each with its own settings and score
            run = many / str(number)
            shutil.copytree(real, run, ignore=shutil.ignore_patterns("*.safetensors", "*.pt", "*.png"))
            config["seed"], config["optimizer"]["lr"] = number % 2, 1e-5 * (1 + number // 2)
            result["valid"]["bleu"] = chance.uniform(0, 40)
            (run / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
            (run / "result.json").write_text(json.dumps(result))
        forms = {" ".join(["runs", *flags]): flags for flags in ([], ["--json"], ["--csv"])}
        rivals = {name: partial(measure, [*TRAINKIT, "runs", many, *flags]) for name, flags in forms.items()}
        results = alternate(rivals, options.repeats)
        assert len(results["runs --json"][0].report()) == 1000
        probe = "import sys, trainkit.cli as c; c.main(sys.argv[1:]); print(int('torch' in sys.modules))"
        torch = measure([sys.executable, "-c", probe, "runs", many]).report()
    rows = [(name, spread((each.seconds for each in done), 2)) for name, done in results.items()]
    print_table(("1,000 runs", "seconds"), rows)
    print(f"\ntorch was {'' if torch else 'not '}imported.")


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    for benchmark, paths in {
        jobs: ("cmudict", "lightning"),
        pruning: ("cmudict", "folder"),
        runs: (),
    }.items():
        command = commands.add_parser(benchmark.__name__)
        command.set_defaults(benchmark=benchmark)
        command.add_argument("--repeats", type=int, default=2 if benchmark is pruning else 3)
        for name in paths:
            command.add_argument(name, type=absolute)
    commands.choices["jobs"].add_argument("--steps", type=int, nargs="+", default=[200, 1000])
    options = parser.parse_args()
    options.benchmark(options)


if __name__ == "__main__":
    main()
