"""Paired text with vocabularies learned from its training split."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, override

import torch
from pydantic import Field
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from trainkit.data.cache import cached
from trainkit.data.pairs import SIDES, Pair, PairData, Side
from trainkit.data.vocabulary import END, UNKNOWN, Kind, are_single_words, learn
from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.nn.loss import IGNORE
from trainkit.nn.packing import Packing

log = logging.getLogger(__name__)

LEARN_FROM = 200_000  # pairs at most, evenly spaced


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

    fixed = ("tokenizer", "vocab_size")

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
        sample = hashlib.sha256(chosen.spaced(LEARN_FROM).tobytes()).hexdigest()
        key = chosen.corpus.folder.name, sample, self.kinds, self.vocab_size
        self.load(cached("vocabularies-1", key, self._learn))

    @override
    def inherit(self, assets: Path) -> None:
        log.info("The vocabulary comes from init_from, whatever data.tokenizer and data.vocab_size say.")
        self.load(assets)
        self.learned |= _measure(self._texts("target"), self.pieces["target"])

    def _texts(self, side: Side) -> list[str]:
        chosen = self.training_rows
        column = chosen.corpus.sources if side == "source" else chosen.corpus.targets
        texts = [text for text in map(column.text, chosen.spaced(LEARN_FROM).tolist()) if text]
        if not texts:
            raise InputError(f"Every training {side} is empty. Is data.{side} the right column?")
        return texts

    def _learn(self, folder: Path) -> None:
        texts = {side: self._texts(side) for side in SIDES}
        kinds = dict(self.kinds)
        for side in SIDES:
            if kinds[side] == "subword" and self.vocab_size is None and are_single_words(texts[side]):
                kinds[side] = "chars"
        if kinds["source"] == kinds["target"]:
            target = learn(texts["source"] + texts["target"], kinds["target"], self.vocab_size)
        else:
            target = learn(texts["target"], kinds["target"], self.vocab_size)
            (folder / "source.model").write_bytes(learn(texts["source"], kinds["source"], self.vocab_size))
        (folder / "target.model").write_bytes(target)
        measures = _measure(texts["target"], SentencePieceProcessor(model_proto=target))
        write_json(folder / "data.json", {"kinds": kinds, **measures})

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        for side, model in self.models.items():
            (assets / f"{side}.model").write_bytes(model)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.models = {
            side: path.read_bytes() for side in SIDES if (path := assets / f"{side}.model").exists()
        }
        protos = {side: self.models.get(side, self.models["target"]) for side in SIDES}
        self.pieces = {side: SentencePieceProcessor(model_proto=proto) for side, proto in protos.items()}
        self.target_size = len(self.pieces["target"])
        self.source_offset = self.target_size if "source" in self.models else 0
        self.size = self.source_offset + len(self.pieces["source"])

    @override
    def tokenize(self, texts: list[str], side: Side) -> list[list[int]]:
        return self.pieces[side].encode(texts, add_eos=True, num_threads=torch.get_num_threads())

    @override
    def tokenizer_key(self) -> list[str]:
        return [hashlib.sha256(model).hexdigest() for model in self.models.values()]

    @override
    def unwritable(self, texts: list[str], ids: Sequence[Sequence[int]]) -> Counter[str]:
        lost: Counter[str] = Counter()
        for text, row in zip(texts, ids, strict=True):
            if UNKNOWN in row:
                pieces = zip(self.pieces["target"].encode(text, out_type=str), row, strict=False)
                lost.update(piece.lstrip("▁") for piece, token in pieces if token == UNKNOWN)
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


def _measure(targets: list[str], pieces: SentencePieceProcessor) -> dict[str, int]:
    """What the model's defaults for dropout and output length go by."""
    return {"pairs": len(targets), "longest_target": 1 + max(map(len, pieces.encode(targets)))}
