"""Hydra's sweep syntax: from one argument to the values that it stands for."""

import glob
import json
import math
import random
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser, create_functions
from hydra.core.override_parser.types import (
    ChoiceSweep,
    Glob,
    IntervalSweep,
    QuotedString,
    RangeSweep,
    Sweep,
    Transformer,
)
from hydra.errors import HydraException

from trainkit.config.overrides import PATHS, Override
from trainkit.config.places import options
from trainkit.errors import InputError, suggest
from trainkit.runs.sweep import Dimension, written

MOST_JOBS = 10_000
FUNCTION = re.compile(r"(choice|range|interval|glob|tag|sort|shuffle)\(.*\)", re.DOTALL)
PIECE = re.compile(r"""(?:'[^']*'|"[^"]*"|\[.*?\])(?=,|$)|[^,]+""", re.DOTALL)


def dimension(argument: str) -> Dimension | None:
    """What an argument sweeps over, or None if it gives one value."""
    override = Override.parse(argument)
    name = argument.partition("=")[0]
    if override.deletes or override.key in ("hydra.sweep.dir", "hydra.run.dir"):
        return None
    if override.key in PATHS:
        paths = _paths(override.text)
        return Dimension(name=name, choices=paths) if paths and paths != [override.text] else None
    try:
        parsed = _parser().parse_override(f"key={override.text}")
    except HydraException as error:
        if FUNCTION.fullmatch(override.text):
            raise InputError(f"{argument}: {str(error).splitlines()[0]}") from None
        return None  # Beyond Hydra's grammar, so it is text.
    if not parsed.is_sweep_override():
        return None
    if override.key.startswith(("hydra.", "hydra/")):
        raise InputError(f"{argument}: Hydra's own keys cannot be swept.")

    sweep: Any = parsed.value()
    if unknown := sorted(getattr(sweep, "tags", set()) - {"log"}):
        raise InputError(f"{argument}: there is no tag {unknown[0]}. {suggest(unknown[0], ['log'])}")
    if isinstance(sweep, IntervalSweep | RangeSweep):
        return _numbers(name, sweep, argument)
    if isinstance(sweep, Glob):
        folder = "recipes" if override.key == "recipe" else f"conf/{override.key}"
        choices = sweep.filter(sorted(options(folder)))
    elif any(isinstance(value, Sweep) for value in sweep.list):
        raise InputError(f"{argument}: a sweep cannot hold another. List all the values in one.")
    else:
        choices = [_text(value) for value in sweep.list]
        if sweep.shuffle:  # alike each time, so that the same command finds its jobs again
            random.Random(argument).shuffle(choices)
    if not choices:
        raise InputError(f"{argument} gives no values.")
    return Dimension(name=name, choices=choices)


def _parser() -> OverridesParser:
    """Hydra's, but ranges are listed before they are reordered: Hydra 1.3 changes their values."""
    functions = create_functions()
    for name in ("sort", "shuffle"):
        functions.functions[name] = partial(_reorder, functions.functions[name])
    return OverridesParser(functions)


def _reorder(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    result = function(*map(_listed, arguments), **{name: _listed(value) for name, value in named.items()})
    if isinstance(result, ChoiceSweep) and function.__name__ == "sort":
        result.shuffle = False  # which an inner shuffle has left set
    return result


def _listed(sweep: Any) -> Any:
    if not isinstance(sweep, RangeSweep):
        return sweep
    numbers = _numbers("", sweep, "The range")
    if numbers.size > MOST_JOBS:
        raise InputError(f"Only {MOST_JOBS:,} values can be reordered.")
    return ChoiceSweep(tags=sweep.tags, list=[json.loads(value) for value in numbers.values()])


def _numbers(name: str, sweep: Any, argument: str) -> Dimension:
    low, log = sweep.start, "log" in sweep.tags
    if isinstance(sweep, IntervalSweep):
        high: Any = sweep.end
        step = 1 if isinstance(low, int) and isinstance(high, int) else None  # as int(interval(...)) gives
    else:
        step = sweep.step
        finite = step and all(map(math.isfinite, (low, sweep.stop, step)))
        count = math.ceil(round((sweep.stop - low) / step, 9)) if finite else 0
        if count < 1:
            raise InputError(f"{argument} gives no values.")
        high = json.loads(Dimension(name=name, low=low, step=step).value(count - 1))
    if not math.isfinite(high - low) or (isinstance(sweep, IntervalSweep) and high <= low):
        raise InputError(f"{argument} gives no values.")
    if log and (low <= 0 or step not in (None, 1)):
        raise InputError(f"{argument}: a log scale must start above 0, and takes no step.")
    return Dimension(name=name, low=low, high=high, step=step, log=log)


def _text(value: Any) -> str:
    if isinstance(value, str) and not re.fullmatch(r"[\w./-]+|\$\{.*\}", value):
        return "'" + value.replace("'", "\\'") + "'"
    if isinstance(value, QuotedString):
        return value.with_quotes()
    return written(value) if isinstance(value, float) else Transformer.str(value)


def _paths(text: str) -> list[str]:
    """Commas separate paths, except within quotes, a list, or a name that exists."""
    text = text[7:-1] if text.startswith("choice(") and text.endswith(")") else text
    pieces, paths = PIECE.findall(text), []
    while pieces:
        count = next((n for n in range(len(pieces), 1, -1) if _exists(",".join(pieces[:n]))), 1)
        paths.append(",".join(pieces[:count]).lstrip())
        del pieces[:count]
    return paths


def _exists(name: str) -> bool:
    """As a file, a glob, or the prefix of parallel files."""
    with suppress(OSError, RuntimeError):
        path = str(Path(name).expanduser())
        patterns = (glob.escape(path), path, f"{glob.escape(path)}.*")
        return any(glob.glob(pattern) for pattern in patterns)  # noqa: PTH207
    return False
