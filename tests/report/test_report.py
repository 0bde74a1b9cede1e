import io
import signal
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from rich.console import Console
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from trainkit.report.base import Start
from trainkit.report.curves import Curves, draw
from trainkit.report.live import LiveDisplay
from trainkit.report.text import number
from trainkit.runs.directory import RunDirectory
from trainkit.runs.result import Ranking

from helpers import TINY, cli, metrics, result, run_process
from toy import TOY

NASTY = "[/bold] \x1b[2J =1+1 <b>*x*</b>"


def events(run):
    accumulator = EventAccumulator(f"{run}/tensorboard", {"tensors": 0}).Reload()  # the one the server uses
    return lambda tag: [
        (event.step, make_ndarray(event.tensor_proto).item()) for event in accumulator.Tensors(tag)
    ]


def test_a_run_leaves_every_report():
    out = cli("train", *TOY, "trainer.max_steps=10", "trainer.log_every=5", "hydra.run.dir=run").out
    assert "\x1b" not in out and "step 5/10  train  loss" in out and "trainkit predict run" in out
    assert "step 10 valid" in Path("run/train.log").read_text()
    assert imread("run/curves.png").std() > 0.01
    assert all(
        f'"speed/{part}_ms"' in Path("run/metrics.jsonl").read_text()
        for part in ("data", "forward", "backward", "optimizer")
    )
    assert not [path for path in Path("run/tensorboard").iterdir() if path.is_dir()]  # no phantom sub-runs


def test_tensorboard_shows_one_curve_after_a_kill(monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", "9 13 train 0")
    settings = "max_steps=20", "log_every=1", "save_every=5", "validate_every=1", "monitor=null"
    run_process(
        "train", *TOY, *(f"trainer.{s}" for s in settings), "hydra.run.dir=run", status=-signal.SIGKILL
    )
    cli("resume", "run")
    steps, losses = zip(*events("run")("train/loss"), strict=True)
    assert steps == tuple(range(1, 21))
    assert losses == pytest.approx([row["loss"] for row in metrics("run", "train")])


def test_users_text_stays_text():
    Path("pairs.tsv").write_text(f"source\ttarget\n{NASTY}\tb\n")
    out = cli(
        "train",
        *TINY,
        "data.train=pairs.tsv",
        "data.valid=pairs.tsv",
        "trainer.max_steps=1",
        "hydra.run.dir=run",
    ).out
    shown = NASTY.replace("\x1b", "\\x1b")
    assert shown in out
    assert f"    input  {shown}\n" in events("run")("samples/text_summary")[0][1].decode()


@pytest.mark.parametrize("width", [40, 80, 160])
def test_the_live_display_fits_and_marks_the_best(width):
    console = Console(file=io.StringIO(), width=width, height=24, force_terminal=True)
    display = LiveDisplay(console)
    display.start(Start("name", RunDirectory(Path("run")), {}, {}, 0, 99, Ranking("wer", "min"), [], []))
    for step in range(1, 60):
        others = {f"metric{n}": 1.0 for n in range(12)}
        display.record({"step": step, "split": "valid", **others, "wer": abs(step - 7) + 0.25})
    display.samples(59, [{"input": NASTY, "output": "x"}])
    lines = ["".join(segment.text for segment in line) for line in console.render_lines(display.render())]
    display.live.stop()
    assert len(lines) <= 24
    assert [line.split()[:2] for line in lines if "★" in line] == [["7", "0.2500"]]


def test_a_failing_view_does_not_end_the_run(monkeypatch):
    monkeypatch.setattr(Curves, "record", lambda *_: 1 / 0)
    assert "Curves failed" in cli("train", *TOY, "trainer.max_steps=3", "hydra.run.dir=run").out
    assert result("run")["status"] == "finished"


@pytest.mark.parametrize(("last", "scale"), [(1.0, "linear"), (0.01, "log"), (-1.0, "linear")])
def test_only_a_positive_loss_that_falls_far_gets_a_log_scale(monkeypatch, last, scale):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: figures.append(a[0]) or save(*a, **k))
    rows = [{"step": step, "split": "train", "loss": loss} for step, loss in enumerate([5.0, last])]
    draw({"": rows}, Path("curves.png"))
    assert figures[0].axes[0].get_yscale() == scale


def test_numbers_keep_their_magnitude():
    assert [number(x) for x in (1.2345e-5, 0.5, 12345.6, 1e300, 3)] == [
        "1.23e-05",
        "0.5000",
        "12,346",
        "1.00e+300",
        "3",
    ]
