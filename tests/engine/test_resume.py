import json
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainkit.config.places import options
from trainkit.engine import storage
from trainkit.runs.lock import locked

from helpers import ROOT, TINY, assert_same_run, cli, metrics, refused, result, run_process
from toy import TOY

# Every kind of state at once, with intervals that fall on different steps.
RUN = [
    *(*TOY, "model.dropout=0.2", "model.batch_norm=true", "data.noise=0.1", "data.poisoned=[30]"),
    *("trainer.max_steps=20", "trainer.log_every=3", "trainer.validate_every=4", "trainer.save_every=7"),
    *("trainer.ema=0.8", "trainer.keep_best=2", "trainer.max_skips=9"),
]


@pytest.fixture
def interrupt(monkeypatch):
    def run(number, step, phase, *arguments, status=None):
        Path("signalled").unlink(missing_ok=True)
        with monkeypatch.context() as patch:
            patch.setenv("TOY_SIGNAL", f"{number:d} {step} {phase} 0")
            return cli(*arguments, status=status or (130 if number == signal.SIGINT else 143))

    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize(("step", "phase", "saved"), [(9, "train", 10), (8, "valid", 8), (20, "valid", 20)])
def test_a_signal_saves_and_resume_is_exact(interrupt, number, step, phase, saved):
    cli("train", *RUN, "hydra.run.dir=alone")
    assert "trainkit resume run" in interrupt(number, step, phase, "train", *RUN, "hydra.run.dir=run").out
    assert (result("run")["status"], result("run")["step"]) == ("interrupted", saved)
    cli("train", *RUN, "hydra.run.dir=run")  # as a requeued job would
    assert_same_run("run", "alone")


OPTIONS = [f"{group}={name}" for group in ("optimizer", "scheduler") for name in options(f"conf/{group}")]


@pytest.mark.parametrize("option", [*OPTIONS, "trainer.workers=2", "trainer.precision=fp16", "model.fits=5"])
def test_resume_is_exact_with_every_option(interrupt, option):
    cli("train", *RUN, *[option] * ("workers" not in option), "hydra.run.dir=alone")
    interrupt(signal.SIGTERM, 3, "train", "train", *RUN, option, "hydra.run.dir=run")
    interrupt(signal.SIGTERM, 4, "train", "resume", "run")
    cli("resume", "run")
    assert_same_run("run", "alone")


def test_under_nohup_a_closed_terminal_does_not_stop_the_run(monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", f"{signal.SIGHUP:d} 2 train 0")
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        cli("train", *RUN, "hydra.run.dir=run")
    finally:
        signal.signal(signal.SIGHUP, before)
    assert Path("signalled").exists() and result("run")["status"] == "finished"


def test_a_second_ctrl_c_exits_at_once(monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", "2,2 2 train 0")
    run_process("train", *RUN, "hydra.run.dir=run", status=130)
    assert not list(Path("run").glob("checkpoints/*"))


def test_max_time_stops_resumable():
    cli("train", *RUN, "hydra.run.dir=alone")
    cli("train", *RUN, "trainer.max_time=0.001s", "hydra.run.dir=run")
    assert result("run")["status"] == "interrupted"
    cli("resume", "run", "trainer.max_time=1h")
    assert_same_run("run", "alone")


@pytest.mark.parametrize("file", ["model.safetensors", "state.safetensors"])
@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_checkpoint_is_set_aside(interrupt, file, damage):
    cli("train", *RUN, "hydra.run.dir=alone")
    interrupt(signal.SIGTERM, 14, "train", "train", *RUN, "hydra.run.dir=run")
    path = Path("run/checkpoints/step-000015", file)
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.unlink() if damage == "delete" else path.write_bytes(content if damage == "flip" else content[:-9])
    assert "warning: Damaged checkpoint" in cli("resume", "run").out
    assert Path("run/checkpoints/damaged-step-000015").is_dir()
    assert_same_run("run", "alone")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.integers(0, 10**6), st.integers(0, 7))
def test_any_flipped_bit_is_noticed(place, bit):
    storage.write(Path("file"), {"a": torch.arange(6.0).view(2, 3), "b": torch.tensor(True)}, {"step": 3})
    content = bytearray(Path("file").read_bytes())
    content[place % len(content)] ^= 1 << bit
    Path("file").write_bytes(content)
    with pytest.raises(storage.Damaged):
        storage.read(Path("file"))


def test_a_damaged_model_is_refused_and_resume_repairs_it():
    cli("train", *TINY, "trainer.max_steps=2", "hydra.run.dir=run")
    shutil.copytree("run", "whole")
    for file in ("run/model/model.safetensors", "run/model/assets/target.model"):
        Path(file).write_bytes(Path(file).read_bytes()[:-4] + b"oops")
        assert "checksum" in refused("evaluate", "run")
        cli("resume", "run")
        assert_same_run("run", "whole")


def test_a_full_disk_fails_clearly_and_spares_earlier_checkpoints(interrupt):
    cli("train", *RUN, "hydra.run.dir=alone")
    interrupt(signal.SIGTERM, 1, "train", "train", *RUN, "hydra.run.dir=run")
    limit = Path("run/checkpoints/step-000002/state.safetensors").stat().st_size - 100
    done = run_process(
        "resume",
        "run",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert "Free some disk space" in done.stderr and "Traceback" not in done.stderr
    assert "Damaged" not in cli("resume", "run").out
    assert_same_run("run", "alone")


def test_another_configuration_or_process_is_refused_and_nothing_changes():
    cli("train", *RUN, "hydra.run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "seed: 0 -> 1" in refused("train", *RUN, "seed=1", "hydra.run.dir=run")
    with locked(Path("run")):
        assert "in use" in refused("resume", "run")
    assert "has finished" in cli("resume", "run").out
    assert before == {path: path.read_bytes() for path in before}


def test_changes_are_applied_shown_and_recorded():
    common = *TOY, "trainer.log_every=1", "scheduler.warmup=0"
    cli("train", *common, "trainer.max_steps=4", "hydra.run.dir=run")
    out = cli("resume", "run", "trainer.max_steps=8", "optimizer.lr=0.08").out
    assert "trainer.max_steps: 4 -> 8" in out and "next learning rate is 0.04000 instead of 0.000" in out
    rates = [row["lr"] for row in metrics("run", "train")]
    assert rates == pytest.approx([0.02, 0.015, 0.01, 0.005, 0.04, 0.03, 0.02, 0.01])
    [change] = json.loads(Path("run/run.json").read_text())["changes"]
    assert (change["step"], change["keys"]["optimizer.lr"]) == (4, [0.02, 0.08])
    assert len(metrics("run", "test")) == 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("seed=1", "seed cannot change"),
        ("data.batch_size=3", "data.batch_size cannot change"),
        ("optimizer=sgd", "single values only"),
        ("optimizer.lr=1", "no steps left"),
        ("trainer.max_steps=2", "cannot end at 2"),
        ("model.batch_norm=false", "do not fit this model"),
    ],
)
def test_a_change_that_cannot_be_applied_is_refused(change, reason):
    cli("train", *RUN, "hydra.run.dir=run")
    config = Path("run/config.yaml").read_text()
    assert reason in refused("resume", "run", change)
    assert Path("run/config.yaml").read_text() == config and result("run")["status"] == "finished"


def test_changed_data_is_refused_and_moved_data_is_not():
    Path("a.csv").write_text("source,target\n" + "".join(f"a {n},b {n}\n" for n in range(50)))
    cli("train", *TINY, "data.train=a.csv", "trainer.max_steps=2", "hydra.run.dir=run")
    shutil.copy("a.csv", "b.csv")
    Path("a.csv").write_text(Path("a.csv").read_text().replace("b 7", "b 8"))
    message = refused("resume", "run", "trainer.max_steps=4")
    assert "The data has changed" in message and "a.csv" in message
    cli("resume", "run", "trainer.max_steps=4", "data.train=b.csv")
    assert result("run")["step"] == 4


def test_a_stored_run_of_format_1_opens():
    shutil.copytree(ROOT / "tests/fixtures/format-1", "run")
    expected = json.loads(Path("run/expected.json").read_text())
    scores = json.loads(cli("evaluate", "run", "--json", "data.test=run/pairs.csv").out)
    assert {name: scores[name] for name in expected["test"]} == pytest.approx(expected["test"], 1e-4)
    cli("resume", "run", "data.train=run/pairs.csv")
    assert [row["loss"] for row in metrics("run")] == pytest.approx(expected["losses"], 1e-3)


def test_a_later_format_is_refused_by_name():
    cli("train", *TOY, "trainer.max_steps=1", "hydra.run.dir=run")
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace('"format": 2', '"format": 99'))
    assert "has format 99" in refused("resume", "run")
