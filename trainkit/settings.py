"""The keys under `trainer`, with their types and defaults. Importing this does not import torch."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from trainkit.errors import InputError

type Config = dict[str, Any]
"""A whole configuration: resolved, checked and plain."""

type Probability = Annotated[float, Field(ge=0, lt=1)]

NUMBER = r"(\d+(?:\.\d+)?)"
DURATION = re.compile(rf"(?:{NUMBER}d)?(?:{NUMBER}h)?(?:{NUMBER}m)?(?:{NUMBER}s)?")
SHARE = re.compile(rf"{NUMBER}? ?(epochs?|%)")


def seconds(duration: object) -> float | None:
    """The length of a duration such as `3h50m`, or None for anything else."""
    match = DURATION.fullmatch(duration) if isinstance(duration, str) else None
    parts = zip(match.groups("0"), (86400, 3600, 60, 1), strict=True) if match else ()
    return sum(float(part) * unit for part, unit in parts) or None


def in_steps(span: int | str | None, epoch: int, total: int) -> int | None:
    """The steps in a count, `2epochs` or `10%`, or None for anything else."""
    if not isinstance(span, str):
        return span
    if not (match := SHARE.fullmatch(span)):
        return None
    count = float(match[1] or 1)
    return max(1, round(count * (total / 100 if match[2] == "%" else epoch))) if count else 0


def _form(description: str, least: int | None, *, clock: bool, auto: bool = False) -> AfterValidator:
    def check(value: int | str) -> int | str:
        if auto and value == "auto":
            return value
        steps = in_steps(value, 1, 1)
        if (clock and seconds(value)) or (least is not None and steps is not None and steps >= least):
            return value
        raise ValueError(f"should be {description}")

    return AfterValidator(check)


def _no_fraction(value: object) -> object:
    # Other trainers read it as a share, of one thing or another.
    if isinstance(value, float) and 0 < value <= 1:
        raise ValueError(f"is ambiguous. Write a whole number of steps, {value:.0%} or {value:g}epochs")
    return value


type Steps = Annotated[int | str, BeforeValidator(_no_fraction)]
type Duration = Annotated[str, _form("a duration such as 90s or 3h50m", None, clock=True)]
type Span = Annotated[Steps, _form("a number of steps, or like 2epochs or 10%", 0, clock=False)]
INTERVAL = "a number of steps above 0, or like 2epochs, 10% or 5m"
type Interval = Annotated[Steps, _form(INTERVAL, 1, clock=True)]
type IntervalOrAuto = Annotated[Steps, _form(f"{INTERVAL}, or auto", 1, clock=True, auto=True)]


@dataclass(frozen=True)
class Trainer:
    # Length: whichever limit comes first. With neither, it suits the amount of data.
    max_steps: PositiveInt | None = None
    max_epochs: PositiveInt | PositiveFloat | None = None
    max_time: Duration | None = None

    log_every: Interval = 50
    validate_every: IntervalOrAuto = "auto"
    validations: PositiveInt = 10
    validate_after: Span = 0
    validate_first: bool = False
    validate_examples: PositiveInt | None = None
    save_every: Interval = "5m"
    loggers: list[str] | None = None

    monitor: str | None = "loss"
    monitor_mode: Literal["auto", "min", "max"] = "auto"
    patience: PositiveInt | None = None
    keep_best: PositiveInt = 1
    keep_every: Span = 0
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None

    normalize: Literal["tokens", "examples"] = "tokens"
    clip: PositiveFloat | None = 1.0
    freeze: list[str] | str | None = None
    lr_scales: dict[str, PositiveFloat] | None = None
    micro_batches: PositiveInt = 1
    max_skips: NonNegativeInt = 5

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False
    cuda_graphs: bool = True
    threads: PositiveInt | None = None
    workers: NonNegativeInt = 0
    processes: PositiveInt = 1
    strategy: Literal["ddp", "fsdp"] = "ddp"


LOWER = re.compile(r"loss(es)?|perplexity|ppl|errors?|err|wer|cer|r?mse|mae|nll")
HIGHER = re.compile(r"accuracy|acc|match|bleu|chrf|rouge\w*|recall|precision|ndcg|mrr|f1|auc|auroc|r2")


def direction(trainer: Trainer, stored: Literal["min", "max"] | None = None) -> Literal["min", "max"]:
    """Whether the monitored metric should fall or rise. Whole words of its name tell, if they agree."""
    if trainer.monitor_mode != "auto":
        return trainer.monitor_mode
    words = re.findall(r"[^\W_]+", (trainer.monitor or "loss").rpartition("/")[2].lower())
    falls, rises = (any(map(pattern.fullmatch, words)) for pattern in (LOWER, HIGHER))
    if falls != rises:
        return "min" if falls else "max"
    if stored:
        return stored
    raise InputError(f"Should {trainer.monitor} fall or rise? Set trainer.monitor_mode to min or max.")


def flatten(config: Config, prefix: str = "") -> dict[str, Any]:
    """The same values under dotted keys."""
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and value
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def difference(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    before, after = flatten(old), flatten(new)
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if not _same(key, *pair)}


def _same(key: str, old: Any, new: Any) -> bool:
    if key.startswith("scheduler.") and old == 1:  # As a length, 1 is a step and 1.0 is the whole run.
        return old == new and type(old) is type(new)
    return old == new


def described(changes: dict[str, tuple[Any, Any]]) -> list[str]:
    shown = {key: ["null" if value is None else value for value in pair] for key, pair in changes.items()}
    return [f"{key}: {old} -> {new}" for key, (old, new) in shown.items()]
