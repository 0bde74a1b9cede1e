"""Events whose items are known by their text: in one catalogue, or in several for pre-training."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np

from trainkit.data.base import Examples, SplitName
from trainkit.data.paths import Files, find_files
from trainkit.data.tables import Column
from trainkit.errors import InputError
from trainkit.tasks.recommend.batches import Batch, Example, with_distinct_items
from trainkit.tasks.recommend.catalogue import read_catalogue
from trainkit.tasks.recommend.data import Events
from trainkit.tasks.recommend.reading import Source
from trainkit.tasks.recommend.sample import sample
from trainkit.tasks.recommend.text import HASHED, MINILM, Vectors, text_vectors

log = logging.getLogger(__name__)


class TextEvents(Events):
    """A training example is one history with its next item, since the model reads in both directions."""

    fixed = (*Events.fixed, "encoder")

    def __init__(self, encoder: str | None = None, new_items: Files | None = None, **events: Any) -> None:
        super().__init__(**events)
        self.encoder, self.new_items, self.span = encoder, new_items, 1
        if encoder and encoder != HASHED and Path(encoder).expanduser().is_dir():
            self.encoder = str(Path(encoder).expanduser().absolute())
        self.source: Path | None = None  # the assets of `init_from`, while a run is being set up
        self.vectors: Vectors

    @override
    def fit(self) -> None:
        if self.train and not self.items:
            raise InputError(
                "This model knows items by their text. Set data.items to a table of ids and text."
            )
        if self.new_items:
            raise InputError(
                "data.new_items is for predict and evaluate. In training, add them to data.items."
            )
        self.learned["encoder"] = self.encoder or (MINILM if self.train else HASHED)
        self.learned["pretrained"] = self.source is not None
        super().fit()

    @override
    def inherit(self, assets: Path) -> None:
        encoder = json.loads((assets / "data.json").read_bytes()).get("encoder")
        if encoder is None:
            raise InputError(
                "init_from: nothing fits. That model knows items by id, and this one by their text."
            )
        if self.encoder not in (None, encoder):
            raise InputError(
                f"init_from was trained on vectors from {encoder}, not from data.encoder={self.encoder}."
            )
        self.encoder, self.source = encoder, assets
        self.fit()

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        np.save(assets / "vectors.npy", self.vectors)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.vectors = np.load(assets / "vectors.npy")
        if self.new_items:
            known = set(self.ids)
            rows = read_catalogue(find_files(self.new_items), self.layout, self.ids)
            rows = {item: row for item, row in rows.items() if item not in known}
            log.info(f"data.new_items adds {len(rows):,} items.")
            if rows:
                titles, texts = map(list, zip(*rows.values(), strict=True))
                self.log.items += rows
                self.titles += titles
                self.vectors = np.concatenate([self.vectors, text_vectors(texts, self.learned["encoder"])])

    @override
    def collate(self, examples: list[Example]) -> Batch:
        batch = super().collate(examples)
        return with_distinct_items(batch) if batch.purpose == "train" else batch

    @override
    def _recommendable(self, logged: set[str], unseen: set[str]) -> set[str]:
        return logged | unseen

    @override
    def _describe(self, titles: list[str], texts: list[str]) -> None:
        if not any(texts):
            raise InputError("data.items holds no text. Set data.text to the columns that describe an item.")
        log.info(f"Text encoder: {self.learned['encoder']}.")
        self.titles, self.vectors = titles, text_vectors(texts, self.learned["encoder"])


class Domains(TextEvents):
    """Each file of `train` goes with the file of `items` in the same place. There is no test split."""

    def __init__(
        self,
        user: list[Column] | Column = "user_id",
        item: list[Column] | Column = "item_id",
        time: list[Column] | Column = "timestamp",
        time_format: list[str | None] | str | None = None,
        encoding: list[str] | str = "utf-8",
        items_key: list[Column] | Column | None = None,
        text: list[list[Column]] | list[Column] | Column | None = None,
        **events: Any,
    ) -> None:
        super().__init__(**events)
        self.each: dict[str, Any] = {"user": user, "item": item, "time": time, "time_format": time_format}
        self.each |= {"encoding": encoding, "items_key": items_key}
        if isinstance(text, list) and text and isinstance(text[0], list):
            self.each["text"] = text
        else:
            self.layout = replace(self.layout, text=text)  # type: ignore[arg-type]
        shared = {key: value for key, value in self.each.items() if not isinstance(value, list)}
        self.layout = replace(self.layout, **shared)

    @override
    def split(self, name: SplitName) -> Examples | None:
        return None if name == "test" and not self.later["test"] else super().split(name)

    @override
    def _keys_for_own_files(self) -> list[str]:
        listed = [key for key, value in self.each.items() if isinstance(value, list)]
        return super()._keys_for_own_files() + listed

    @override
    def _sources(self) -> Sequence[Source]:
        if not self.train or not self.items:
            return [sample("books"), sample("games")]
        logs, catalogues = find_files(self.train), find_files(self.items)
        if len(catalogues) == 1 and not any(isinstance(value, list) for value in self.each.values()):
            return super()._sources()
        if any(self.later.values()):
            raise InputError(
                "With several domains, validation is held out of each. Unset data.valid and data.test."
            )
        lists = {key: value for key, value in self.each.items() if isinstance(value, list)}
        for key, values in (("items", catalogues), *lists.items()):
            if len(values) != len(logs):
                raise InputError(
                    f"data.train names {len(logs)} domains, but data.{key} has {len(values)} entries."
                )
        layouts = (replace(self.layout, **{key: lists[key][n] for key in lists}) for n in range(len(logs)))
        rows = zip(_names(logs), logs, catalogues, layouts, strict=True)
        return [Source(name, [events], [items], layout) for name, events, items, layout in rows]


def _names(logs: list[Path]) -> list[str]:
    """By file, or else by folder, or else by number."""
    for names in ([path.name.split(".")[0] for path in logs], [path.parent.name for path in logs]):
        if len(set(names)) == len(logs):
            return names
    return [str(number + 1) for number in range(len(logs))]
