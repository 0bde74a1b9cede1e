"""Kill runs at random moments, resume them, and compare each with a run left alone."""

import argparse
import contextlib
import json
import os
import random
import signal
import tempfile
import time
from pathlib import Path

import matplotlib.figure  # noqa: F401
import torch._dynamo  # noqa: F401

import trainkit.commands.execute  # noqa: F401
from trainkit import cli

from harness import print_table

RECIPE = [
    *("+recipe=translation", "model.encoder_layers=1", "model.decoder_layers=1", "model.width=32"),
    *("data.batch_tokens=256", "trainer.max_steps=150"),
]
BUSY = [
    *("trainer.log_every=3", "trainer.validate_every=10", "trainer.save_every=4", "trainer.ema=0.9"),
    *("trainer.keep_best=3", "trainer.threads=1", "trainer.device=cpu"),
]


def start(*arguments):
    """Fork with the slow imports done, so that kills fall on trainkit's work and not on those."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        with Path(os.devnull).open("w") as null, contextlib.redirect_stdout(null):
            status = cli.main(list(map(str, arguments)))
    finally:
        os._exit(status)


def is_saving(run):
    return any(run.glob("checkpoints/.*.partial")) or any(run.glob("model/.*.partial"))


def kill_or_finish(pid, run, chance, within):
    """Whether the process was killed. Half of the kills wait for a save to be under way."""
    earliest, aimed = time.monotonic() + chance.uniform(0, within), chance.random() < 0.5
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if time.monotonic() > earliest and (not aimed or is_saving(run)):
            os.kill(pid, signal.SIGKILL)
            ended = os.waitpid(pid, 0)
            break
        time.sleep(0.001)
    status = os.waitstatus_to_exitcode(ended[1])
    assert status in (0, -signal.SIGKILL), f"a launch failed with status {status}"
    return status != 0


def outcome(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    rows = [{key: value for key, value in row.items() if not key.startswith("speed/")} for row in rows]
    return rows, (run / "result.json").read_bytes(), (run / "model" / "model.safetensors").read_bytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", default=RECIPE, help="those of a short run of any recipe")
    parser.add_argument("--kills", type=int, default=200)
    options, chance = parser.parse_args(), random.Random(0)
    kills = in_saves = runs = identical = 0
    with tempfile.TemporaryDirectory() as scratch:
        alone, train = Path(scratch, "alone"), ["train", *BUSY, *options.overrides]
        began = time.monotonic()
        assert os.waitpid(start(*train, f"hydra.run.dir={alone}"), 0)[1] == 0
        within = (time.monotonic() - began) / 2
        while kills < options.kills:
            run = Path(scratch, str(runs))
            while True:
                exists = (run / "config.yaml").exists()
                pid = start("resume", run) if exists else start(*train, f"hydra.run.dir={run}")
                if kills == options.kills:
                    assert os.waitpid(pid, 0)[1] == 0
                    break
                if not kill_or_finish(pid, run, chance, within):
                    break
                kills, in_saves = kills + 1, in_saves + is_saving(run)
            runs, identical = runs + 1, identical + (outcome(run) == outcome(alone))
    print_table(
        ["kills", "that left a save half done", "runs", "identical"], [[kills, in_saves, runs, identical]]
    )
    raise SystemExit(runs != identical)


if __name__ == "__main__":
    main()
