"""A grid from start to end: checked first, isolated, and resumable from its directory alone."""

import errno
import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import psutil
import pytest
import yaml
from rich.text import Text
from sweep.fragile import ENVIRONMENT, FRAGILE

from trainkit.runs.sweep import sweep_of
from trainkit.sweep.launchers import least_used

from helpers import assert_same_run, cli, refused, result, start_process, wait_until

SWEEP = ["train", *FRAGILE, "-m", "hydra.sweep.dir=sweep"]


def statuses(folder="sweep"):
    runs = json.loads(cli("runs", folder, "--json").out)
    return [run["status"] for run in sorted(runs, key=lambda run: run["directory"])]


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def single(*overrides):
    cli("train", *FRAGILE, *overrides, "hydra.run.dir=single")
    return "single"


def test_jobs_equal_single_runs_and_the_best_command_trains_the_best_again():
    out = cli(*SWEEP, "optimizer.lr=1e-5,2e-2", "hydra.launcher.n_jobs=2").out
    assert [config(f"sweep/{job}")["optimizer"]["lr"] for job in (0, 1)] == [1e-5, 2e-2]
    command = shlex.split(out.split("To train it again:\n")[1].splitlines()[0])
    assert "trainer.threads=1" in command and "trainkit predict sweep/1" in out
    cli(*command[1:], "hydra.run.dir=again")
    assert_same_run("again", "sweep/1")


def test_a_terminal_shows_the_running_jobs_and_the_best(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("trainkit.sweep.display.REDRAW", 0)
    out = Text.from_ansi(cli(*SWEEP, "optimizer.lr=1e-5,2e-2").out.replace("\r", "\n")).plain
    assert "job 1 finished  optimizer.lr=0.02  at step 12" in out
    assert "1 finished, 1 pending; job 0 is best" in out and "2 finished; job 1 is best" in out


def test_failures_are_shown_and_the_rest_go_on_and_resume_mends_them(armed):
    fates = ["raise", "exit", "vanish", "kill", "none"]
    done = cli(*SWEEP, f"model.armed={armed}", f"model.fate={','.join(fates)}", status=1)
    assert "4 of 5 jobs failed" in done.err
    assert statuses() == ["failed"] * 4 + ["finished"]
    reasons = ["[/bold] \\x1b[31m broke", "sys.exit(0)", "exited early", "killed by signal 9"]
    for job, reason in enumerate(reasons):
        assert done.out.index(reason) < done.out.index(f"job {job + 1} started")
    assert "ValueError" in Path("sweep/0/output.log").read_text()

    armed.unlink()
    shutil.rmtree("sweep/1")
    untouched = {path: path.stat().st_mtime_ns for path in Path("sweep/4").rglob("*")}
    cli("resume", "sweep")
    assert untouched == {path: path.stat().st_mtime_ns for path in Path("sweep/4").rglob("*")}
    for job in range(4):
        assert_same_run(f"sweep/{job}", "sweep/4")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGHUP, 143), (signal.SIGKILL, -9)], ids=str
)
def test_a_stopped_sweep_leaves_no_process_and_resumes_anywhere(number, status, armed, monkeypatch):
    Path("recipes").mkdir()
    Path("recipes/mine.yaml").write_text("optimizer: {lr: 0.02}\n")
    arguments = ["+recipe=mine", "model.fate=wait", f"model.armed={armed}", "seed=0,1,2"]
    with Path("screen").open("w") as screen:
        options = {"env": os.environ | ENVIRONMENT, "start_new_session": True, "stdout": screen}
        process = start_process(*SWEEP, *arguments, "hydra.launcher.n_jobs=2", **options)
    wait_until(lambda: len(list(Path().glob("waiting-*"))) == 2)
    family = psutil.Process(process.pid).children(recursive=True)
    assert statuses() == ["running", "running", "pending"]
    assert "in use" in refused("resume", "sweep")

    os.killpg(process.pid, number)
    if number == signal.SIGHUP:  # to every process, as from Slurm or systemd
        for member in family:
            member.send_signal(number)
    if number != signal.SIGKILL:
        wait_until(lambda: "Saving" in Path("screen").read_text())
        wait_until(lambda: family[0].status() == psutil.STATUS_SLEEPING)
        armed.unlink()
    assert process.wait(60) == status
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family), 10)
    left = "killed" if number == signal.SIGKILL else "interrupted"
    wait_until(lambda: statuses() == [left, left, "pending"], 10)

    armed.unlink(missing_ok=True)
    Path("recipes/mine.yaml").write_text("optimizer: {lr: 0.5}\n")
    Path("elsewhere").mkdir()
    Path("sweep").rename("elsewhere/moved, é")
    monkeypatch.chdir("elsewhere")
    cli("resume", "moved, é")
    assert_same_run("moved, é/1", single("seed=1", "optimizer.lr=0.02"))
    assert (result("moved, é/2")["status"], config("moved, é/2")["optimizer"]["lr"]) == ("finished", 0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["optimizer.lrr=1,2"], "Did you mean optimizer.lr?"),
        (["seed=1,two"], "In the job with seed=two"),
        (["optimizer=sgd,adamm"], "Did you mean adam?"),
        (["optimizer.lr=0.1,-1"], "In the job with optimizer.lr=-1"),
        (["trainer.monitor=loss,bleu"], "names no metric"),
        (["hydra.launcher.njobs=2"], "Did you mean n_jobs?"),
        (["hydra.launcher.n_jobs=0"], "hydra.launcher.n_jobs=0"),
        (["hydra.run.dir=here"], "hydra.sweep.dir"),
        (["seed=1,2", "hydra.sweep.subdir=same"], "share the folder"),
        (["seed=1,2", "hydra.sweep.subdir=../${seed}"], "cannot be a job's folder"),
    ],
)
def test_no_job_starts_unless_all_are_sound(arguments, message):
    assert message in refused(*SWEEP, *arguments)
    assert not list(Path().iterdir())


def test_a_recipe_can_hold_the_sweep_and_name_its_folders():
    Path("recipes").mkdir()
    hydra = {"sweeper": {"params": {"seed": "3,4", "optimizer.lr": "1,2"}}, "sweep": {"subdir": "s${seed}"}}
    Path("recipes/mine.yaml").write_text(yaml.safe_dump({"hydra": hydra | {"mode": "MULTIRUN"}}))
    assert cli("train", "+recipe=mine", *FRAGILE, "optimizer.lr=0.01").out.count("Using your") == 1
    [sweep] = Path("outputs/mine").iterdir()
    assert sweep_of(sweep / "s3") == sweep.resolve()
    assert sweep_of(sweep / "stranger") is sweep_of(Path("outputs")) is None
    assert [config(sweep / name)["seed"] for name in ("s3", "s4")] == [3, 4]


def test_the_same_command_goes_on_and_another_is_refused():
    cli(*SWEEP, "seed=0,1")
    out = cli(*SWEEP, "seed=0,1,2").out
    assert "job 2 started" in out and "job 1 started" not in out
    assert "seed: 1 -> 5" in refused(*SWEEP, "seed=0,5")

    assert "what this sweep varies" in refused("resume", "sweep", "seed=7")
    assert "cannot end sooner" in refused("resume", "sweep", "trainer.max_steps=3")
    assert "cannot change" in refused("resume", "sweep", "trainer.monitor=accuracy")
    cli("resume", "sweep", "trainer.max_steps=14", "hydra.launcher.n_jobs=2")
    assert [result(f"sweep/{job}")["step"] for job in range(3)] == [14] * 3
    assert "started" not in cli("resume", "sweep").out


def test_a_job_that_can_write_nothing_is_explained(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cli(*SWEEP)
    monkeypatch.setattr("trainkit.sweep.launchers.run_job", max)  # which fails, and leaves no result
    shutil.rmtree("sweep/0")
    monkeypatch.setattr("trainkit.runs.directory.RunDirectory.write_result", full)
    assert "No space left on device" in cli("resume", "sweep", status=1).out


SLURM = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"


def test_a_stored_sweep_is_not_trusted():
    cli(*SWEEP)
    file = Path("sweep/sweep.json")
    record = json.loads(file.read_text())
    for damage, message in [
        ({"format": 99}, "has format 99"),
        ({"jobs": 3}, "is damaged"),
        ({"jobs": [record["jobs"][0] | {"folder": "../out"}]}, "cannot be a job's folder"),
        ({"jobs": [record["jobs"][0] | {"folder": str(Path("out").absolute())}]}, "cannot be a job's folder"),
        ({"launcher": {"_target_": "other.Launcher"}}, "could run commands"),
        ({"launcher": {"_target_": SLURM, "setup": ["true"]}}, "could run commands"),
        ({"launcher": {"_target_": SLURM, "comment": "${oc.env:HOME}"}}, "could run commands"),
    ]:
        file.write_text(json.dumps(record | damage))
        assert message in refused("resume", "sweep")
    assert not Path("out").exists()

    record["jobs"][0]["config"]["model"]["fate"] = "${oc.env:HOME}"
    file.write_text(json.dumps(record))
    shutil.rmtree("sweep/0")
    cli("resume", "sweep")
    assert config("sweep/0")["model"]["fate"] == "${oc.env:HOME}"

    Path("sweep/0").rename("outside")
    Path("sweep/0").symlink_to("../outside")
    assert "leads out" in refused("resume", "sweep")


def test_gpus_go_to_jobs_evenly():
    assert least_used(["4", "5", "6"], [["4"], ["6"]], 1) == ["5"]
    assert least_used(["0", "1", "2", "3"], [["0", "1"]], 2) == ["2", "3"]
    assert least_used(["0", "1"], [["0"], ["1"], ["0"]], 1) == ["1"]
