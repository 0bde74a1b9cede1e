"""Which images there are and their labels: from class folders, a glob or a table."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from trainkit.data.cache import cached
from trainkit.data.cells import as_cell
from trainkit.data.corpus import content_key
from trainkit.data.paths import Files, find_files, listed
from trainkit.data.tables import as_text
from trainkit.tasks.classify import folders
from trainkit.tasks.classify.corpus import Columns, Row


@dataclass(frozen=True)
class Listing:
    """Its rows have an image's path as their one input."""

    columns: Columns
    folder: str = "."
    """Where a table's paths start, seen from the table."""

    def rows(self, source: Path) -> Iterator[Row]:
        if source.is_dir():
            return self._classes(folders.unwrapped(source))
        if folders.is_image(source):  # as a glob gives them
            return iter([([str(source)], source.parent.name)])
        find = self._finder(source)
        return (([find(cell)], label) for (cell,), label in self.columns.rows(source, raw=True))

    def paths(self, table: Path) -> Iterator[str]:
        """One for every row of a table that needs no labels."""
        find = self._finder(table)
        return (find(cell) for (cell,) in self.columns.unlabelled(table, raw=True))

    def _finder(self, table: Path) -> Callable[[Any], str]:
        """From a cell to a path. Hugging Face's data sets hold whole files, which are written out once."""

        def unpack(folder: Path) -> None:
            for (cell,) in self.columns.unlabelled(table, raw=True):
                if content := _embedded(cell):
                    (folder / hashlib.sha256(content).hexdigest()).write_bytes(content)

        @cache
        def unpacked() -> Path:
            return cached("embedded-images-1", [content_key([table]), self.columns.inputs], unpack)

        def find(cell: Any) -> str:
            if content := _embedded(cell):
                return str(unpacked() / hashlib.sha256(content).hexdigest())
            name = cell.get("path") if isinstance(cell, dict) else cell
            return self.locate(as_text(as_cell(name, verbatim=False)), table)

        return find

    def _classes(self, root: Path) -> Iterator[Row]:
        yield from (([str(path)], "") for path in folders.images_in(root))
        for child in folders.subfolders(root):
            paths = folders.images_below(child, frozenset([root.resolve()]))
            yield from (([str(path)], child.name) for path in paths)

    def locate(self, name: str, table: Path) -> str:
        """Beside the table or else the working directory. It may be an id, or have Windows' separators."""
        if not name.strip():
            return ""
        beside = table.parent / self.folder / name.replace("\\", "/")
        places = str(beside), name, *(f"{beside}{suffix}" for suffix in (".jpg", ".jpeg", ".png", ".JPG"))
        return str(next((place for place in map(Path, places) if place.is_file()), beside))


def _embedded(cell: Any) -> bytes | None:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def sources(files: Files) -> list[Path]:
    """Folders as they are, and globs as the files that they match: their images, if they have any."""
    found = []
    for name in listed(files):
        paths = [name] if name.is_dir() else find_files(name)
        found += list(filter(folders.is_image, paths)) or paths
    return found
