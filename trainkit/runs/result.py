"""How a run stands, and which of its validations is the best."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

type Metrics = dict[str, int | float | None]
"""None stands for a value that is not finite, which JSON cannot hold."""


@dataclass(frozen=True)
class Ranking:
    """One order of scores: for the best model, averaging, patience, pruning, the display and leaderboards."""

    monitor: str | None
    mode: Literal["min", "max"]

    def score(self, metrics: Metrics) -> float | None:
        value = metrics.get(self.monitor or "")
        return value if value is not None and math.isfinite(value) else None

    def cost(self, metrics: Metrics) -> float:
        """The score on a scale where lower is better, and none is worst."""
        if (score := self.score(metrics)) is None:
            return math.inf
        return score if self.mode == "min" else -score

    def key(self, metrics: Metrics) -> tuple[float, float]:
        """Lower is better. The loss breaks ties, since a score may stay at 0 while a model improves."""
        return self.cost(metrics), Ranking("loss", "min").cost(metrics) if self.monitor else 0

    def best_first(self, validations: dict[int, Metrics], until: float = math.inf) -> list[int]:
        """Of equals the earlier wins. With nothing monitored, the later does."""
        steps = sorted((step for step in validations if step <= until), reverse=self.monitor is None)
        return sorted(steps, key=lambda step: self.key(validations[step]))

    def since_best(self, validations: dict[int, Metrics]) -> int:
        best = self.best_first(validations)[:1]
        return sum(step > best[0] for step in validations)


class Result(BaseModel):
    """result.json."""

    status: str = "running"
    """Or finished, interrupted, failed or pruned. An onlooker may also find a run pending or killed."""
    step: int = 0
    total: int | None = None
    monitor: str | None = None
    mode: Literal["min", "max"] = "min"
    valid: Metrics = {}
    test: Metrics = {}
    overlap: dict[str, int] = {}
    """How many examples of each split are also in training."""
    model: str | None = None
    """Which weights were kept."""
    error: str | None = None

    @property
    def ranking(self) -> Ranking:
        return Ranking(self.monitor, self.mode)

    @property
    def score(self) -> float | None:
        return self.ranking.score(self.valid)

    def cost(self) -> float:
        return self.ranking.cost(self.valid)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(exclude={name for name in ("model", "error") if getattr(self, name) is None})
