"""From a `_target_` to its class, without running code that a stored run brought along."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from trainkit.errors import InputError, suggest


def locate(target: object, kind: type, key: str, run: Path | None = None) -> type:
    """The subclass of `kind` that `target` names. Nothing inside the folder `run` is imported."""
    parts = str(target).split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise InputError(f"{key} must name a class, as module.Class, not {target!r}.")
    # Some modules act as soon as they are imported, and none of these holds a model.
    if parts[0] in sys.stdlib_module_names or "__main__" in parts[1:]:
        raise InputError(f"{key}: {target} is not a {kind.__name__}.")

    # Last on the path, and only on demand, so that a user's file can never pass for a library.
    if (
        parts[0] not in sys.modules
        and not importlib.util.find_spec(parts[0])
        and not _inside(Path.cwd(), run)
    ):
        sys.path.append(str(Path.cwd()))
    for depth in range(1, len(parts)):  # One package at a time, since finding a module imports its parent.
        module = _import(".".join(parts[:depth]), key, run)

    found = getattr(module, parts[-1], None)
    if found is None:
        names = [name for name, value in vars(module).items() if _is_kind(value, kind)]
        raise InputError(f"{key}: {module.__name__} has no {parts[-1]}. {suggest(parts[-1], names)}")
    if not _is_kind(found, kind):
        raise InputError(f"{key}: {target} is not a subclass of {kind.__module__}.{kind.__name__}.")
    return found


def _import(name: str, key: str, run: Path | None) -> Any:
    if name in sys.modules:
        return sys.modules[name]
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        spec = None
    if spec is None:
        raise InputError(f"{key}: there is no module {name}, installed or in the working directory.")
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    if any(_inside(Path(str(place)), run) for place in places):
        raise InputError(f"{key}: {name} lies inside {run}, and a run's own files are never imported.")
    return importlib.import_module(name)


def _inside(path: Path, folder: Path | None) -> bool:
    return folder is not None and path.resolve().is_relative_to(folder.resolve())


def _is_kind(value: object, kind: type) -> bool:
    return isinstance(value, type) and issubclass(value, kind)
