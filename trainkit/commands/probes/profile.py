"""Where a step's time goes: by part of the step, and by torch's operation."""

import os

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from trainkit.commands.probes.trial import Findings, Trials
from trainkit.engine.loop import Loop

UNTIMED, STEPS = 3, 5
SHOWN = 10  # operations


def profile_steps(trials: Trials) -> Findings:
    with trials.fresh() as training:
        on_gpu = training.loader.device.place.type == "cuda"
        _steps(training.loop, UNTIMED)
        training.loop.meter.restart()
        _steps(training.loop, STEPS)
        parts = dict(training.loop.meter.parts)
        # On steps of their own, which the profiler slows.
        operations, calls = _operations(training.loop, on_gpu)
    whose = " of the host's time, which includes its wait for the GPU" if on_gpu else ""
    yield "a step", f"{1000 * sum(parts.values()) / STEPS:,.1f} ms{whose}\n{_shares(parts)}"
    where = " on the GPU" if on_gpu else ""
    yield "operations", f"{calls // STEPS:,} a step{where}; the slowest are\n{_shares(operations)}"


def _steps(loop: Loop, count: int) -> None:
    for _ in range(count):
        loop.update()


def _operations(loop: Loop, on_gpu: bool) -> tuple[dict[str, float], int]:
    """The seconds in each operation, without those that it calls, and the number of all calls."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler calls the lack of a GPU an error.
    activities = [ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]
    with profile(activities=activities, acc_events=True) as profiler:
        _steps(loop, STEPS)
    place = DeviceType.CUDA if on_gpu else DeviceType.CPU
    events = [event for event in profiler.key_averages() if event.device_type == place]
    seconds = {e.key: (e.self_device_time_total if on_gpu else e.self_cpu_time_total) / 1e6 for e in events}
    return seconds, sum(event.count for event in events)


def _shares(seconds: dict[str, float]) -> str:
    total = sum(seconds.values()) or 1
    slowest = sorted(seconds.items(), key=lambda item: item[1], reverse=True)[:SHOWN]
    return "\n".join(
        f"{spent / total:4.0%} {1000 * spent / STEPS:9,.2f} ms  {name[:70]}" for name, spent in slowest
    )
