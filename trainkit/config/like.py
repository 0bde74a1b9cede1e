"""A stored run's settings as a recipe, for `trainkit train --like`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from trainkit.config.draft import Draft
from trainkit.config.places import GROUPS
from trainkit.errors import InputError
from trainkit.runs.directory import RunDirectory
from trainkit.runs.format import read_config
from trainkit.settings import Config
lazy from trainkit.config.schema import check


def stored_recipe(directory: Path, swapped: Collection[str]) -> tuple[str, Path, Config]:
    """Its name, its file and its content, without the groups for which other options are picked."""
    directory = directory.expanduser().absolute()
    file = directory / "config.yaml"
    if not file.is_file():
        raise InputError(f"--like takes a run or an export, and {directory} is neither.")
    name = RunDirectory.open(directory).facts().name if RunDirectory(directory).exists() else "run"
    config = {key: value for key, value in read_config(file).items() if key not in swapped}
    # Nothing in a stored run is trusted: not its classes, its interpolations or keys that Hydra obeys.
    kept = tuple(group for group in GROUPS if group not in swapped)
    check(Draft(config, files={str(file): config}, stored=True), directory, kept)
    recipe = _literal(config) | {"defaults": [{f"override /{group}": None} for group in GROUPS]}
    if {"model", "data"} <= config.keys():  # A pretrained model's data follows it to another model.name.
        for key, value in config["data"].items():
            if value and value == config["model"].get("name"):
                recipe["data"][key] = "${model.name}"
    return name if re.fullmatch(r"\w[\w.-]*", name) else "run", file, recipe


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
