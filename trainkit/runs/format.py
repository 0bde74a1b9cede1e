"""The version of what is stored, and reading it without trusting it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from trainkit.errors import InputError
from trainkit.files import write_text
from trainkit.settings import Config

FORMAT = 2
"""Format 2 may refer to a pretrained model's frozen weights. Format 1 holds them, and is read as it is."""

DEEPEST = 64  # levels of nesting in a stored file


def check_format(version: object, what: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{what} has format {version}; this trainkit reads formats 1 to {FORMAT}. Upgrade trainkit."
        )


def read_json(path: Path) -> dict[str, Any]:
    return _read(path, json.loads)


def read_config(path: Path) -> Config:
    return _read(path, _parse_yaml)


def _parse_yaml(text: bytes) -> Any:
    """The C loader is ten times as fast as safe_load, but deep nesting overflows its stack."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEEPEST:
            raise RecursionError
    return yaml.load(text, yaml.CSafeLoader)


def write_config(path: Path, config: Config) -> None:
    write_text(path, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def read_versioned[Model: BaseModel](model: type[Model], path: Path) -> Model:
    """A JSON file that names the format of its folder."""
    content = read_json(path)
    check_format(content.get("format"), path.parent)
    return validated(model, content, path)


def validated[Model: BaseModel](model: type[Model], content: Any, source: object) -> Model:
    try:
        return model.model_validate(content)
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(map(str, error["loc"]))
        raise InputError(f"{source} is damaged. {key}: {error['msg']}") from None


def refuse_escapes(folder: Path) -> None:
    """A link could make trainkit read, copy or overwrite any file on this machine."""
    for parent, folders, files in folder.walk():
        for path in (parent / name for name in folders + files):
            if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{path} is a link that leads out of {folder}. Replace it with a copy.")


def _read(path: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
        _check_depth(content, DEEPEST)
    except RecursionError:
        raise InputError(f"{path} is damaged: it is nested over {DEEPEST} deep.") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no keys.")
    return content


def _check_depth(value: Any, room: int) -> None:
    """All that reads a stored value may then recurse into it."""
    if isinstance(value, dict | list):
        if not room:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, room - 1)
