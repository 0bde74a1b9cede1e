"""`trainkit runs`, `trainkit plot` and TensorBoard's table."""

import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from sweep.fragile import FRAGILE
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams import metadata

from trainkit.runs.format import FORMAT
from trainkit.runs.lock import locked

from helpers import cli, refused, result


def write_run(folder, score, status="finished", monitor="bleu", mode="max", overrides=(), note="", **config):
    folder = Path("outputs", folder)
    folder.mkdir(parents=True)
    state = {"status": status, "step": 2, "monitor": monitor, "mode": mode, "valid": {monitor: score}}
    (folder / "result.json").write_text(json.dumps(state | {"test": {monitor: -(score or 0)}}))
    (folder / "run.json").write_text(
        json.dumps({"format": FORMAT, "overrides": list(overrides), "note": note})
    )
    (folder / "config.yaml").write_text(yaml.safe_dump({"seed": 0, "same": "everywhere"} | config))
    rows = [{"step": step, "split": "valid", monitor: score} for step in (1, 2)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def listed():
    return json.loads(cli("runs", "--json").out)


@pytest.mark.parametrize(("mode", "order"), [("max", "cba"), ("min", "abc")])
def test_runs_rank_by_validation_in_its_direction_with_the_unfinished_last(mode, order):
    for name, score in zip("abcd", (1.0, 2.0, 3.0, None), strict=True):
        write_run(f"deep/{name}", score, mode=mode, lr=name)
    write_run("e", 9.0 if mode == "max" else 0.0, "failed", mode=mode, lr="e")
    assert [run["settings"] for run in listed()] == [{"lr": name} for name in f"{order}de"]
    assert f"The best is outputs/deep/{order[0]}." in cli("runs").out


def test_seeds_are_averaged_and_the_mean_decides():
    scores = {"steady": [5.0, 6.0, 7.5], "lucky": [9.0, 1.0, 2.0]}
    for name, values in scores.items():
        for seed, score in enumerate(values):
            write_run(
                f"{name}{seed}", score, seed=seed, kind=name, overrides=[f"kind={name}", f"seed={seed}"]
            )
    write_run("repeat", 7.5, seed=2, kind="steady")
    write_run("partial", 0.0, "pruned", seed=3, kind="steady")
    for run in listed()[:-1]:
        values = scores[run["settings"]["kind"]]
        assert (run["mean"], run["std"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    out = cli("runs").out
    assert re.search(r"1 +6\.167 +1\.3 +3 +steady.*\n +2 +4\.000 +4\.4 +3 +lucky", out)
    assert "everywhere" not in out


@pytest.mark.parametrize("seeds", [1, 2])
def test_folds_are_averaged_as_seeds_are(seeds):
    scores = np.random.default_rng(0).random((2, seeds, 3))
    for (kind, seed, fold), score in np.ndenumerate(scores):
        typed = [f"kind={kind}", f"data.fold={fold}"]
        write_run(
            f"{kind}-{seed}-{fold}", float(score), overrides=typed, kind=kind, seed=seed, data={"fold": fold}
        )
    for run in listed():
        own = scores[run["settings"]["kind"]]
        assert (run["mean"], run["std"]) == pytest.approx((own.mean(), own.std(ddof=1)))
        assert (run["seeds"], run["folds"]) == (seeds, 3)
    assert re.search(r"± std +folds +kind" if seeds == 1 else r"± std +seeds +folds +kind", cli("runs").out)


def test_a_note_is_shown_as_text_and_does_not_part_seeds():
    note = "=wider [/bold]\n\x1b[31m"
    write_run("a", 2.0, note=note)
    write_run("b", 1.0, seed=1)
    assert [(run["note"], run["seeds"]) for run in listed()] == [(note, 2), ("", 2)]
    assert "=wider [/bold]\\n\\x1b[31m" in cli("runs").out
    assert next(csv.DictReader(io.StringIO(cli("runs", "--csv").out)))["note"].startswith("'=wider")


def test_different_metrics_are_ranked_apart():
    write_run("a", 30.0)
    write_run("b", 0.5, monitor="loss", mode="min")
    assert [(run["monitor"], run["rank"]) for run in listed()] == [("bleu", 1), ("loss", 1)]


def test_losses_on_different_kinds_of_data_are_ranked_apart():
    for name, kind in (("a", "Text"), ("b", "Audio"), ("c", "Text")):
        write_run(name, 0.5, monitor="loss", mode="min", data={"_target_": kind})
    assert [run["rank"] for run in listed()] == [1, 2, 1]


def test_a_typed_option_stands_for_the_settings_that_follow_from_it():
    for name, width in (("small", 8), ("large", 64)):
        write_run(name, 1.0, overrides=[f"model={name}"], model={"width": width, "depth": width})
    assert re.search(r"bleu +model +status", cli("runs").out)
    assert set(listed()[0]["settings"]) == {"model.width", "model.depth"}


def test_running_without_a_lock_means_killed():
    run = write_run("a", 1.0, "running")
    with locked(run):
        assert listed()[0]["status"] == "running"
    assert listed()[0]["status"] == "killed"


def test_text_stays_text():
    texts = ["=1+1", "+1", "-x", "@a", "[/bold]", "\x1b[31m", "$\\oops$", "_a"]
    for number, text in enumerate(texts):
        write_run(str(number), -float(number), **{"=key": text})
    rows = list(csv.DictReader(io.StringIO(cli("runs", "--csv").out)))
    assert [row["'=key"] for row in rows[:5]] == ["'=1+1", "'+1", "'-x", "'@a", "[/bold]"]
    assert rows[1]["score"] == "-1.0"
    out = cli("runs").out
    assert "[/bold]" in out and "\x1b" not in out
    cli("plot", "outputs", "-o", "plot.svg")
    assert "=key=$\\oops$" in Path("plot.svg").read_text()


@pytest.mark.parametrize(
    ("file", "content"),
    [("result.json", "{"), ("result.json", '{"status": 3}'), ("config.yaml", "- 1"), ("run.json", "{}")],
)
def test_a_damaged_run_is_named_and_left_out(file, content):
    write_run("good", 1.0)
    (write_run("bad", 2.0) / file).write_text(content)
    done = cli("runs", "--json")
    assert len(json.loads(done.out)) == 1 and "outputs/bad" in done.err


def test_runs_does_not_import_torch():
    write_run("a", 1.0)
    code = "import sys, trainkit.cli; trainkit.cli.main(['runs']); sys.exit('torch' in sys.modules)"
    assert b"bleu" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout


def test_plot_labels_lines_by_what_differs():
    write_run("a", 1.0, optimizer={"lr": 0.1}, data={"train": "/data/set/a.csv"})
    write_run("b", 2.0, "pruned", optimizer={"lr": 0.2}, data={"train": "/data/set/b.csv"})
    assert "2 runs" in cli("plot", "outputs/a", "outputs", "-o", "new/plot.svg").out
    image = Path("new/plot.svg").read_text()
    assert "train=a.csv lr=0.1" in image and "train=b.csv lr=0.2 (pruned)" in image
    assert "Did you mean bleu?" in refused("plot", "outputs", "--metric", "blue")
    assert ".png" in refused("plot", "outputs", "-o", "plot.txt")
    assert "no folder" in refused("plot", "nowhere")
    assert "logged anything" in refused("plot", "new")


def test_tensorboard_gets_one_row_a_job_and_chooses_the_columns_itself():
    cli("train", *FRAGILE, "-m", "optimizer.lr=0.01,0.02", "hydra.sweep.dir=sweep")
    events = EventMultiplexer().AddRunsFromDirectory("sweep").Reload()
    sessions = events.PluginRunToTagToContent(metadata.PLUGIN_NAME)
    assert sorted(events.Runs()) == ["0/tensorboard", "1/tensorboard"]
    for job, rate in enumerate((0.01, 0.02)):
        [content] = sessions[f"{job}/tensorboard"].values()
        assert (
            metadata.parse_session_start_info_plugin_data(content).hparams["optimizer.lr"].number_value
            == rate
        )
        [best] = events.Scalars(f"{job}/tensorboard", "best/loss")
        assert best.value == pytest.approx(result(f"sweep/{job}")["valid"]["loss"])
