"""Shell completion of commands, flags, recipes, options, keys and paths. It never imports torch."""

from argparse import Action, ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from argcomplete import autocomplete
from argcomplete.completers import FilesCompleter

from trainkit.config.compose import compose
from trainkit.config.overrides import Override
from trainkit.config.places import GROUPS, options
from trainkit.config.signatures import members, parameters
from trainkit.errors import InputError
from trainkit.runs.directory import RunDirectory
from trainkit.runs.latest import named
from trainkit.settings import Trainer, flatten


def complete(parser: ArgumentParser) -> None:
    """Answer the shell, and exit."""
    autocomplete(parser, always_complete_options=False, default_completer=_complete)  # type: ignore[arg-type]


def _complete(prefix: str, action: Action, parsed_args: Namespace, **_: Any) -> list[str]:
    if action.dest != "overrides":
        latest = ["latest"] if action.dest in ("dir", "dirs", "like") else []
        return [*latest, *FilesCompleter()(prefix)]
    key, has_value, typed = prefix.partition("=")
    if has_value:
        return [f"{key}={value}" for value in _values(key.lstrip("+"), typed)]
    return [f"{name}=" for name in _keys(parsed_args)]


def _keys(command: Namespace) -> list[str]:
    """Those of the stored run, or of the recipe and options typed so far."""
    stored = "dir" in command
    keys = [] if stored else ["+recipe", *GROUPS, "hydra.run.dir", "hydra.sweep.dir"]
    with suppress(InputError):
        run = command.dir if stored else command.like
        config = RunDirectory(named(run)).config() if run else compose(command.overrides or []).draft.values
        keys += [key for key in flatten(config) if not key.endswith("._target_")]
    return keys


def _values(key: str, typed: str) -> list[str]:
    if key in ("recipe", *GROUPS):
        return list(options("recipes" if key == "recipe" else f"conf/{key}"))
    if key == "init_from":
        return ["latest", *FilesCompleter()(typed)]
    if Override(f"{key}=", key, "").takes_paths:
        return list(FilesCompleter()(typed))
    parameter = parameters(Trainer).get(key.removeprefix("trainer."))
    allowed = list(members(parameter.annotation)) if parameter else []
    return ["true", "false"] if bool in allowed else [word for word in allowed if isinstance(word, str)]
