"""Paired text, read once from tables or parallel files into the memory-mapped cache."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import override

from trainkit.data.cells import as_meant
from trainkit.data.corpus import Corpus, content_key, text_hash
from trainkit.data.paths import Files, find_files, listed, matches
from trainkit.data.ragged import Ragged, append_texts
from trainkit.data.tables import Cell, Column, as_text, read_table
from trainkit.data.text import read_parallel
from trainkit.errors import InputError

type Shard = tuple[Path, ...]
"""One table, or two parallel files."""


@dataclass(frozen=True)
class Layout:
    """Where a pair's sides are: columns of a table, or suffixes of parallel files."""

    source: Column = "source"
    target: Column = "target"
    references: Column | None = None
    encoding: str = "utf-8"
    verbatim: bool = False

    def shards(self, files: Files) -> list[Shard]:
        shards: list[Shard] = []
        suffixes = f".{self.source}", f".{self.target}"
        for name in listed(files):
            if name.is_file() or not any(matches(name, suffix) for suffix in suffixes):
                shards += [(path,) for path in find_files(name)]
                continue
            for path in find_files(name, suffixes[0]):
                stem = Path(str(path).rpartition(suffixes[0])[0])
                shards.append((path, find_files(stem, suffixes[1])[0]))
        return shards

    def read(self, shard: Shard) -> Iterator[tuple[str, list[str]]]:
        """Each source with its references, the first of which is the target to train on."""
        if len(shard) == 2:
            for first, second in read_parallel(*shard, encoding=self.encoding):
                if first.strip() or second.strip():
                    yield as_meant(first, self.verbatim), [as_meant(second, self.verbatim)]
            return
        columns = {"data.source": self.source, "data.target": self.target}
        columns["data.references"] = "references" if self.references is None else self.references
        optional = ["data.references"] if self.references is None else []
        rows = read_table(
            shard[0], columns, optional=optional, encoding=self.encoding, verbatim=self.verbatim
        )
        for number, (source, target, more) in rows:
            if _is_split_into_words(source) and _is_split_into_words(target):
                raise InputError(
                    f"{shard[0]}, row {number}: both sides are lists of words, but a list of targets "
                    "means several right answers. Join each side's words into one text."
                )
            # A column that merely happens to be called `references` holds no list.
            extra = _listed(more) if isinstance(more, list) or self.references is not None else []
            yield as_text(source), list(dict.fromkeys([*_listed(target), *extra])) or [""]


def _is_split_into_words(cell: Cell) -> bool:
    return isinstance(cell, list) and len(cell) > 2 and not any(" " in item for item in cell)


def _listed(cell: Cell) -> list[str]:
    return [text for text in (cell if isinstance(cell, list) else [cell]) if text]


class PairCorpus(Corpus[tuple[str, list[str]]]):
    kind = "pairs-1"

    def __init__(self, files: Files, layout: Layout) -> None:
        shards = layout.shards(files)
        key = asdict(layout), [content_key(shard) for shard in shards]
        pairs = (pair for shard in shards for pair in layout.read(shard))
        super().__init__([shard[-1] for shard in shards], key, pairs)
        self.sources, self.targets = Ragged(self.folder / "sources"), Ragged(self.folder / "targets")
        self._others = Ragged(self.folder / "others")

    @override
    def store(self, folder: Path, rows: list[tuple[str, list[str]]]) -> list[int]:
        append_texts(folder / "sources", (source for source, _ in rows))
        append_texts(folder / "targets", (texts[0] for _, texts in rows))
        append_texts(folder / "others", (json.dumps(texts[1:]) if texts[1:] else "" for _, texts in rows))
        return [text_hash(source.strip()) for source, _ in rows]

    def references(self, row: int) -> list[str]:
        return [self.targets.text(row), *json.loads(self._others.text(row) or "[]")]
