"""The Transformer encoder-decoder, with one embedding table for both sides and the output."""

from dataclasses import replace
from typing import Any, override

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from trainkit.data.vocabulary import END, UNKNOWN
from trainkit.nn.dropout import Dropout
from trainkit.nn.generation import TextToText
from trainkit.nn.linear import product
from trainkit.nn.loss import IGNORE, linear_cross_entropy
from trainkit.nn.search import Decoder
from trainkit.nn.transformer import Decoding, Stack, sinusoids
from trainkit.settings import Probability
from trainkit.task import Loss
from trainkit.tasks.seq2seq.data import Batch, TextPairs, Tokens


class Transformer(TextToText):
    fixed = ("heads",)
    capturable = True

    def __init__(
        self,
        data: TextPairs,
        encoder_layers: PositiveInt = 3,
        decoder_layers: PositiveInt = 3,
        width: PositiveInt = 128,
        feedforward: PositiveInt = 512,
        heads: PositiveInt = 4,
        dropout: Probability | None = 0.1,
        label_smoothing: Probability = 0.1,
        **decoding: Any,
    ) -> None:
        super().__init__(**decoding)
        self.data, self.width, self.label_smoothing = data, width, label_smoothing
        if dropout is None:  # A default run passes over much data too few times to learn it by heart.
            dropout = 0.0 if data.learned["pairs"] >= 100_000 else 0.15
        self.embedding = nn.Embedding(data.size, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.dropout = Dropout(dropout)
        self.encoder = Stack(encoder_layers, width, heads, feedforward, dropout)
        self.decoder = Stack(decoder_layers, width, heads, feedforward, dropout, causal=True, cross=True)
        # With tied embeddings, an untrained decoder would confidently repeat its input, and spend its
        # first hundred steps unlearning that. Flipping half of its outputs removes the resemblance.
        self.decoder.norm.weight.data[::2] = -1

    def embed(self, ids: Tensor, positions: Tensor, length: int) -> Tensor:
        places = sinusoids(torch.arange(length, device=ids.device), self.width).index_select(0, positions)
        return self.dropout(torch.add(places, self.embedding(ids), alpha=self.width**0.5))

    def run(self, stack: Stack, tokens: Tokens, *source: Any) -> Tensor:
        packing = tokens.packing
        return stack(self.embed(tokens.ids, packing.positions, packing.mask.shape[1]), packing, *source)

    @property
    def output_weight(self) -> Tensor:
        return self.embedding.weight[: self.data.target_size]

    @override
    def forward(self, batch: Batch) -> Loss:
        assert batch.previous is not None and batch.target is not None
        source = self.run(self.encoder, batch.source), batch.source.packing
        states = self.run(self.decoder, batch.previous, source)
        return linear_cross_entropy(
            states, self.output_weight, batch.target, self.label_smoothing, unknown=UNKNOWN
        )

    @override
    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Pieces that the vocabulary has gained keep their fresh embeddings."""
        ids, old = self.data.inherited_ids(), weights.get("embedding.weight")
        if ids is None or old is None or old.shape != (len(ids), self.width):
            return weights
        table = self.embedding.weight.detach().to(old, copy=True)
        table[ids] = old
        return weights | {"embedding.weight": table}

    @override
    def round_up(self, batch: Batch) -> Batch:
        assert batch.previous is not None and batch.target is not None
        time = max(tokens.packing.mask.shape[1] for tokens in (batch.source, batch.previous))
        source, previous = (tokens.packing.rounded(time) for tokens in (batch.source, batch.previous))
        return replace(
            batch,
            source=Tokens(source.filled(batch.source.ids), source),
            previous=Tokens(previous.filled(batch.previous.ids), previous),
            target=previous.filled(batch.target, IGNORE),
        )

    @override
    def begin(self, batch: Batch) -> tuple[Decoder, Tensor, int, int]:
        decoding = Decoding(self.decoder, (self.run(self.encoder, batch.source), batch.source.packing))
        start = batch.source.ids.new_full((len(batch.texts),), END)
        limit = min(self.data.limits[1], 2 * self.data.learned["longest_target"])
        return _Decoder(self, decoding), start, END, limit

    @override
    def detokenize(self, tokens: list[int]) -> str:
        return self.data.trim(self.data.pieces["target"].decode(tokens), "target")


class _Decoder:
    def __init__(self, model: Transformer, decoding: Decoding) -> None:
        self.model, self.decoding, self.length = model, decoding, 0

    def step(self, tokens: Tensor) -> Tensor:
        self.length += 1
        x = self.model.embed(tokens, tokens.new_full((1,), self.length - 1), self.length)
        logits = product(self.decoding.step(x), self.model.output_weight).float()
        return torch.log_softmax(logits, 1, out=logits)  # in place, to stay in the cache

    def select(self, rows: Tensor, examples: Tensor | None) -> None:
        self.decoding.select(rows, examples)
