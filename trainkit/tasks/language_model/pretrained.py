"""A causal model of transformers and its tokenizer. Only a run with `model.name` imports this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

from trainkit.errors import InputError
from trainkit.nn.prefixes import Targets
from trainkit.pretrained.base import Base
from trainkit.pretrained.causal import KIND, Causal, positions_of, published_stops
from trainkit.pretrained.text import keep_literal
from trainkit.task import Loss


class PretrainedTokenizer:
    def __init__(self, name: str, assets: Path | None) -> None:
        self.base = Base(name, KIND)
        if assets:
            self.base.load(assets)
        else:
            self.base.fit()
        self.inner = self.base.tokenizer
        keep_literal(self.inner)
        stops = [id for id in (self.inner.eos_token_id, *published_stops(self.base)) if id is not None]
        if not stops:
            raise InputError(f"The tokenizer of {name} has no token to end a document with.")
        self.stops, self.end, self.size = list(dict.fromkeys(stops)), stops[0], len(self.inner)
        self.lead = [id for id in self.inner("a").input_ids[:1] if id == self.inner.bos_token_id]
        self.positions = positions_of(self.base)

    def encode(self, texts: list[str], continued: bool = False) -> list[list[int]]:
        rows: list[list[int]] = self._plain([f"\n{texts[0]}", *texts[1:]] if continued else texts)
        if continued:  # Some tokenizers put a space before a text, which the line break takes upon itself.
            (front,) = self._plain(["\n"])
            is_apart = rows[0][: len(front)] == front
            rows[0] = rows[0][len(front) :] if is_apart else self._plain(texts[:1])[0]
        return rows

    def _plain(self, texts: list[str]) -> Any:
        return self.inner(texts, add_special_tokens=False, verbose=False).input_ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.inner.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def key(self) -> Any:
        return self.base.cache_key()

    def save(self, assets: Path) -> None:
        self.base.save(assets)


class Pretrained(Causal):
    def __init__(self, base: Base, assets: Path | None, name: str, **settings: Any) -> None:
        super().__init__(**settings)
        self.open_causal(base, assets, name)

    @override
    def forward(self, batch: Targets) -> Loss:
        return self.next_token_loss(batch)
