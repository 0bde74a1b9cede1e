"""Which weights a run began from. It stores where they are and their checksums, and accepts no others."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from trainkit.errors import InputError
from trainkit.files import digest
from trainkit.pretrained.weights import weight_files

EXPORTED = "base"  # the folder in which an export of adapters holds the weights beneath them
FORMAT_1 = "base.safetensors"  # the file in which the assets of format 1 hold them


@dataclass
class Origin:
    name: str
    """A hub id with its commit, or an absolute path."""
    checksums: list[str]
    borrowed: dict[str, str] = field(default_factory=dict)
    """The paths and checksums of the copy that `init_from` held, if it held one."""

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(name, _digests(weight_files(name)))

    def files(self, assets: Path | None = None) -> list[Path]:
        """A copy that came with the run or export of these assets, or else the original."""
        if assets and (held := self.held(assets)):
            return held
        borrowed = list(map(Path, self.borrowed))
        if borrowed and all(path.is_file() for path in borrowed) and self._accepts(borrowed):
            return borrowed
        try:
            return self.at(self.name)
        except InputError as error:
            raise InputError(
                f"{error} If the weights that it began from are elsewhere, give model.name."
            ) from None

    def at(self, name: str) -> list[Path]:
        files = weight_files(name)
        if not self._accepts(files):
            raise InputError(f"The weights of {name} have changed since this run began.")
        return files

    def held(self, assets: Path) -> list[Path]:
        if (assets / FORMAT_1).is_file():
            return [assets / FORMAT_1]
        files = sorted((assets.parent / EXPORTED).glob("[!.]*"))
        return files if files and self._accepts(files) else []

    def borrow(self, assets: Path) -> None:
        if held := self.held(assets):
            self.borrowed = {str(path): digest(path) for path in held}

    def _accepts(self, files: list[Path]) -> bool:
        return _digests(files) in (self.checksums, list(self.borrowed.values()))


def _digests(files: list[Path]) -> list[str]:
    return [digest(path) for path in files]
