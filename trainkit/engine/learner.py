"""What changes as a model learns: its weights, their moving average, the optimizer and the schedule."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from trainkit.engine.device import map_tensors
from trainkit.engine.graphs import Graphs, OptimizerGraph
from trainkit.engine.modules import evaluation_mode
from trainkit.engine.storage import Weights
from trainkit.engine.weights import copied, extra_state, live, load, restore, snapshot
from trainkit.engine.world import World, placed_like
from trainkit.optim.groups import parameter_groups
from trainkit.optim.schedules import Schedule
from trainkit.settings import Trainer
from trainkit.task import Task

type Optimize = Callable[[list[dict[str, Any]]], tuple[Optimizer, LRScheduler]]


class Learner:
    def __init__(
        self, task: Task, optimize: Optimize, trainer: Trainer, world: World, graphs: Graphs | None
    ) -> None:
        self.task, self.trainer, self.world = task, trainer, world
        self.tensors = live(task)
        groups = parameter_groups(task, task.parameter_groups(), trainer.lr_scales or {})
        # Something that learns nothing, such as a baseline, still has an optimizer to save.
        self.optimizer, self.scheduler = optimize(groups or [{"params": []}])
        self._step = OptimizerGraph(self.optimizer, graphs).step if graphs else self.optimizer.step
        averaged = {name: t for name, t in self.tensors.items() if t.requires_grad and trainer.ema}
        self.ema = {name: tensor.detach().clone() for name, tensor in averaged.items()}

    @property
    def rate(self) -> float:
        """The learning rate of the next update, before any group's scale."""
        group = self.optimizer.param_groups[0]
        return float(group["lr"]) / group.get("lr_scale", 1)

    @property
    def frozen(self) -> list[str]:
        return [name for name, t in self.tensors.items() if isinstance(t, Parameter) and not t.requires_grad]

    def apply(self, step: int) -> None:
        """Make update number `step` from the gradients at hand."""
        self._step()
        self.scheduler.step()
        if self.trainer.ema:
            decay = min(self.trainer.ema, step / (step + 9))  # Early on, the start must not linger.
            current = [self.tensors[name].detach() for name in self.ema]
            torch._foreach_lerp_(list(self.ema.values()), current, 1 - decay)

    def observe(self, improved: bool) -> None:
        if isinstance(self.scheduler, Schedule):
            self.scheduler.observe(improved)

    def weights(self, averaged: bool = True) -> Weights:
        """A copy of the weights to score and to publish: the moving average, if there is one."""
        self.world.share_buffers(self.task)
        return snapshot(live(self.task) | extra_state(self.task) | (self.ema if averaged else {}))

    @contextmanager
    def evaluating(self, weights: Weights | None = None) -> Iterator[Task]:
        """The task in evaluation mode with these weights, or else with its own scored ones."""
        self.world.share_buffers(self.task)
        with ExitStack() as stack:
            if weights is not None:
                stack.callback(load, self.task, self.weights(averaged=False))
                load(self.task, weights)
            elif self.ema:
                stack.callback(self._swap_average)
                self._swap_average()
            stack.enter_context(evaluation_mode(self.task))
            yield self.task

    @torch.no_grad()
    def _swap_average(self) -> None:
        for name, average in self.ema.items():
            own = self.tensors[name].clone()
            self.tensors[name].copy_(average)
            average.copy_(own)

    def state(self) -> dict[str, Any]:
        """A copy of all but `weights()`, whole even if the model is sharded."""
        optimizer = self.optimizer.state_dict()
        return {
            "unaveraged": snapshot({name: self.tensors[name] for name in self.ema}),
            "moments": map_tensors(optimizer["state"], copied),
            "groups": map_tensors(optimizer["param_groups"], copied),
            "scheduler": map_tensors(self.scheduler.state_dict(), copied),
        }

    def load(self, weights: Weights, state: dict[str, Any]) -> None:
        load(self.task, weights | state["unaveraged"])
        restore(self.ema, {name: weights[name] for name in self.ema})
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        moments = {
            index: map_tensors(moment, _placer(parameters[index]))
            for index, moment in state["moments"].items()
        }
        groups = [
            own | saved for own, saved in zip(self.optimizer.param_groups, state["groups"], strict=True)
        ]
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})
        self.scheduler.load_state_dict(state["scheduler"])

    def reschedule(self, state: dict[str, Any], step: int, improvements: list[bool], keys: list[str]) -> None:
        """Before `load`: put into `state` where the new schedule, and the optimizer's new `keys`, stand."""
        for improved in improvements:
            self.observe(improved)
        with warnings.catch_warnings(action="ignore"):  # torch objects to ticks without updates.
            for _ in range(step):
                self.scheduler.step()
        state["scheduler"] = self.scheduler.state_dict()
        for saved, own in zip(state["groups"], self.optimizer.param_groups, strict=True):
            saved.update({key: own[key] for key in own if key in keys or key.endswith("lr")})


def _placer(parameter: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda tensor: placed_like(tensor, parameter) if tensor.shape == parameter.shape else tensor
