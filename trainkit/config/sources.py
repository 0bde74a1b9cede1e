"""A user's own source files: those that a configuration's classes come from, and those that they import."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from trainkit.errors import InputError
from trainkit.settings import Config

INSTALLED = {"site-packages", "dist-packages"}


def target_modules(value: object) -> list[str]:
    """The module of each `_target_`, at any depth."""
    if isinstance(value, list):
        return [module for item in value for module in target_modules(item)]
    if not isinstance(value, dict):
        return []
    own = [str(value["_target_"]).rpartition(".")[0]] if "_target_" in value else []
    return [*own, *target_modules(list(value.values()))]


def own_sources(config: Config) -> dict[str, Path]:
    """Each file under the name that it has in a folder to import from, such as `nets/blocks.py`."""
    found: dict[str, Path] = {}
    pending = target_modules(config)
    while pending:
        for parts, spec in _own_specs(pending.pop()):
            is_package = spec.submodule_search_locations is not None
            name = "/".join(parts) + ("/__init__.py" if is_package else ".py")
            if name not in found and spec.origin and spec.origin.endswith(".py"):
                found[name] = Path(spec.origin)
                pending += _imports(found[name], ".".join(parts if is_package else parts[:-1]))
    return dict(sorted(found.items()))


def import_carried(folder: Path, config: Config) -> None:
    """Run the source files that an export carries, so that its `_target_`s are found in them."""
    for file in folder.rglob("*.py"):
        name = ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
        other = getattr(sys.modules.get(name), "__file__", None)
        if other and Path(other).is_file() and Path(other).read_bytes() != file.read_bytes():
            raise InputError(f"{file} cannot be run, since this program has imported {other} as {name}.")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    for module in carried_modules(folder, config):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise InputError(f"The code in {folder} needs {error.name}, which is not installed.") from None


def carried_modules(folder: Path, config: Config) -> list[str]:
    """The modules of `_target_`s that have their source in this folder."""
    places = {name: folder / name.replace(".", "/") for name in target_modules(config)}
    return [name for name, place in places.items() if place.is_dir() or Path(f"{place}.py").is_file()]


def _own_specs(module: str) -> Iterator[tuple[list[str], ModuleSpec]]:
    """The packages around a module and then itself, found without running any of them."""
    parts = module.split(".")
    if parts[0] in (*sys.stdlib_module_names, "trainkit"):
        return
    places: list[str] = []
    for depth, name in enumerate(parts, 1):
        spec = _top_level(name) if depth == 1 else PathFinder.find_spec(name, places)
        if spec is None or INSTALLED & set(Path(spec.origin or "").parts):
            return
        yield parts[:depth], spec
        places = list(spec.submodule_search_locations or [])


def _top_level(name: str) -> ModuleSpec | None:
    if name == "__main__":  # a script, or a notebook, which has no file
        return ModuleSpec(name, None, origin=getattr(sys.modules[name], "__file__", None))
    with suppress(ValueError):
        return importlib.util.find_spec(name)
    return None


def _imports(file: Path, package: str) -> Iterator[str]:
    with suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{module}.{alias.name}" for alias in node.names)
