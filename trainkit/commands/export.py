"""`trainkit export`: a trained model as a folder to hand to others."""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from trainkit.commands.trained import PARTS, Trained
from trainkit.config.overrides import FILES
from trainkit.config.sources import own_sources, target_modules
from trainkit.engine import storage
from trainkit.engine.frozen import read_with_frozen
from trainkit.errors import InputError, RunError
from trainkit.files import atomic, remove, sync
from trainkit.runs.belongings import owner_of
from trainkit.runs.format import write_config
from trainkit.runs.model_folder import ModelFolder
from trainkit.settings import Config

log = logging.getLogger(__name__)


def export(
    directory: Path, out: Path, overrides: Sequence[str], with_data: bool, with_code: bool, trust_code: bool
) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} exists already. Choose a new folder.")
    if owner := owner_of(out):
        raise InputError(f"{out} would be a part of {owner}. Choose another folder.")
    model = Trained(directory, overrides, trust_code=trust_code)
    model.require_own_seed()
    sources = _sources(model, with_code)
    try:
        with _filling(out.resolve()) as scratch:
            _write(model, ModelFolder(scratch), with_data, sources)
    except (OSError, SafetensorError) as error:
        raise RunError(f"Cannot export to {out}: {getattr(error, 'strerror', None) or error}") from None


def _sources(model: Trained, with_code: bool) -> dict[str, Path]:
    """The user's source files to carry."""
    parts = {name: model.settings.plain[name] for name in PARTS}
    sources = own_sources(parts)
    if with_code and "__main__" in target_modules(parts):
        raise InputError("--with-code needs classes that are in a module, not in a script or a notebook.")
    if sources and with_code:
        log.info(f"The export carries {', '.join(sources)}. Opening it elsewhere takes --trust-code.")
    elif sources:
        log.info(f"The export opens only beside {', '.join(sources)}. --with-code puts a copy in it.")
    return sources if with_code else {}


def _write(model: Trained, folder: ModelFolder, with_data: bool, sources: dict[str, Path]) -> None:
    model.folder.assets.copy(folder.assets)
    if not with_data:
        model.task.redact(folder.assets)
    storage.write(folder.weights_file, *read_with_frozen(model.folder.weights_file))
    write_config(folder.path / "config.yaml", _discreet(model.settings.plain))
    for name, file in sources.items():
        (folder.code / name).parent.mkdir(parents=True, exist_ok=True)
        file.copy(folder.code / name)
    files = model.folder.data_files()
    folder.seal(None if files is None else {_shortened(str(path)): files[path] for path in files})
    model.task.export(folder.path)


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """A scratch folder whose content becomes that of `out` once it is whole."""
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic(out) as scratch:
            scratch.mkdir()
            yield scratch
        return
    # A folder that exists is kept, since a shell may be in it or a disk be mounted there.
    staged = out / ".export"
    try:
        with _filling(staged) as scratch:
            yield scratch
        for part in sorted(staged.iterdir(), key=lambda part: part.name == "model.json"):
            part.rename(out / part.name)  # model.json comes last, and makes the folder an export.
        sync(out)
    finally:
        remove(staged)


def _discreet(config: Config) -> Config:
    """Without the run that this one built on, and with no more of each data path than finds it here."""
    config = copy.deepcopy(config) | {"init_from": None}
    for key in config["data"]:
        if f"data.{key}" in FILES:
            config["data"][key] = _shortened(config["data"][key])
    return config


def _shortened(value: Any) -> Any:
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, str):
        for start, name in ((Path.cwd(), "."), (Path.home(), "~")):
            if Path(value).is_relative_to(start):
                return str(name / Path(value).relative_to(start))
    return value
