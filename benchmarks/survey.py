"""Every recipe through every command: on its own sample, and on a large generated input.

Runs are a few steps long, so this shows what a command costs beyond its steps. Each figure is one run's.
"""

import argparse
import os
import statistics
import tempfile
from itertools import cycle, islice
from pathlib import Path

import survey_inputs as inputs

from harness import TRAINKIT, logged, measure, print_table

STEPS = 4
HEADER = "input", "first train", "step", "validation", "resume", "check", "evaluate", "export", "predict 1"


def survey(case, folder):
    """Seconds for each of HEADER's, and then the inputs a second and peak memory of a long `predict`."""
    environment = os.environ | {"TRAINKIT_CACHE": str(folder / "cache")}

    def run(*arguments):
        return measure([*TRAINKIT, *arguments], cwd=folder, env=environment)

    settings = *case.settings, "trainer.log_every=1", "trainer.validate_every=100%", "trainer.patience=null"
    train = run("train", *settings, f"trainer.max_steps={STEPS}", "hydra.run.dir=run")
    step = statistics.median(1 / row["speed/steps_per_second"] for row in logged(folder / "run"))
    times = [train.seconds, step, logged(folder / "run", "valid")[-1]["speed/seconds"]]
    commands = ("resume", "run", f"trainer.max_steps={STEPS + 1}"), ("check", *settings), ("evaluate", "run")
    times += [run(*command).seconds for command in (*commands, ("export", "run", "export"))]
    if not case.lines:
        return [*(f"{seconds:.2f}" for seconds in times), "", "", ""]
    for name, count in (("one", 1), ("many", case.count)):
        (folder / name).write_text("".join(f"{line}\n" for line in islice(cycle(case.lines), count)))
    one, many = (run("predict", "export", "--input", name) for name in ("one", "many"))
    assert many.output.count("\n") == case.count
    bulk = f"{case.count:,} in {many.seconds:.1f}", f"{max(train.peak_bytes, many.peak_bytes) / 1e9:.2f}"
    return [*(f"{seconds:.2f}" for seconds in (*times, one.seconds)), *bulk]


def row(name):
    with tempfile.TemporaryDirectory() as scratch:
        return [name, *survey(inputs.CASES[name](Path(scratch)), Path(scratch))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all of: {', '.join(inputs.CASES)}")
    names = parser.parse_args().cases or inputs.CASES
    print_table([*HEADER, "predict many", "peak GB"], map(row, names))


if __name__ == "__main__":
    main()
