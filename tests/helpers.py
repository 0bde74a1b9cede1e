"""Running trainkit as a user does, and reading what it leaves."""

import contextlib
import importlib.util
import io
import json
import multiprocessing
import runpy
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from trainkit.cli import main

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "trainkit"]

# The translation recipe on its sample, with a model that takes milliseconds a step.
TINY = [
    "+recipe=translation",
    *("model.encoder_layers=1", "model.decoder_layers=1", "model.width=16", "model.feedforward=32"),
    *("model.max_output_length=12", "data.batch_tokens=256", "trainer.device=cpu"),
]

SLOW_TO_IMPORT = [
    *("helpers", "trainkit.commands.execute", "matplotlib.figure", "torch._dynamo"),
    *("transformers.modeling_utils", "peft", "timm", "nltk"),
]

RECIPES = sorted(path.stem for path in (ROOT / "recipes").glob("*.yaml"))


def quick(recipe, device="cpu"):
    """A recipe in short form. Only a model too slow for a test needs an entry here."""
    smaller = TINY[1:-1] if recipe in ("seq2seq", "translation") else []
    if recipe == "hf_seq2seq":
        spec = importlib.util.spec_from_file_location("tiny", ROOT / "tests/tasks/huggingface/tiny.py")
        spec.loader.exec_module(tiny := importlib.util.module_from_spec(spec))
        smaller = tiny.tiny_overrides(Path("tiny").absolute())
    if recipe == "keyphrase":
        smaller = ["model.width=16", "model.embedding=16", "model.beam=4", "data.batch_size=16"]
    if recipe.startswith("speech"):
        smaller = ["model.layers=2", "model.width=32", "model.feedforward=32", "data.batch_seconds=20"]
    if recipe == "seq2seq":
        Path("test.csv").write_text("source,target\nmoon,M UW N\n")
        smaller += ["data.test=test.csv"]
    if (path := ROOT / f"tests/small/{recipe}.py").exists():
        smaller = runpy.run_path(str(path))["overrides"]()
    return [f"+recipe={recipe}", *smaller, f"trainer.device={device}", "trainer.validate_examples=16"]


def cli(*arguments, status=0):
    """Run a command in this process, which is quick, and check its exit status."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        actual = main([str(argument) for argument in arguments])
    assert actual == status, out.getvalue() + err.getvalue()
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


def refused(*arguments):
    """The message of a command that must exit with status 2."""
    return cli(*arguments, status=2).err


def run_process(*arguments, status=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def start_process(*arguments, **options):
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **streams | options)


def start_warm_process(*arguments):
    """Like `start_process`, but forked from one that has only imported the libraries, which takes seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(SLOW_TO_IMPORT)
    process = context.Process(target=cli, args=arguments)
    process.start()
    return process


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def result(run):
    return json.loads(Path(run, "result.json").read_text())


def metrics(run, split=None):
    """The rows of metrics.jsonl, without the keys that measure time."""
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    rows = [row for row in rows if split in (None, row["split"])]
    return [{key: value for key, value in row.items() if not key.startswith("speed/")} for row in rows]


def weights(run):
    return load_file(Path(run, "model", "model.safetensors"))


def assert_close_run(first, second):
    for ours, theirs in zip(metrics(first), metrics(second), strict=True):
        assert ours.pop("split") == theirs.pop("split")
        assert ours == pytest.approx(theirs, rel=1e-3)
    torch.testing.assert_close(weights(first), weights(second), rtol=1e-3, atol=1e-4)


def assert_same_run(first, second):
    assert metrics(first) == metrics(second)
    assert result(first) == result(second)
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def count_calls(monkeypatch, cls, method):
    calls, original = [], getattr(cls, method)
    monkeypatch.setattr(cls, method, lambda *given: calls.append(1) or original(*given))
    return calls
