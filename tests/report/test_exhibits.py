import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from matplotlib.image import imread
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from torchvision.utils import make_grid

from trainkit.report.exhibits import prepared

from helpers import cli, refused, result
from toy import TOY

MODEL = """
import numpy as np, torch
from matplotlib import pyplot
from toy import Tagger

class Illustrated(Tagger):
    def illustrate(self, records):
        figure, axes = pyplot.subplots(figsize=(2, 1))
        axes.plot([0, 1])
        rows = [{"text": "=1+1 \\x1b[2J", "score": np.float32(-0.5), "step": torch.tensor(self.clock.step)}]
        rows += [{"text": f"猫 {n}"} for n in range(len(records))]
        return {"curve": figure, "../grey": torch.full((2, 5), 0.2), "mistakes": rows}

class Mistaken(Tagger):
    def illustrate(self, records):
        return {"words": "no picture", "rows": [{"a": 1}]}
"""


def arguments(model):
    Path("drawing.py").write_text(MODEL)
    return f"model._target_=drawing.{model}", *TOY[1:], "trainer.max_steps=2", "hydra.run.dir=run"


def test_exhibits_reach_the_run_the_screen_and_tensorboard():
    out = cli("train", *arguments("Illustrated"), "trainer.monitor=null").out
    with Path("run/reports/test-mistakes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    assert rows[:3] == [["text", "score", "step"], ["'=1+1 \x1b[2J", "-0.5", "2"], ["猫 0", "", ""]]
    assert len(rows) == 13
    assert imread("run/reports/valid-curve.png").shape[:2] == (100, 200) and not pyplot.get_fignums()
    assert imread("run/reports/valid-.._grey.png")[..., :3] == pytest.approx(np.full((2, 5, 3), 0.2))
    assert "run/reports/test-mistakes.csv" in out and "run/reports/test-curve.png" in out
    assert "猫 3" in out and "猫 4" not in out and "and 7 more" in out and "\x1b" not in out
    board = EventAccumulator("run/tensorboard").Reload()
    assert {"valid/curve", "test/curve", "test/mistakes/text_summary"} <= set(board.Tags()["tensors"])


def test_a_wrong_exhibit_is_refused_by_check_and_costs_a_run_nothing():
    assert "illustrate gave str for 'words'" in refused("check", *arguments("Mistaken"))
    assert "words is left out" in cli("train", *arguments("Mistaken")).out
    assert result("run")["status"] == "finished" and Path("run/reports/test-rows.csv").exists()


def test_an_image_is_the_same_in_every_layout():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    for image in (pixels, pixels / 255, torch.tensor(pixels / 255, requires_grad=True).permute(2, 0, 1)):
        assert np.array_equal(prepared("image", image), pixels)


def test_a_batch_of_images_is_laid_out_as_torchvision_does():
    batch = torch.randint(256, (11, 3, 5, 6), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    expected = make_grid(batch, pad_value=255)[:, 2:-2, 2:-2].permute(1, 2, 0)
    assert np.array_equal(prepared("batch", batch), expected)


def test_memory_in_use_is_logged():
    ballast = np.ones(50_000_000, np.uint8)
    cli("train", *TOY, "trainer.max_steps=1", "hydra.run.dir=run")
    row = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])
    assert ballast.nbytes / 1e6 < row["speed/memory_mb"] < 100_000
