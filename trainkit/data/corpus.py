"""Paired text, read once from tables or parallel files into the memory-mapped cache."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from trainkit.data.cache import cached, tracked
from trainkit.data.paths import Files, find_files, matches
from trainkit.data.ragged import Ragged, RaggedWriter, append, mapped
from trainkit.data.tables import Cell, Column, read_table
from trainkit.data.text import read_parallel
from trainkit.errors import InputError
from trainkit.files import digest

type Shard = tuple[Path, ...]
"""One table, or two parallel files."""


@dataclass(frozen=True)
class Layout:
    """Where a pair's sides are: columns of a table, or suffixes of parallel files."""

    source: Column = "source"
    target: Column = "target"
    references: Column | None = None
    encoding: str = "utf-8"

    def shards(self, files: Files) -> list[Shard]:
        shards: list[Shard] = []
        suffixes = f".{self.source}", f".{self.target}"
        for name in files if isinstance(files, list) else [files]:
            if name.is_file() or not any(matches(name, suffix) for suffix in suffixes):
                shards += [(path,) for path in find_files(name)]
                continue
            for path in find_files(name, suffixes[0]):
                stem = Path(str(path).removesuffix(".gz").removesuffix(suffixes[0]))
                shards.append((path, find_files(stem, suffixes[1])[0]))
        return shards

    def read(self, shard: Shard) -> Iterator[tuple[str, list[str]]]:
        """Each source with its references, the first of which is the target to train on."""
        if len(shard) == 2:
            for first, second in read_parallel(*shard, encoding=self.encoding):
                if first.strip() or second.strip():
                    yield first.strip(), [second.strip()]
            return
        columns = {"data.source": self.source, "data.target": self.target}
        columns["data.references"] = "references" if self.references is None else self.references
        optional = ["data.references"] * (self.references is None)
        for _, (source, target, more) in read_table(
            shard[0], columns, optional=optional, encoding=self.encoding
        ):
            # A column that merely happens to be called `references` holds no list.
            extra = _listed(more) if isinstance(more, list) or self.references is not None else []
            yield as_text(source), list(dict.fromkeys([*_listed(target), *extra])) or [""]


def as_text(cell: Cell) -> str:
    """A list, such as the turns of a dialogue, is read as one text."""
    return cell if isinstance(cell, str) else " ".join(cell)


def _listed(cell: Cell) -> list[str]:
    return [text for text in (cell if isinstance(cell, list) else [cell]) if text]


class Corpus:
    def __init__(self, files: Files, layout: Layout) -> None:
        shards = layout.shards(files)
        key = asdict(layout), [[(path.suffixes[-2:], digest(path)) for path in shard] for shard in shards]
        self.folder = cached("pairs-1", key, lambda folder: _store(shards, layout, folder))
        self.name = shards[0][-1].name + (f" and {len(shards) - 1} more" if shards[1:] else "")
        self.sources, self.targets, self._others = (Ragged(self.folder / part) for part in PARTS)
        self.hashes = mapped(self.folder / "hashes", np.uint64)
        """Of each source: the same on any machine, and whatever the order of the rows."""

    def __len__(self) -> int:
        return len(self.hashes)

    def references(self, row: int) -> list[str]:
        return [self.targets.text(row), *json.loads(self._others.text(row) or "[]")]


PARTS = ("sources", "targets", "others")


def _store(shards: list[Shard], layout: Layout, folder: Path) -> None:
    sources, targets, others = (RaggedWriter(folder / part) for part in PARTS)
    for pairs in tracked((pair for shard in shards for pair in layout.read(shard)), "Reading"):
        sources.add_texts([source for source, _ in pairs])
        targets.add_texts([references[0] for _, references in pairs])
        others.add_texts([json.dumps(references[1:]) if references[1:] else "" for _, references in pairs])
        hashes = (hashlib.blake2b(source.encode(errors="replace"), digest_size=8) for source, _ in pairs)
        append(folder / "hashes", np.frombuffer(b"".join(h.digest() for h in hashes), np.uint64))
    if not (folder / "hashes").exists():
        raise InputError(f"{shards[0][0]} is empty: it has no rows of data.")
