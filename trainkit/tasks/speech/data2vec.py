"""data2vec (Baevski et al., 2022): where the input is masked, predict what a teacher makes of all of it."""

import copy
from math import sqrt
from typing import Any, Self, override

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.errors import InputError, RunError
from trainkit.nn.linear import Linear
from trainkit.nn.packing import Packing
from trainkit.settings import Probability
from trainkit.task import Loss
from trainkit.tasks.speech.data import Audio
from trainkit.tasks.speech.encoder import Frames
from trainkit.tasks.speech.model import SpeechModel

PUBLISHED_STEPS, PUBLISHED_DECAY = 400_000, (0.999, 0.9999)
RISE = 0.075  # of the run, over which the decay rises
GRACE = 0.05  # of the run, before the check for collapse begins
MEMORY = 10  # steps that one check looks back on
LEAST_SPREAD = {"targets": 0.1, "predictions": 0.01}


def mask_spans(real: Tensor, share: float, span: int) -> Tensor:
    """The cells of a (batch, time) grid to mask: `share * length / span` spans a clip, free to overlap."""
    lengths, places = real.sum(1, keepdim=True), torch.arange(real.shape[1], device=real.device)
    counts = (share * lengths / span + torch.rand(lengths.shape, device=real.device)).floor().clamp(min=1)
    # A clip that one span would hide whole gets spans of half its length.
    spans = torch.where(lengths > span, span, (lengths // 2).clamp(min=1))
    possible = places <= lengths - spans
    draws = torch.rand(real.shape, device=real.device).masked_fill(~possible, 2)
    starts = (draws.argsort(1).argsort(1) < counts) & possible
    latest = torch.where(starts, places, -span).cummax(1).values
    return places - latest < spans


def instance_norm(grid: Tensor, real: Tensor) -> Tensor:
    """Zero mean and unit variance for each clip and channel of (batch, time, width), over real cells."""
    weights = (real / real.sum(1, keepdim=True))[..., None]
    centred = grid - (grid * weights).sum(1, keepdim=True)
    return centred * ((centred.square() * weights).sum(1, keepdim=True) + 1e-5).rsqrt()


def spread(x: Tensor, chosen: Tensor) -> Tensor:
    """The standard deviation of each channel over the chosen rows, averaged."""
    weights = (chosen / chosen.sum())[:, None]
    return ((x - (x * weights).sum(0)).square() * weights).sum(0).sqrt().mean()


class Data2Vec(SpeechModel):
    recent_spread: Tensor

    def __init__(
        self,
        data: Audio,
        top_layers: PositiveInt | None = None,
        mask_share: Probability = 0.65,
        mask_span: PositiveInt = 10,
        decay: tuple[Probability, Probability] | None = None,
        smooth_l1: NonNegativeFloat = 0.0,
        **encoder: Any,
    ) -> None:
        super().__init__(data, **encoder)
        layers = len(self.context.layers)
        self.top_layers = top_layers or round(layers * 2 / 3)
        if self.top_layers > layers:
            raise InputError(f"model.top_layers ({top_layers}) cannot exceed model.layers ({layers}).")
        self.mask_share, self.mask_span, self.decay, self.smooth_l1 = mask_share, mask_span, decay, smooth_l1
        self.mask_vector = nn.Parameter(torch.rand(self.width))
        self.regression = Linear(self.width, self.width)
        self.teacher = copy.deepcopy(self.context).requires_grad_(False).eval()
        self.register_buffer("recent_spread", torch.ones(2))
        self._spread_on_host = torch.ones(2)

    @override
    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    @torch.no_grad()
    def targets(self, x: Tensor, packing: Packing) -> Tensor:
        """The mean over the teacher's top layers of their normalised feed-forward outputs."""
        outputs: list[Tensor] = []
        top = [layer.get_submodule("feedforward") for layer in self.teacher.layers[-self.top_layers :]]
        hooks = [module.register_forward_hook(lambda _, __, output: outputs.append(output)) for module in top]
        try:
            self.teacher(x, packing)
        finally:
            for hook in hooks:
                hook.remove()
        grids = [instance_norm(packing.pad(output.float()), packing.mask) for output in outputs]
        return packing.pack(torch.stack(grids).mean(0))

    @override
    def forward(self, frames: Frames) -> Loss:
        packing, x = frames.packing, self.embed(frames)
        grid = mask_spans(packing.mask, self.mask_share, self.mask_span)
        masked = grid.flatten()[packing.cells] & packing.real
        targets = self.targets(x, packing)
        states = self.context(torch.where(masked[:, None], self.mask_vector, x), packing)
        predictions = self.regression(states).float()

        if self.smooth_l1:
            errors = F.smooth_l1_loss(predictions, targets, reduction="none", beta=self.smooth_l1)
        else:
            errors = F.mse_loss(predictions, targets, reduction="none")
        count = masked.sum()
        spreads = torch.stack([spread(targets, masked), spread(predictions.detach(), masked)])
        if self.training:
            self.recent_spread.lerp_(spreads, 1 / MEMORY)  # One batch of silence is no collapse.
        sums = {"target_std": (spreads[0] * count, count), "prediction_std": (spreads[1] * count, count)}
        return Loss((errors.sum(1) * masked).sum() / sqrt(self.width), count, sums)

    def teacher_decay(self) -> float:
        """The teacher's memory is the published one at 400,000 updates, and goes with the root of the run."""
        total = self.clock.total_steps
        first, last = self.decay or (decay ** sqrt(PUBLISHED_STEPS / total) for decay in PUBLISHED_DECAY)
        return first + (last - first) * min(1, self.clock.step / (RISE * total))

    @override
    def before_epoch(self) -> None:
        if self.clock.step == 0:  # `init_from` may have brought a student and no teacher.
            self._follow(0)
            self.recent_spread.fill_(1)

    @override
    def after_update(self) -> None:
        self._follow(self.teacher_decay())
        # A copy from a GPU is read a step later, when it has arrived, so nothing waits for it.
        arrived, spreads = self._spread_on_host, self.recent_spread
        self._spread_on_host = spreads.to("cpu", non_blocking=spreads.is_cuda, copy=True)
        if self.clock.step < GRACE * self.clock.total_steps:
            return
        for (name, least), value in zip(LEAST_SPREAD.items(), arrived.tolist(), strict=True):
            if value < least:
                raise RunError(
                    f"Pre-training has collapsed: the standard deviation of the {name} is {value:.2g}, under "
                    f"{least}. Start again with a lower optimizer.lr, a longer warm-up in "
                    "scheduler.phase_ratio, or a slower teacher, such as model.decay=[0.999,0.9999]."
                )

    @torch.no_grad()
    def _follow(self, decay: float) -> None:
        torch._foreach_lerp_(list(self.teacher.parameters()), list(self.context.parameters()), 1 - decay)
