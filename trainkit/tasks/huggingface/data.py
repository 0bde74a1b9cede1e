"""Paired text under a pretrained model's tokenizer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, override

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainkit.data.pairs import Ids, Limit, Pair, PairData, Side
from trainkit.errors import InputError
from trainkit.nn.loss import IGNORE
from trainkit.pretrained.base import Base, Kind, WithBase
from trainkit.pretrained.text import keep_literal

KIND = Kind("a text encoder-decoder such as T5 or BART", ("AutoModelForSeq2SeqLM",))


@dataclass
class Batch:
    texts: list[str]
    references: list[list[str]]
    source: Tensor  # (batch, time)
    mask: Tensor  # true where the source is real
    target: Tensor | None  # (batch, time), padded with IGNORE
    encoded: Any = None
    """The encoder's output, which a validation's loss leaves for its decoding."""


@dataclass
class Frame:
    """The special tokens around a target."""

    start: int
    """The decoder's first input."""
    lead: list[int]
    """What every target begins with, such as BART's <s> or a language code."""
    end: int
    pad: int


class PretrainedPairs(WithBase, PairData):
    fixed = ("model", "source_language", "target_language", "keep_space")
    drops_long_pairs = False  # The start of a long document is still worth learning from.

    def __init__(
        self,
        model: str,
        prefix: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
        max_source_length: Limit = 512,
        max_target_length: Limit = 128,
        **settings: Any,
    ) -> None:
        super().__init__(max_source_length=max_source_length, max_target_length=max_target_length, **settings)
        self.name = model
        self.prefix = f"{prefix} " if prefix and not prefix[-1].isspace() else prefix or ""
        languages = {"src_lang": source_language, "tgt_lang": target_language}
        self.languages = {key: code for key, code in languages.items() if code}
        self.base = Base(model, KIND, **self.languages)

    @override
    def fit(self) -> None:
        self.learned["literal"] = True  # Runs of format 1 learned `</s>` in a text as the end token.
        super().fit()
        self.note_space()

    @override
    def inherit(self, assets: Path) -> None:
        super().inherit(assets)
        if not self.learned.get("literal"):
            self.learned["literal"] = True
            self.opened()
        self.note_space()

    @override
    def opened(self) -> None:
        self.config, self.tokenizer = self.base.config, self.base.tokenizer
        if self.learned.get("literal"):
            keep_literal(self.tokenizer)
        self.base.check_length("data.max_source_length", self.limits[0], "encoder")
        self.base.check_length("data.max_target_length", self.limits[1], "decoder")
        self._check_languages()
        unknown = self.tokenizer.unk_token_id
        self.unknown: int | None = None if unknown == self.frame.end else unknown

    def _check_languages(self) -> None:
        for side, key in (("source", "src_lang"), ("target", "tgt_lang")):
            multilingual = hasattr(self.tokenizer, key)
            if multilingual != (key in self.languages):
                need = "needs" if multilingual else "has no language codes, so it takes no"
                raise InputError(f"The tokenizer of {self.name} {need} data.{side}_language.")
        try:
            empty = self.tokenizer("", text_target="")
            known = self.tokenizer.unk_token_id not in (*empty["input_ids"], *empty["labels"])
        except KeyError:
            known = False
        if self.languages and not known:
            raise InputError(f"{self.name} lacks the language code {' or '.join(self.languages.values())}.")

    @cached_property
    def frame(self) -> Frame:
        tokenizer, generation = self.tokenizer, transformers.GenerationConfig.from_model_config(self.config)
        end = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        empty = [*tokenizer(text_target="")["input_ids"], end]
        lead, trail = empty[: empty.index(end)], empty[empty.index(end) + 1 : -1]
        # mBART puts the language code after the end token, and starts its decoder with it.
        starts = *trail, generation.decoder_start_token_id, generation.bos_token_id
        start = next((token for token in starts if token is not None), None)
        if start is None or end is None:
            raise InputError(f"{self.name} does not say which tokens start and end its outputs.")
        return Frame(start, lead, end, tokenizer.pad_token_id or 0)

    @override
    def tokenize(self, texts: list[str], side: Side) -> list[list[int]]:
        end = self.frame.end
        if side == "source":
            rows = self.tokenizer([self.prefix + text for text in texts], verbose=False)["input_ids"]
            return [row or [end] for row in rows]
        rows = self.tokenizer(text_target=texts, add_special_tokens=False, verbose=False)["input_ids"]
        return [[*self.frame.lead, *row, end] for row in rows]

    def detokenize(self, tokens: Sequence[int]) -> str:
        text = self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return self.trim(text, "target")

    @override
    def tokenizer_key(self) -> Any:
        return self.base.cache_key(), self.prefix, self.learned.get("literal")

    @override
    def unwritable(self, texts: list[str], ids: Sequence[Sequence[int]]) -> Counter[str]:
        lost: Counter[str] = Counter()
        for text, row in zip(texts, ids, strict=True):
            if (written := self.detokenize(row)) != text:
                lost.update(Counter(text.strip().replace(" ", "")) - Counter(written))
        return lost

    @override
    def report(self) -> dict[str, str]:
        return {"tokenizer": f"{self.name}, {len(self.tokenizer):,} pieces", **super().report()}

    @override
    def collate(self, examples: list[Pair]) -> Batch:
        source = _padded([pair.source for pair in examples])
        mask, targets = source != IGNORE, [pair.target for pair in examples if pair.target is not None]
        texts, references = [pair.text for pair in examples], [pair.references for pair in examples]
        target = _padded(targets) if targets else None
        return Batch(texts, references, source.where(mask, self.frame.pad), mask, target)


def _padded(rows: list[Ids]) -> Tensor:
    return pad_sequence([torch.tensor(row).long() for row in rows], batch_first=True, padding_value=IGNORE)
