"""A run's `model/` folder, which is also what an export is: weights and all that `predict` needs."""

from pathlib import Path

from trainkit.engine import storage
from trainkit.engine.directory import (
    FORMAT,
    RunDirectory,
    check_format,
    read_config,
    read_json,
    refuse_escapes,
)
from trainkit.engine.storage import Damaged, Weights
from trainkit.errors import InputError
from trainkit.files import atomic, checksums, write_json
from trainkit.settings import Config


class ModelFolder:
    def __init__(self, path: Path, root: Path | None = None) -> None:
        self.path = path
        self.root = root or path
        """The folder that the user named: the run around this one, if there is one."""
        self.assets = path / "assets"
        # An export may have given the usual name to a file for another library.
        moved = path / "trainkit.safetensors"
        self.weights_file = moved if moved.exists() else path / "model.safetensors"

    @classmethod
    def open(cls, path: Path) -> ModelFolder:
        """The model of a run or an export."""
        path = path.expanduser().absolute()
        if (path / "run.json").exists():
            folder = cls(RunDirectory.open(path).model, path)
        elif (path / "model.json").exists():
            refuse_escapes(path)
            folder = cls(path, path.parent if (path.parent / "run.json").exists() else path)
        else:
            raise InputError(
                f"{path} is neither a run nor an export." if path.exists() else f"No such folder: {path}"
            )
        if not folder.weights_file.exists():
            raise InputError(f"{path} has no model yet. `trainkit resume` continues a run that was stopped.")
        if not folder.is_whole():
            raise InputError(f"{folder.assets} is damaged: its files do not match their checksums.")
        return folder

    def config(self) -> Config:
        return read_config(self.root / "config.yaml")

    def seal(self) -> None:
        """Record the assets as they are now."""
        write_json(self.path / "model.json", {"format": FORMAT, "assets": checksums(self.assets)})

    def is_whole(self) -> bool:
        manifest = read_json(self.path / "model.json")
        check_format(manifest.get("format"), self.path)
        return manifest.get("assets") == checksums(self.assets)

    def weights(self) -> Weights:
        try:
            return storage.read(self.weights_file)[0]
        except Damaged as error:
            raise InputError(f"{error}. `trainkit resume` on its run writes it again.") from None

    def publish(self, weights: Weights, step: int | None) -> None:
        with atomic(self.weights_file) as scratch:
            storage.write(scratch, weights, {"step": step})
