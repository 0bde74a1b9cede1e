"""Checkpoints: complete or absent, written in the background, and pruned only after a newer one is safe."""

import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.engine import storage
from trainkit.engine.frozen import read_with_frozen, write_weights
from trainkit.engine.storage import Damaged, Weights
from trainkit.errors import InputError, RunError
from trainkit.files import atomic, discard, remove, sync
from trainkit.runs.directory import RunDirectory
from trainkit.runs.model_folder import ModelFolder

log = logging.getLogger(__name__)

type State = dict[str, Any]


def model_weights(folder: ModelFolder) -> Weights:
    try:
        return read_with_frozen(folder.weights_file)[0]
    except Damaged as error:
        raise InputError(f"{error}. `trainkit resume` on its run writes it again.") from None


@dataclass
class Checkpoint:
    step: int
    weights: Weights
    state: State


class Checkpoints:
    """Each is a folder of `model.safetensors`, the weights to score, and `state.safetensors`, the rest."""

    def __init__(self, run: RunDirectory) -> None:
        self.run = run
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def model(self) -> ModelFolder:
        return ModelFolder(self.run.model)

    def path(self, step: int) -> Path:
        return self.run.checkpoints / f"step-{step:06d}"

    def steps(self) -> list[int]:
        names = (path.name.removeprefix("step-") for path in self.run.checkpoints.glob("step-*"))
        return sorted(int(name) for name in names if name.isdecimal())

    def load(self, step: int) -> Checkpoint:
        weights, about = read_with_frozen(self.path(step) / "model.safetensors")
        tensors, notes = storage.read(self.path(step) / "state.safetensors")
        if not about.get("step") == notes.get("step") == step:
            raise Damaged(f"{self.path(step)} holds files from another step")
        return Checkpoint(step, weights, storage.unpack(notes["state"], tensors))

    def latest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole. Damaged ones are set aside, never deleted."""
        for folder in (self.run.checkpoints, self.run.model):
            for leftover in [*folder.glob(".*.partial"), *folder.glob(".tmp*")]:
                remove(leftover)
        for step in reversed(self.steps()):
            try:
                return self.load(step)
            except Damaged as error:
                aside = self.path(step).with_name(f"damaged-{self.path(step).name}")
                remove(aside)
                self.path(step).rename(aside)
                log.warning(f"Damaged checkpoint: {error}. It is now {aside.name}; using the one before.")
        return None

    def weights(self, step: int) -> Weights | None:
        """The weights of a step, from its checkpoint or else from the copy in `model/`."""
        problems = []
        for path in (self.path(step) / "model.safetensors", self.model.weights_file):
            try:
                weights, notes = read_with_frozen(path)
                if notes.get("step") == step:
                    return weights
            except Damaged as error:
                problems.append(error)
        log.warning(f"Damaged checkpoint: step {step} cannot compete for the final model. {problems[:1]}")
        return None

    def save(
        self,
        step: int,
        weights: Weights,
        frozen: Collection[str],
        state: State,
        publish: bool,
        needed: Callable[[int], Collection[int]],
    ) -> None:
        """Start writing these copies. `needed(step)` names the steps that a run resumed there relies on."""
        tensors: Weights = {}
        notes = {"step": step, "state": storage.pack(state, tensors)}

        def write() -> None:
            self.run.checkpoints.mkdir(exist_ok=True)
            if (metrics := self.run.path / "metrics.jsonl").exists():
                sync(metrics)
            with atomic(self.path(step)) as scratch:
                scratch.mkdir()
                write_weights(scratch / "model.safetensors", weights, {"step": step}, frozen)
                storage.write(scratch / "state.safetensors", tensors, notes)
            if publish:
                self.publish(weights, step)
            steps = self.steps()
            kept = {other for newest in steps[-2:] for other in (newest, *needed(newest))}
            for old in set(steps) - kept:
                discard(self.path(old))

        def write_wherever_it_is() -> None:
            place = self.run.path
            try:
                write()
            except OSError:
                if self.run.path == place:
                    raise
                write()  # The run was moved meanwhile.

        self.wait()
        self._writing = self._writer.submit(write_wherever_it_is)

    def publish(self, weights: Weights, step: int | None) -> None:
        with atomic(self.model.weights_file) as scratch:
            storage.write(scratch, weights, {"step": step})

    def poll(self) -> None:
        """Raise at once if the last save has failed."""
        if self._writing and self._writing.done():
            self.wait()

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        try:
            if writing:
                writing.result()
        except OSError as error:
            raise RunError(
                f"Cannot save a checkpoint in {self.run.checkpoints}: {error}. "
                "Earlier checkpoints are whole. Free some disk space, then resume."
            ) from None
