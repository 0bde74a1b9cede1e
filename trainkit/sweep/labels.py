"""What tells runs apart: the settings that differ, in the fewest words."""

import json
import os
from collections import Counter
from pathlib import PurePath
from typing import Any

from trainkit.config.places import GROUPS
from trainkit.runs.finding import Run

REPEATS = ("seed", "data.fold")
"""Runs that differ only in these measure the same thing."""

type Settings = dict[str, Any]


def text_of(value: Any) -> str:
    """As an override would write it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return f"[{','.join(map(text_of, value))}]"
    return str(value) if isinstance(value, float) else json.dumps(value, default=str)


def differing(rows: list[Settings]) -> list[Settings]:
    """Each row with only the keys on which the rows disagree. A key that is absent counts as null."""
    keys = dict.fromkeys(key for row in rows for key in row)
    kept = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
    return [{key: row.get(key) for key in kept} for row in rows]


def essentials(runs: list[Run]) -> list[dict[str, str]]:
    """The differing settings, without those that follow from a typed one, as sizes from a model's name."""
    typed, rows = [_typed(run) for run in runs], differing([run.settings for run in runs])
    columns = {key: [text_of(row[key]) for row in rows] for key in rows[0]}
    named: dict[str, list[str]] = {}
    for key in dict.fromkeys(key for row in typed for key in row):
        if key in columns:
            named[key] = columns[key]
        elif key in (*GROUPS, "recipe") and len(set(picks := [row.get(key, "default") for row in typed])) > 1:
            named[key] = picks
    causes = [column for key, column in named.items() if key not in REPEATS]
    kinds = len(set(zip(*causes, strict=True))) or 1
    named |= {
        key: column for key, column in columns.items() if len(set(zip(*causes, column, strict=True))) > kinds
    }
    named = {key: _without_common_folder(column) for key, column in named.items()}
    return [{key: column[place] for key, column in named.items()} for place in range(len(runs))]


def short_names(keys: list[str]) -> dict[str, str]:
    """`lr` for `optimizer.lr`, unless another key ends alike."""
    ends = {key: key.removesuffix("._target_").rpartition(".")[2] for key in keys}
    counts = Counter(ends.values())
    return {key: end if counts[end] == 1 else key for key, end in ends.items()}


def labels(runs: list[Run]) -> list[str]:
    """A different name for each run: its settings, and its folder where those are not enough."""
    rows = essentials(runs)
    names = short_names(list(rows[0]))
    texts = [" ".join(f"{names[key]}={value}" for key, value in row.items()) for row in rows]
    counts, folders = Counter(texts), _without_common_folder([str(run.path) for run in runs])
    return [
        text if text and counts[text] == 1 else f"{text} {folder}".strip()
        for text, folder in zip(texts, folders, strict=True)
    ]


def _typed(run: Run) -> dict[str, str]:
    pairs = (argument.lstrip("+~").partition("=") for argument in run.facts.overrides)
    return {"recipe": run.facts.name} | {key: text for key, _, text in pairs}


def _without_common_folder(texts: list[str]) -> list[str]:
    folders = [PurePath(text).parent for text in texts if text.startswith("/")]
    common = os.path.commonpath(folders) if folders else "/"
    return [text.removeprefix(f"{common}/") for text in texts]
