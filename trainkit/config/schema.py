"""Checking every key and value against the class it configures, and building those classes."""

from contextlib import suppress
from inspect import Parameter, getattr_static
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt
lazy from torch import nn
lazy from torch.optim import Optimizer
lazy from torch.optim.lr_scheduler import LRScheduler

from trainkit.config.draft import COMMAND_LINE, Draft
from trainkit.config.places import GROUPS, options
from trainkit.config.signatures import convert, members, parameters, plain
from trainkit.config.targets import locate
from trainkit.data.pipes import as_file
from trainkit.errors import InputError, suggest
from trainkit.runs.latest import named
from trainkit.settings import Config, Trainer
lazy from trainkit.data.base import Data
lazy from trainkit.task import Task

TOP = {"seed": NonNegativeInt, "init_from": Path | None}

# Arguments that trainkit passes, and that are therefore not keys.
SUPPLIED = {
    "model": ("data", "assets"),
    "optimizer": ("params",),
    "scheduler": ("optimizer", "total_steps", "T_max", "max_lr", "last_epoch"),
}


def kind_of(section: str) -> type:
    return {"model": Task, "data": Data, "optimizer": Optimizer, "scheduler": LRScheduler}[section]


def check_trainer(draft: Draft) -> Config:
    """Everything outside the groups. This needs no torch, so most slips are refused at once."""
    for key in draft.values:
        if key not in (*TOP, *GROUPS, "trainer"):
            names = [*TOP, *GROUPS, "trainer", "recipe", *(f"trainer.{name}" for name in parameters(Trainer))]
            raise _unknown(draft, key, suggest(key, names))
    checked = {key: _value(draft, key, draft.values.get(key), annotation) for key, annotation in TOP.items()}
    if draft.values.get("init_from") == "latest":
        checked["init_from"] = plain(named(Path("latest")))
    return checked | {"trainer": _arguments(draft, "trainer", draft.values.get("trainer"), Trainer, None)}


def check(draft: Draft, run: Path | None = None, sections: tuple[str, ...] = GROUPS) -> Config:
    """The configuration as it is stored. `run` is the directory it belongs to, which is not trusted."""
    rest = check_trainer(draft)
    for section in sections:
        if not draft.values.get(section):
            recipes = ", ".join(options("recipes"))
            raise InputError(
                f"No {section} is chosen. Name a recipe, as in +recipe=seq2seq. There are: {recipes}."
            )
    checked = {name: _object(draft, name, draft.values[name], kind_of(name), run) for name in sections}
    return draft.values | checked | rest


def refuse_within_source(path: Path, config: Config, key: str) -> None:
    if config["init_from"] and path.resolve().is_relative_to(Path(config["init_from"]).resolve()):
        raise InputError(f"{key} lies in init_from, which is never written to. Choose another.")


def holds_target(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or any(map(holds_target, value.values()))
    return isinstance(value, list) and any(map(holds_target, value))


def _object(draft: Draft, key: str, node: Any, kind: type, run: Path | None) -> Config:
    if not isinstance(node, dict) or "_target_" not in node:
        raise InputError(f"{key} (in {draft.origin(key)}) needs a `_target_` that names its class.")
    cls = locate(node["_target_"], kind, f"{key}._target_", run)
    given = {name: value for name, value in node.items() if name != "_target_"}
    return {"_target_": node["_target_"], **_arguments(draft, key, given, cls, run)}


def _arguments(draft: Draft, key: str, given: Any, cls: type, run: Path | None) -> Config:
    if not isinstance(given, dict):
        raise InputError(f"{key} (in {draft.origin(key)}) must hold keys and values.")
    accepted = {name: p for name, p in parameters(cls).items() if name not in SUPPLIED.get(key, ())}
    if key == "data":
        for name in given.keys() & {"batch_size", "batch_tokens"} - accepted.keys():
            accepted[name] = Parameter(name, Parameter.KEYWORD_ONLY, annotation=PositiveInt | None)

    checked = {}
    for name, value in given.items():
        full = f"{key}.{name}"
        if name in accepted:
            checked[name] = _nested(draft, full, value, accepted[name].annotation, run)
        elif draft.rank(full) <= draft.rank(
            f"{key}._target_"
        ):  # Otherwise it was meant for a replaced class.
            raise _unknown(draft, full, suggest(str(name), accepted).replace("mean ", f"mean {key}."))
    for name, parameter in accepted.items():
        if name not in checked and parameter.default is Parameter.empty:
            raise InputError(f"{key}.{name} needs a value: {cls.__name__} has no default for it.")
        # Defaults are stored, so that a later change to one cannot change this run. torch's are only noise.
        is_torchs = getattr_static(cls, "__init__").__module__.startswith("torch.")
        if name not in checked and not is_torchs and not draft.stored:
            with suppress(TypeError):
                checked[name] = plain(parameter.default)
    return checked


def _nested(draft: Draft, key: str, value: Any, annotation: Any, run: Path | None) -> Any:
    if not holds_target(value):
        return _value(draft, key, value, annotation)
    if isinstance(value, list):
        return [_nested(draft, f"{key}.{i}", item, annotation, run) for i, item in enumerate(value)]
    if "_target_" not in value:
        inner = {name: annotation if holds_target(item) else Any for name, item in value.items()}
        return {name: _nested(draft, f"{key}.{name}", item, inner[name], run) for name, item in value.items()}
    # The annotation says what kind of class belongs here. Where it names none, only a module does.
    plain_modules = ("builtins", "typing", "collections.abc", "pathlib")
    kinds = (
        m for m in members(annotation) if isinstance(m, type) and not m.__module__.startswith(plain_modules)
    )
    kind = next(kinds, nn.Module)
    if annotation is not Any and not any(m in (kind, Any) for m in members(annotation)):
        raise InputError(f"{key} takes a plain value, not a `_target_`.")
    return _object(draft, key, value, kind, run)


def _value(draft: Draft, key: str, value: Any, annotation: Any) -> Any:
    try:
        try:
            converted = convert(value, annotation)
        except ValueError:
            # `1.10` or `true` on the command line is text where text is due.
            if isinstance(value, int | float) and {str, Path} & set(members(annotation)) and draft.typed(key):
                converted = convert(draft.typed(key), annotation)
            else:
                raise
    except ValueError as error:
        ending = "" if str(error).endswith("?") else "."
        raise InputError(f"{key}={value!r} (in {draft.origin(key)}) {error}{ending}") from None
    if key.startswith("data.") and isinstance(converted, str) and Path(converted).suffix:
        with suppress(OSError):  # A path is a path even where the class calls it `str`.
            converted = Path(converted) if Path(converted).expanduser().is_file() else converted
    if key.startswith("data.") and (not draft.stored or draft.origin(key) == COMMAND_LINE):
        converted = _without_pipes(converted)
    try:
        return plain(converted)
    except TypeError:  # an enum, say: it is stored as it was written
        return value


def _without_pipes(value: Any) -> Any:
    """A run names a copy of what came through a pipe, since resuming reads it again."""
    if isinstance(value, list):
        return [_without_pipes(item) for item in value]
    if isinstance(value, dict):
        return {name: _without_pipes(item) for name, item in value.items()}
    return as_file(value) if isinstance(value, Path) else value


def _unknown(draft: Draft, key: str, advice: str) -> InputError:
    return InputError(f"Unknown key {key} (in {draft.origin(key)}). {advice}")
