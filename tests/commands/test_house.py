"""`latest`, `--like`, notes and `clean`."""

import json
from pathlib import Path

import parrot
import yaml

from trainkit.data.cache import cached
from trainkit.runs.lock import locked

from helpers import assert_same_run, cli, refused
from toy import TOY


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_latest_is_the_run_that_began_last():
    assert "none here" in refused("evaluate", "latest")
    for name in ("z", "a"):
        cli("train", *parrot.settings(directory=f"outputs/{name}"), f"model.prefix={name}", "--note", name)
    cli("resume", "outputs/z", "trainer.max_steps=3")
    assert cli("predict", "latest", "--input", "texts.csv").out.startswith("aa\n")
    cli("note", "latest", "the best")
    assert [json.loads(Path(f"outputs/{n}/run.json").read_text())["note"] for n in "az"] == ["the best", "z"]
    cli("train", *parrot.settings(), "init_from=latest")
    assert config("run")["init_from"] == str(Path("outputs/a").absolute())


def test_like_repeats_a_run_and_takes_overrides():
    cli("train", *TOY, "optimizer=sgd", "model.dropout=0.2", "trainer.max_steps=3", "hydra.run.dir=first")
    cli("train", "--like", "first", "hydra.run.dir=same")
    assert config("same") == config("first")
    assert_same_run("first", "same")
    cli("train", "--like", "first", "optimizer=adam", "trainer.max_epochs=1", "hydra.run.dir=other")
    other = config("other")
    assert other["optimizer"]["_target_"].endswith("Adam") and other["model"] == config("first")["model"]
    assert (other["trainer"]["max_steps"], other["trainer"]["max_epochs"]) == (None, 1)
    assert "takes the place" in refused("train", "--like", "first", "+recipe=seq2seq")


def test_like_trusts_nothing_that_is_stored():
    cli("train", *parrot.settings())
    stored = config("run")
    stored["model"]["prefix"] = "${oc.env:HOME} \\${x}"
    Path("run/config.yaml").write_text(yaml.safe_dump(stored))
    assert yaml.safe_load(cli("train", "--like", "run", "--cfg", "job").out)["model"] == stored["model"]
    Path("run/planted.py").write_text("raise SystemExit")
    Path("run/config.yaml").write_text(yaml.safe_dump(stored | {"model": {"_target_": "run.planted.Model"}}))
    assert "never imported" in refused("train", "--like", "run")


def test_clean_takes_only_what_nothing_needs(monkeypatch):
    monkeypatch.setenv("TRAINKIT_CACHE", str(Path("cache").absolute()))
    (stale := Path("cache", "rows-1-" + "0" * 24)).mkdir(parents=True)
    used = cached("rows-1", "key", lambda folder: (folder / "rows").touch())
    for name in ("done", "stopped", "live", "damaged"):
        cli("train", *TOY, "trainer.max_steps=1", f"hydra.run.dir=outputs/{name}")
    Path("outputs/stopped/result.json").write_text('{"status": "interrupted"}')
    Path("outputs/damaged/model/model.safetensors").write_bytes(b"cut")
    with locked(Path("outputs/live")):
        before = set(Path("outputs").rglob("*"))
        assert "outputs/done/checkpoints" in cli("clean").out
        assert set(Path("outputs").rglob("*")) == before
        cli("clean", "--yes")
        gone = before - set(Path("outputs").rglob("*"))
    assert gone == {path for path in before if path.is_relative_to("outputs/done/checkpoints")} != set()
    assert used.exists() and not stale.exists()
    cli("evaluate", "outputs/done")
    assert "has finished" in cli("resume", "outputs/done").out
    assert "init_from" in refused("resume", "outputs/done", "trainer.max_steps=2")
