"""A run's `model/` folder, which is also what an export is: weights and all that `predict` needs."""

from pathlib import Path

from pydantic import BaseModel

from trainkit.errors import InputError
from trainkit.files import checksums, write_json
from trainkit.runs.directory import RunDirectory
from trainkit.runs.format import FORMAT, read_config, read_versioned, refuse_escapes
from trainkit.settings import Config


class Manifest(BaseModel):
    """model.json."""

    format: int = FORMAT
    assets: dict[str, str]
    """Each file's checksum."""
    data: dict[str, str] | None = None
    """In an export, the checksum of each data file of its run."""


class ModelFolder:
    def __init__(self, path: Path, root: Path | None = None) -> None:
        self.path = path
        self.root = root or path
        """The folder that the user named: the run around this one, if there is one."""
        self.assets = path / "assets"
        self.code = path / "code"
        # An export may have given the usual name to a file for another library.
        moved = path / "trainkit.safetensors"
        self.weights_file = moved if moved.exists() else path / "model.safetensors"

    @classmethod
    def open(cls, path: Path) -> ModelFolder:
        """The model of a run, a checkpoint or an export."""
        path = path.expanduser().absolute()
        if (path / "run.json").exists():
            folder = cls(RunDirectory.open(path).model, path)
        elif (path / "model.json").exists():
            refuse_escapes(path)
            folder = cls(path, path.parent if (path.parent / "run.json").exists() else path)
        elif (path / "state.safetensors").exists():
            run = path.resolve().parent.parent
            if not RunDirectory(run).exists():
                raise InputError(
                    f"{path} is a checkpoint, and needs its run: put it back in RUN/checkpoints."
                )
            folder = cls(RunDirectory.open(run).model, run)
            folder.weights_file = path / "model.safetensors"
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

    def data_files(self) -> dict[Path, str] | None:
        """The checksum that each data file had in training, if that is on record."""
        run = RunDirectory(self.root)
        files = run.facts().data if run.exists() else read_versioned(Manifest, self.path / "model.json").data
        if files is None:
            return None
        return {Path(name).expanduser().absolute(): content for name, content in dict(files).items()}

    def seal(self, data: dict[str, str] | None = None) -> None:
        """Record the assets as they are now."""
        manifest = Manifest(assets=checksums(self.assets), data=data)
        write_json(self.path / "model.json", manifest.model_dump(exclude_none=True))

    def sealed_assets(self) -> dict[str, str] | None:
        path = self.path / "model.json"
        return read_versioned(Manifest, path).assets if path.exists() else None

    def is_whole(self) -> bool:
        return self.sealed_assets() == checksums(self.assets)
