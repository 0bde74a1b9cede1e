"""Where jobs run: in processes on this machine, or wherever a Hydra launcher puts them."""

import json
import os
import queue
import re
import signal
import threading
import time
import uuid
from functools import partial

lazy import torch

from trainkit.engine.launch import cores
from trainkit.errors import InputError
from trainkit.files import remove, write_text
from trainkit.runs.directory import RunDirectory
from trainkit.runs.lock import in_use
from trainkit.settings import Config
from trainkit.sweep.job import TICKET, run_job, run_remote_job
from trainkit.sweep.nursery import Nursery, Order
from trainkit.sweep.store import Blueprint, Sweep
lazy from trainkit.config.plugins import plugin_launcher

SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher."
WORD = re.compile(r"[\w.,:/@-]+")
OUTPUT = "output.log"
GRACE = 15  # seconds that a stopped sweep waits for submitted jobs that have not begun

type Ending = tuple[int, int | str]
"""A job's number, and its exit status or else what its launcher said."""


def gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def slots(n_jobs: int) -> int:
    return n_jobs if n_jobs > 0 else len(gpus()) or cores()


def share_cores(job: Blueprint, at_once: int) -> None:
    """Give a job its threads, unless it runs alone or has chosen for itself."""
    trainer = job.config["trainer"]
    if at_once > 1 and not trainer["threads"]:
        trainer["threads"] = max(1, min(torch.get_num_threads(), cores() // (at_once * trainer["processes"])))
        job.overrides.append(f"trainer.threads={trainer['threads']}")


def least_used(devices: list[str], taken: list[list[str]], count: int) -> list[str]:
    return sorted(devices, key=lambda device: sum(device in each for each in taken))[:count]


def runs_here(launcher: Config | None) -> bool:
    return launcher is None or launcher.get("_target_") == f"{SUBMITIT}LocalLauncher"


class Local:
    def __init__(self, sweep: Sweep, nursery: Nursery) -> None:
        self.sweep, self.nursery = sweep, nursery
        self.devices = gpus() if slots(sweep.record.n_jobs) > 1 else []
        self.taken: dict[int, list[str]] = {}

    def start(self, number: int) -> None:
        folder, environment = self.sweep.folder(number), {}
        trainer = RunDirectory(folder).config()["trainer"]
        if self.devices and trainer["device"] in ("auto", "cuda"):
            self.taken[number] = least_used(self.devices, list(self.taken.values()), trainer["processes"])
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.taken[number])
        self.nursery.send(
            Order(number, partial(run_job, self.sweep.path, number), folder / OUTPUT, environment)
        )

    def ended(self, seconds: float) -> Ending | None:
        if ending := self.nursery.ended(seconds):
            self.taken.pop(ending[0], None)
        return ending

    def stop(self) -> None:
        self.nursery.send(signal.SIGTERM)


class Plugin:
    """Each job is a launch of its own, awaited by a thread: a batch would hide all ends behind the last."""

    def __init__(self, sweep: Sweep, settings: Config) -> None:
        self.sweep, ticket = sweep, uuid.uuid4().hex
        self.launch = plugin_launcher(settings, sweep.path, partial(run_remote_job, sweep.path, ticket))
        self.endings: queue.SimpleQueue[Ending] = queue.SimpleQueue()
        self.awaited: set[int] = set()
        self.deadline = float("inf")
        write_text(sweep.path / TICKET, ticket)

    def start(self, number: int) -> None:
        def wait() -> None:
            try:
                self.endings.put((number, self.launch(number)))
            except Exception as error:
                with (self.sweep.folder(number) / OUTPUT).open("a", encoding="utf-8") as file:
                    print(error, file=file)
                said = " ".join(str(error).strip().splitlines()[:2])
                self.endings.put((number, f"Its launcher gave up: {said}"))

        self.awaited.add(number)
        threading.Thread(target=wait, daemon=True).start()

    def ended(self, seconds: float) -> Ending | None:
        try:
            ending = self.endings.get(timeout=seconds)
        except queue.Empty:
            # A job in a cluster's queue ends by itself as soon as it starts, which could be days away.
            queued = (
                n
                for n in self.awaited
                if time.monotonic() > self.deadline and not in_use(self.sweep.folder(n))
            )
            if (number := next(queued, None)) is None:
                return None
            ending = number, 143
        self.awaited.discard(ending[0])
        return ending

    def stop(self) -> None:
        remove(self.sweep.path / TICKET)
        self.deadline = time.monotonic() + GRACE


def stored_launcher(settings: Config) -> list[str]:
    """The overrides that choose a stored launcher again. It could run any command, so words only."""
    names = {f"{SUBMITIT}LocalLauncher": "submitit_local", f"{SUBMITIT}SlurmLauncher": "submitit_slurm"}
    own = ("_target_", "submitit_folder")
    given = {key: value for key, value in settings.items() if key not in own and value not in (None, {}, [])}
    name = names.get(str(settings.get("_target_")))
    if (
        not name
        or "setup" in given
        or not all(WORD.fullmatch(f"{key}{value}") for key, value in given.items())
    ):
        raise InputError(
            "This sweep's launcher could run commands, so it is not taken from a stored file. Name it "
            "again with its settings (hydra/launcher=NAME ...), or run here with hydra/launcher=basic."
        )
    written = (
        f"hydra.launcher.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items()
    )
    return [f"hydra/launcher={name}", *written]
