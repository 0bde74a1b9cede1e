"""Assembling a run's parts, from its start or from its last checkpoint, ready for the loop."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from trainkit.commands import assets
from trainkit.commands.changes import check_for_resume, described
from trainkit.config.schema import build, class_of
from trainkit.engine.cadence import total_steps
from trainkit.engine.checkpoints import Checkpoints, State
from trainkit.engine.contract import check_classes, check_sums, checked_split
from trainkit.engine.device import Device
from trainkit.engine.directory import RunDirectory
from trainkit.engine.evaluation import Evaluator, Subset
from trainkit.engine.learner import Learner
from trainkit.engine.loader import Loader
from trainkit.engine.loop import Loop
from trainkit.engine.model_folder import ModelFolder
from trainkit.engine.progress import Progress, Ranking
from trainkit.engine.seeds import reseed
from trainkit.engine.signals import Stop
from trainkit.engine.storage import Weights
from trainkit.engine.weights import transfer
from trainkit.engine.world import World
from trainkit.errors import InputError
from trainkit.optim.groups import freeze
from trainkit.optim.schedules import Plateau
from trainkit.report.text import number, short_path
from trainkit.settings import Config, Trainer, difference, direction

log = logging.getLogger(__name__)


class Session:
    def __init__(self, run: RunDirectory, config: Config, world: World, stop: Stop) -> None:
        self.run, self.config, self.world = run, config, world
        self.trainer = trainer = Trainer(**config["trainer"])
        check_classes(class_of(config, "model"), class_of(config, "data"))
        self.device = Device.choose(trainer, world.local_rank)
        self.checkpoints = Checkpoints(run)
        saved = self._last_checkpoint()
        if saved:
            check_for_resume(saved[1]["config"], config)

        self._prepare()
        self.train, self.valid, self.test = (self._split(name) for name in ("train", "valid", "test"))
        world.lead(self._check_sizes)
        if self.valid and trainer.validate_examples:
            self.valid = Subset(self.valid, trainer.validate_examples)
        self.loader = Loader(self.data, self.train, config["seed"], world, trainer.workers, self.device)

        if not saved:
            self.task.initialise()
        if config["init_from"] and not saved:
            transfer(self.task, ModelFolder.open(Path(config["init_from"])).weights())
        freeze(self.task, [trainer.freeze] if isinstance(trainer.freeze, str) else trainer.freeze or [])
        learns = any(parameter.requires_grad for parameter in self.task.parameters())
        if trainer.freeze and not learns:
            raise InputError("trainer.freeze leaves nothing to train.")
        epoch = len(self.loader.plan)
        total = total_steps(trainer, epoch, self.data.suitable_steps(epoch)) if learns else 0
        self.task.clock.total_steps, self.task.clock.training = total, True
        self.task.to(self.device.place)

        self.metrics = self._rehearse()
        ranking = self._ranking()
        learner = Learner(
            self.task.train(), self.loader, partial(self._optimize, total), trainer, self.device, world
        )
        evaluator = Evaluator(self.data, self.device, config["seed"], world, stop)
        self.loop = Loop(config, learner, evaluator, self.valid, ranking, self.checkpoints)
        if saved:
            self._restore(*saved)

    def facts(self) -> dict[str, str]:
        total = sum(p.numel() for p in self.task.parameters())
        trained = sum(p.numel() for p in self.task.parameters() if p.requires_grad)
        sizes = ", ".join(f"{size:,} {name}" for name, size in self._sizes().items())
        steps, epoch, step = self.loop.cadence.total, self.loop.cadence.epoch, self.loop.progress.step
        optimizer, scheduler = (
            self.config[part]["_target_"].split(".")[-1] for part in ("optimizer", "scheduler")
        )
        processes = f", {self.world.size} processes ({self.trainer.strategy})" * (self.world.size > 1)
        return {
            "model": f"{type(self.task).__name__}, {total:,} parameters"
            + f" ({trained:,} train)" * (trained != total),
            "data": sizes,
            "training": f"{steps:,} step{'s' * (steps != 1)} ({steps / epoch:,.1f} epochs), "
            f"{optimizer}, {scheduler} schedule" + f", resuming after step {step:,}" * (step > 0),
            "device": f"{self.device}{processes}",
            "directory": short_path(self.run.path),
        }

    def _last_checkpoint(self) -> tuple[Weights, State] | None:
        saved = self.checkpoints.latest() if self.world.leads else None
        step = self.world.lead(lambda: saved[1]["progress"]["step"] if saved else self._start_over())
        return saved if self.world.leads or step is None else self.checkpoints.load(step)

    def _start_over(self) -> None:
        model = self.checkpoints.model.weights_file
        if model.exists() and self.run.result()["status"] == "finished":
            raise InputError(f"{self.run.path} has no whole checkpoint. Build on its model with init_from.")
        if model.exists():
            model.replace(self.run.path / "earlier-model.safetensors")
            log.warning(
                "No checkpoint is whole, so the run starts over. Its model is now earlier-model.safetensors."
            )

    def _prepare(self) -> None:
        """The first process fits the data, or finds it fitted; the others open what it stored."""
        folder = self.checkpoints.model

        def prepare() -> None:
            known = self.run.facts().get("data")
            fitted = (folder.path / "model.json").exists() and folder.is_whole()
            if known is not None and not fitted:
                log.warning(f"{folder.assets} is missing or damaged, and is being made again.")
            self.data, self.task = (assets.reopen if fitted else assets.fit)(self.config, folder)
            files = assets.fingerprint(self.config, self.data)
            if known is None:
                self.run.add_facts(data=files)
            else:
                assets.check_unchanged(known, files)

        self.world.lead(prepare)
        if not self.world.leads:
            self.data, self.task = assets.reopen(self.config, folder)

    def _split(self, name: Any) -> Any:
        reseed(self.config["seed"], "split")  # The same for each, so that a random split stays one split.
        return checked_split(self.data, name)

    def _sizes(self) -> dict[str, int]:
        splits = {"train": self.train, "valid": self.valid, "test": self.test}
        return {name: len(examples) for name, examples in splits.items() if examples}

    def _check_sizes(self) -> None:
        known = self.run.facts().get("sizes")
        if known is None:
            self.run.add_facts(sizes=self._sizes())
        elif known != self._sizes():
            raise InputError(
                f"The data has changed since this run began: it had {known}, and has {self._sizes()}."
            )

    def _rehearse(self) -> list[str]:
        """Try the task on two examples, before a mistake can cost anything. Returns its metrics' names."""
        self.task.eval()
        reseed(self.config["seed"], "rehearsal")
        pair = [self.train[index] for index in range(min(2, len(self.train)))]
        with torch.no_grad():
            check_sums(self.task, *(self.device.move(self.data.collate(batch)) for batch in (pair, pair * 2)))
        if not self.valid:
            return []
        evaluation = Evaluator(self.data, self.device, self.config["seed"]).evaluate(
            self.task, Subset(self.valid, 2)
        )
        return list(evaluation.metrics) if evaluation else []

    def _ranking(self) -> Ranking:
        monitor = self.trainer.monitor
        if not self.valid:
            if (
                self.trainer.patience
                or class_of(self.config, "scheduler") is Plateau
                or monitor not in ("loss", None)
            ):
                raise InputError(
                    "trainer.monitor, trainer.patience and scheduler=plateau need a validation split."
                )
            log.info("There is no validation split, so the last model is the one kept.")
            return Ranking(None, "min")
        if monitor is not None and monitor not in self.metrics:
            raise InputError(
                f"trainer.monitor={monitor} names no metric. There are: {', '.join(self.metrics)}."
            )
        if monitor is None and (self.trainer.patience or self.trainer.keep_best > 1):
            raise InputError("trainer.patience and trainer.keep_best need a trainer.monitor.")
        return Ranking(monitor, direction(self.trainer))

    def _optimize(self, total: int, groups: list[dict[str, Any]]) -> tuple[Optimizer, LRScheduler]:
        cls, settings = class_of(self.config, "optimizer"), self.config["optimizer"]
        if cls is torch.optim.LBFGS:
            raise InputError("LBFGS takes several passes for one update, which the loop does not make.")
        if issubclass(class_of(self.config, "scheduler"), ReduceLROnPlateau):
            raise InputError("Use scheduler=plateau, which follows trainer.monitor.")
        fuse = issubclass(cls, torch.optim.Adam) and not settings.get("foreach")
        try:
            optimizer = build(self.config, "optimizer", params=groups, **({"fused": True} if fuse else {}))
            peaks, length = [group["lr"] for group in optimizer.param_groups], max(1, total)
            supplied = {"total_steps": length, "T_max": length, "max_lr": peaks}
            return optimizer, build(self.config, "scheduler", optimizer=optimizer, **supplied)
        except ValueError as error:  # torch checks ranges in its constructors.
            raise InputError(f"The optimizer or scheduler refuses its settings: {error}") from None

    def _restore(self, weights: Weights, state: State) -> None:
        loop, total = self.loop, self.loop.cadence.total
        loop.progress = progress = Progress(**state["progress"])
        if progress.step > total:
            raise InputError(f"This run has made {progress.step:,} steps, so it cannot end at {total:,}.")
        if changes := difference(state["config"], self.config):
            self._apply(changes, state["learner"])
        loop.learner.load(weights, state["learner"])
        loop.set_clock(max(0, progress.batches - 1))

    def _apply(self, changes: dict[str, tuple[Any, Any]], state: State) -> None:
        """Bring the saved optimizer and schedule in line with a changed configuration."""
        loop, progress, total = self.loop, self.loop.progress, self.loop.cadence.total
        tuned = any(key.startswith(("optimizer.", "scheduler.")) for key in changes)
        rescheduled = tuned or bool(changes.keys() & {"trainer.max_steps", "trainer.max_epochs"})
        if rescheduled and loop.out_of_patience():
            raise InputError("This run has stopped early. To go on, also raise trainer.patience.")
        if tuned and progress.step == total:
            raise InputError("This run has no steps left to change. To go on, also raise trainer.max_steps.")
        for line in described(changes):
            log.info(f"Changed after step {progress.step:,}: {line}")
        if "trainer.micro_batches" in changes:
            progress.extra_slicing = 1
        if rescheduled:
            before, scores = state["groups"][0]["lr"], progress.validations
            improvements = [loop.ranking.best_first(scores, until=step)[0] == step for step in scores]
            keys = [key.removeprefix("optimizer.") for key in changes]
            loop.learner.reschedule(state, progress.step, improvements, keys)
            log.info(
                f"The schedule spans {total:,} steps, and the next learning rate is "
                f"{number(loop.learner.rate)} instead of {number(before)}."
            )
