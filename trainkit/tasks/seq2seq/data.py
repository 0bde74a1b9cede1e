"""Paired text with vocabularies learned from its training split."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Annotated, Any, override

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from trainkit.data.cache import cached
from trainkit.data.pairs import LEARN_FROM, SIDES, Pair, PairData, Side
from trainkit.data.ragged import Ragged
from trainkit.data.vocabulary import (
    END,
    UNKNOWN,
    Kind,
    Vocabulary,
    are_single_words,
    learn,
    missing_characters,
)
from trainkit.errors import InputError, plural
from trainkit.files import write_json
from trainkit.nn.loss import IGNORE
from trainkit.nn.packing import Packing

log = logging.getLogger(__name__)


@dataclass
class Tokens:
    ids: Tensor  # (rows,)
    packing: Packing


@dataclass
class Batch:
    texts: list[str]
    references: list[list[str]]
    source: Tokens
    previous: Tokens | None
    """The decoder's input: the target, one place late."""
    target: Tensor | None


class TextPairs(PairData):
    """Sides of the same kind share one vocabulary. Otherwise the source's ids follow the target's."""

    fixed = ("tokenizer", "vocab_size", "keep_space")

    def __init__(
        self,
        tokenizer: Kind | dict[Side, Kind] = "subword",
        vocab_size: Annotated[int, Field(ge=4)] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.kinds = {
            side: tokenizer.get(side, "subword") if isinstance(tokenizer, dict) else tokenizer
            for side in SIDES
        }
        self.vocab_size = vocab_size

    @override
    def fit(self) -> None:
        chosen = self.training_rows
        sample = hashlib.sha256(np.packbits(chosen.kept)).hexdigest()
        key = chosen.corpus.folder.name, sample, self.kinds, self.vocab_size
        self.load(cached("vocabularies-2", key, self._learn))
        self.note_space()

    @override
    def inherit(self, assets: Path) -> None:
        log.info("The vocabulary comes from init_from, whatever data.tokenizer says.")
        self.load(assets)
        kinds, before, size = self.learned["kinds"], self.target_size, self.size
        texts = {side: self._texts(side) for side in SIDES}
        extended = {}
        for side, old in self.vocabularies.items():
            cap = self.vocab_size if kinds[side] == "words" else None
            extended[side] = old.extended(self._vocabulary(texts, kinds, side, cap))
        self._use(extended)
        self.learned = {"kinds": kinds, **_measure(texts["target"], self.pieces["target"])}
        self.note_space()
        if self.size > size:
            log.info(f"It gains {plural(self.size - size, 'piece')} for text that it could not write.")
            self.learned["inherited"] = {"target": before, "source": size - before}

    def inherited_ids(self) -> list[int] | None:
        """Where the ids of `init_from` are now, if its vocabulary was extended."""
        if not (sizes := self.learned.get("inherited")):
            return None
        return [*range(sizes["target"]), *range(self.source_offset, self.source_offset + sizes["source"])]

    def _column(self, side: Side) -> Ragged:
        corpus = self.training_rows.corpus
        return corpus.sources if side == "source" else corpus.targets

    def _texts(self, side: Side) -> list[str]:
        rows = self.training_rows.spaced(LEARN_FROM).tolist()
        texts = [text for text in map(self._column(side).text, rows) if text]
        if not texts:
            raise InputError(f"Every training {side} is empty. Is data.{side} the right column?")
        return texts

    def _learn(self, folder: Path) -> None:
        texts = {side: self._texts(side) for side in SIDES}
        kinds = dict(self.kinds)
        for side in SIDES:
            if kinds[side] == "subword" and self.vocab_size is None and are_single_words(texts[side]):
                kinds[side] = "chars"
        target = self._vocabulary(texts, kinds, "target", self.vocab_size)
        (folder / "target.model").write_bytes(target.model)
        if kinds["source"] != kinds["target"]:
            source = self._vocabulary(texts, kinds, "source", self.vocab_size)
            (folder / "source.model").write_bytes(source.model)
        write_json(folder / "data.json", {"kinds": kinds, **_measure(texts["target"], target)})

    def _vocabulary(
        self, texts: dict[Side, list[str]], kinds: dict[Side, Kind], side: Side, size: int | None
    ) -> Vocabulary:
        """Learned from this side, and from the other if that is of the same kind."""
        sides = [each for each in SIDES if kinds[each] == kinds[side]]
        sample = [text for each in sides for text in texts[each]]
        if kinds[side] != "words":
            rows = (compress(self._column(each).texts(), self.training_rows.kept) for each in sides)
            sample += missing_characters(sample, chain(*rows))
        return Vocabulary(learn(sample, kinds[side], size))

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        for side, vocabulary in self.vocabularies.items():
            (assets / f"{side}.model").write_bytes(vocabulary.model)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        paths = {side: assets / f"{side}.model" for side in SIDES}
        self._use({side: Vocabulary(path.read_bytes()) for side, path in paths.items() if path.exists()})

    def _use(self, vocabularies: dict[Side, Vocabulary]) -> None:
        self.vocabularies = vocabularies
        self.pieces = {side: vocabularies.get(side, vocabularies["target"]) for side in SIDES}
        self.target_size = len(self.pieces["target"])
        self.source_offset = self.target_size if "source" in vocabularies else 0
        self.size = self.source_offset + len(self.pieces["source"])

    @override
    def tokenize(self, texts: list[str], side: Side) -> list[list[int]]:
        return self.pieces[side].encode(texts, torch.get_num_threads())

    @override
    def tokenizer_key(self) -> list[str]:
        return [hashlib.sha256(each.model).hexdigest() for each in self.vocabularies.values()]

    @override
    def unwritable(self, texts: list[str], ids: Sequence[Sequence[int]]) -> Counter[str]:
        lost: Counter[str] = Counter()
        for text, row in zip(texts, ids, strict=True):
            if UNKNOWN in row:
                lost.update(self.pieces["target"].unknown_parts(text))
        return lost

    @override
    def suitable_steps(self, epoch: int) -> int:
        # Thousands of subwords take longer to learn than an alphabet.
        return super().suitable_steps(epoch) * (2 if self.target_size > 1000 else 1)

    @override
    def report(self) -> dict[str, str]:
        sides = ", ".join(
            f"{side} {len(self.pieces[side]):,} ({self.learned['kinds'][side]})" for side in SIDES
        )
        return {"vocabulary": sides if self.source_offset else f"{sides}, shared", **super().report()}

    @override
    def collate(self, examples: list[Pair]) -> Batch:
        texts, references = [pair.text for pair in examples], [pair.references for pair in examples]
        packing = Packing.of([len(pair.source) for pair in examples])
        source = Tokens(packing.join([pair.source for pair in examples]) + self.source_offset, packing)
        if not (targets := [pair.target for pair in examples if pair.target is not None]):
            return Batch(texts, references, source, None, None)
        packing = Packing.of([len(target) for target in targets])
        # Each target ends with the token that starts the next, so one shift serves them all.
        previous = packing.join(targets, END).roll(1)
        return Batch(texts, references, source, Tokens(previous, packing), packing.join(targets, IGNORE))


def _measure(targets: list[str], vocabulary: Vocabulary) -> dict[str, int]:
    """What the model's defaults for dropout and output length go by."""
    ids = vocabulary.encode(targets, torch.get_num_threads())
    return {"pairs": len(targets), "longest_target": max(map(len, ids))}
