"""Throughput at rising batch sizes, and the size that keeps this device busy."""

from statistics import median
from time import perf_counter

from trainkit.commands.probes.trial import Findings, Trials, try_largest_batch
from trainkit.data.base import Data
from trainkit.engine.loop import Loop
from trainkit.settings import Config

KEYS = ("batch_tokens", "batch_seconds", "batch_size")
FACTORS = (1, 2, 4, 8, 16, 32, 64)
FEWEST_BATCHES = 8  # in an epoch: with fewer, a run has too few updates to learn from
UNTIMED, FEWEST_STEPS, MOST_STEPS, SECONDS = 2, 3, 30, 2
NEAR = 0.9  # A smaller batch learns more from each example, and so wins if it has this share of the speed.


def batch_limits(config: Config, data: Data) -> dict[str, float]:
    """The keys that size this data's batches. A user's class may set them without naming them."""
    named = {key: config[key] for key in KEYS if config.get(key)}
    return named or {key: getattr(data, key) for key in KEYS if getattr(data, key, None)}


def suggest_batch_size(trials: Trials, limits: dict[str, float]) -> Findings:
    speeds: dict[int, float] = {}
    for factor in FACTORS:
        heading = "batch sizes" if factor == 1 else ""
        overrides = _overrides(limits, factor)
        with trials.fresh(data={key: value * factor for key, value in limits.items()}) as training:
            if factor > 1 and len(training.loader.plan) < FEWEST_BATCHES:
                yield heading, f"{overrides} leaves under {FEWEST_BATCHES} batches in an epoch"
                break
            measured = _throughput(training.loop) if try_largest_batch(training)[1] else None
        if measured is None:
            yield heading, f"{overrides} does not fit in memory"
            break
        speeds[factor], unit = measured
        yield heading, f"{overrides} makes {speeds[factor]:,.0f} {unit}/s"
        if speeds.get(factor // 4, 0) >= NEAR * max(speeds.values()):  # Two doublings have gained little.
            break
    if speeds:
        yield "suggestion", advice(limits, speeds)


def advice(limits: dict[str, float], speeds: dict[int, float]) -> str:
    factor = min(factor for factor, speed in speeds.items() if speed >= NEAR * max(speeds.values()))
    if factor == 1:
        return f"keep {_overrides(limits, 1)}"
    return (
        f"{_overrides(limits, factor)} is {speeds[factor] / speeds[1]:.1f} times as fast on this device.\n"
        "It makes fewer updates in an epoch, so try it with check --lr."
    )


def _overrides(limits: dict[str, float], factor: int) -> str:
    return " ".join(f"data.{key}={value * factor}" for key, value in limits.items())


def _throughput(loop: Loop) -> tuple[float, str] | None:
    """The median, since a step of a new shape may plan its kernels first. None if memory ran out."""
    for _ in range(UNTIMED):
        loop.update()
    steps: list[dict[str, float]] = []
    deadline = perf_counter() + SECONDS
    while len(steps) < FEWEST_STEPS or (len(steps) < MOST_STEPS and perf_counter() < deadline):
        loop.meter.restart()
        loop.update()
        steps.append(loop.meter.speeds())
    if loop.progress.extra_slicing > 1:
        return None
    unit = "tokens" if all("speed/tokens_per_second" in step for step in steps) else "examples"
    return median(step[f"speed/{unit}_per_second"] for step in steps), unit
