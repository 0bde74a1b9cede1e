"""Where jobs run: in processes on this machine, or wherever a Hydra launcher puts them."""

import json
import os
import re
import threading
import uuid
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from pydantic import BaseModel
lazy import torch

from trainkit.engine.launch import cores
from trainkit.errors import InputError
from trainkit.files import remove, write_text
from trainkit.runs.directory import RunDirectory
from trainkit.runs.format import write_config
from trainkit.runs.sweep import Slots, Sweep
from trainkit.settings import Config
from trainkit.sweep.forkserver import ForkServer
from trainkit.sweep.job import run_job
from trainkit.sweep.plan import settings_of
from trainkit.sweep.remote import TICKET, run_remote_job
lazy from trainkit.config.plugins import plugin_launcher

BASIC = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher."
WORD = re.compile(r"[\w.,:/@-]+")
OUTPUT = "output.log"


def gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def slots(n_jobs: int) -> int:
    return n_jobs if n_jobs > 0 else len(gpus()) or cores()


def share_cores(run: RunDirectory, at_once: int) -> None:
    """Give a job its threads, unless it runs alone or has chosen. One that has begun keeps its course."""
    config = run.config()
    trainer = config["trainer"]
    if at_once > 1 and not trainer["threads"] and not run.has_begun():
        trainer["threads"] = max(1, min(torch.get_num_threads(), cores() // (at_once * trainer["processes"])))
        run.update_facts(overrides=[*run.facts().overrides, f"trainer.threads={trainer['threads']}"])
        write_config(run.path / "config.yaml", config)


def least_used(devices: list[str], taken: list[list[str]], count: int) -> list[str]:
    return sorted(devices, key=lambda device: sum(device in each for each in taken))[:count]


def runs_here(launcher: Config | None) -> bool:
    return launcher is None or launcher.get("_target_") == f"{SUBMITIT}LocalLauncher"


class Local:
    def __init__(self, sweep: Sweep, server: ForkServer) -> None:
        self.sweep, self.server = sweep, server
        self.devices = gpus() if slots(sweep.record.n_jobs) > 1 else []
        self.taken: dict[Future[int], list[str]] = {}

    def submit(self, number: int) -> Future[int]:
        run, work = self.sweep.run(number), partial(run_job, self.sweep.path, number)
        trainer = run.config()["trainer"]
        if not self.devices or trainer["device"] not in ("auto", "cuda"):
            return self.server.submit(work, run.path / OUTPUT)
        busy = [devices for future, devices in self.taken.items() if not future.done()]
        devices = least_used(self.devices, busy, trainer["processes"])
        future = self.server.submit(work, run.path / OUTPUT, CUDA_VISIBLE_DEVICES=",".join(devices))
        self.taken[future] = devices
        return future

    def stop(self) -> None:
        self.server.stop_jobs()


class Plugin:
    """Each job is a launch of its own, awaited by a thread: a batch would hide all ends behind the last."""

    def __init__(self, sweep: Sweep, settings: Config) -> None:
        self.sweep, ticket = sweep, uuid.uuid4().hex
        self.launch = plugin_launcher(settings, sweep.path, partial(run_remote_job, sweep.path, ticket))
        write_text(sweep.path / TICKET, ticket)

    def submit(self, number: int) -> Future[int | str]:
        """The future gives the job's exit status, or else what its launcher said."""
        future: Future[int | str] = Future()
        threading.Thread(target=lambda: future.set_result(self._wait(number)), daemon=True).start()
        return future

    def stop(self) -> None:
        remove(self.sweep.path / TICKET)

    def _wait(self, number: int) -> int | str:
        try:
            return self.launch(number)
        except Exception as error:
            with suppress(OSError), (self.sweep.folder(number) / OUTPUT).open("a", encoding="utf-8") as file:
                print(error, file=file)
            return f"Its launcher gave up: {' '.join(str(error).strip().splitlines()[:2])}"


class _Launch(BaseModel):
    n_jobs: Slots


def launch_settings(given: Config, default: int | None) -> tuple[int, Config | None]:
    """`hydra.launcher` as the number of jobs at once, and the settings of a plugin if it names one."""
    settings = dict(given)
    n_jobs = settings.pop("n_jobs", default or settings.get("array_parallelism", 1))
    if settings.get("tasks_per_node", 1) != 1 or settings.get("nodes", 1) != 1:
        raise InputError("A job is one task on one node. For several GPUs there, set trainer.processes.")
    checked = settings_of(_Launch, {"n_jobs": n_jobs}, "hydra.launcher")
    return checked.n_jobs, None if settings.get("_target_") == BASIC else settings


def stored_launcher(settings: Config) -> list[str]:
    """The overrides that choose a stored launcher again. It could run any command, so words only."""
    names = {f"{SUBMITIT}LocalLauncher": "submitit_local", f"{SUBMITIT}SlurmLauncher": "submitit_slurm"}
    own = ("_target_", "submitit_folder")
    given = {key: value for key, value in settings.items() if key not in own and value not in (None, {}, [])}
    name = names.get(str(settings.get("_target_")))
    plain = all(WORD.fullmatch(f"{key}{value}") for key, value in given.items())
    if not name or "setup" in given or not plain:
        raise InputError(
            "This sweep's launcher could run commands, so it is not taken from a stored file. Name it "
            "again with its settings (hydra/launcher=NAME ...), or run here with hydra/launcher=basic."
        )
    written = (
        f"hydra.launcher.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items()
    )
    return [f"hydra/launcher={name}", *written]
