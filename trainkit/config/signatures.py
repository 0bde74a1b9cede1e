"""A class's constructor as a schema: its keys, and what each value may be."""

import inspect
import sys
from annotationlib import Format, ForwardRef
from collections.abc import Iterator
from inspect import Parameter
from pathlib import Path
from typing import Any, TypeAliasType, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from trainkit.errors import suggest

LENIENT = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, extra="forbid")


def parameters(cls: type) -> dict[str, Parameter]:
    """The named arguments, including those of any base class that `**kwargs` leads to."""
    found: dict[str, Parameter] = {}
    for base in cls.__mro__[:-1]:
        if (constructor := vars(base).get("__init__")) is None:
            continue
        signature = inspect.signature(constructor, annotation_format=Format.FORWARDREF)
        own = list(signature.parameters.values())[1:]
        for parameter in own:
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                found.setdefault(parameter.name, parameter.replace(annotation=_annotation(parameter, base)))
        if not any(parameter.kind == Parameter.VAR_KEYWORD for parameter in own):
            break
    return found


def _annotation(parameter: Parameter, cls: type) -> Any:
    if parameter.annotation is Parameter.empty:  # The default is the only hint.
        return {bool: bool, int: int | float, float: float}.get(type(parameter.default), Any)
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    try:
        hint = get_type_hints(holder, localns=vars(sys.modules[cls.__module__]), include_extras=True)["value"]
        return Any if any(isinstance(member, ForwardRef) for member in members(hint)) else hint
    except NameError, KeyError:  # imported for type checkers only
        return Any


def members(annotation: Any, within: tuple[Any, ...] = ()) -> Iterator[Any]:
    """An annotation and everything nested in it. `within` holds the aliases entered, as one may recur."""
    alias = get_origin(annotation) or annotation
    if not isinstance(alias, TypeAliasType):
        yield annotation
    elif alias not in within:
        yield from members(alias.__value__, (*within, alias))
    for argument in get_args(annotation):
        yield from members(argument, within)


def convert(value: Any, annotation: Any) -> Any:
    """The value as the annotated type, or a ValueError that says what it should be."""
    allowed = list(members(annotation))
    if isinstance(value, bool) and bool not in allowed and (int in allowed or float in allowed):
        raise ValueError("should be a number")
    if value == "" and Path in allowed:
        raise ValueError("should be a path")
    try:
        adapter = TypeAdapter(annotation, config=LENIENT)
    except PydanticUserError:  # A class with a configuration of its own.
        adapter = TypeAdapter(annotation)
    try:
        return adapter.validate_python(value)
    except ValidationError as failure:
        raise ValueError(_explain(failure, value, allowed)) from None


def _explain(failure: ValidationError, value: Any, allowed: list[Any]) -> str:
    errors = failure.errors()
    # Of a union's branches, the one that got past its type check has the real complaint.
    error = next((e for e in errors if not e["type"].endswith(("_type", "_parsing", "_of"))), errors[0])
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ").split(", unable to")[0]
    if error["type"] == "literal_error" and isinstance(value, str):
        message += f". {suggest(value, {m for m in allowed if isinstance(m, str)})}".split(". Choose")[0]
    if error["type"] == "dict_type" and isinstance(value, str):
        message = "should be written like {name:1,other:2}, with no quotes around the names"
    if error["type"] == "path_type":
        message = "should be a path, in quotes if it looks like a number"
    return message.rstrip(".")


def plain(value: Any) -> Any:
    """The value as YAML can store it. Paths become absolute, so that a run opens from anywhere."""
    if isinstance(value, Path):
        return str(value.expanduser().absolute())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, BaseModel):
        return plain(dict(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"{type(value).__name__} is not a plain value")
