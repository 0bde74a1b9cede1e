"""The generator: encoders, the graph and the decoder put together."""

import logging
import math
from pathlib import Path
from typing import Literal, override

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from trainkit.errors import InputError
from trainkit.nn.dropout import Dropout
from trainkit.nn.search import beam_search
from trainkit.settings import Probability
from trainkit.task import Loss, Record
from trainkit.tasks.keyphrase.batches import Batch, Texts, grid
from trainkit.tasks.keyphrase.choosing import NOT_IN_A_PHRASE, likely, listed
from trainkit.tasks.keyphrase.data import Documents
from trainkit.tasks.keyphrase.decoder import Decoder, Memory
from trainkit.tasks.keyphrase.encoders import RecurrentEncoder, TransformerEncoder
from trainkit.tasks.keyphrase.examples import END, FEATURES, LIST_LIMIT, SEPARATOR, UNKNOWN
from trainkit.tasks.keyphrase.graph import Graph
from trainkit.tasks.keyphrase.mixture import Mixture, known
from trainkit.tasks.keyphrase.scoring import Keyphrases

log = logging.getLogger(__name__)


class Generator(Keyphrases):
    fixed = ("encoder", "heads", "copy", "graph", "features", "hints", "tied")

    def __init__(
        self,
        data: Documents,
        copy: bool = True,
        graph: bool = True,
        features: bool = True,
        hints: bool = True,
        encoder: Literal["transformer", "gru"] = "transformer",
        layers: PositiveInt = 2,
        reference_layers: PositiveInt = 1,
        embedding: PositiveInt = 128,
        width: PositiveInt = 128,
        heads: PositiveInt = 4,
        tied: bool = True,
        dropout: Probability = 0.1,
        graph_dropout: Probability = 0.1,
        word_dropout: Probability = 0.1,
        beam: PositiveInt | None = None,
        present_threshold: NonNegativeFloat = 0.04,
        absent_threshold: NonNegativeFloat = 0.01,
    ) -> None:
        super().__init__(data.learned.get("spellings"))
        self.data = data
        if width % math.lcm(2, heads):
            raise InputError(f"model.width ({width}) must be even, and a multiple of model.heads ({heads}).")
        self.vocabulary, self.one2one, self.word_dropout = data.maker.vocabulary, data.one2one, word_dropout
        self.beam = beam or (32 if self.one2one else 1)
        self.thresholds = present_threshold, absent_threshold

        def table(size: int) -> nn.Embedding:
            made = nn.Embedding(len(self.vocabulary), size)
            nn.init.normal_(made.weight, std=0.5 * size**-0.5)
            return made

        def reader(layers: int) -> nn.Module:
            if encoder == "gru":
                return RecurrentEncoder(embedding, width, layers)
            return TransformerEncoder(embedding, width, layers, heads, dropout)

        self.embedding = table(embedding)
        self.output = self.embedding if tied else table(width)
        self.features = nn.Linear(FEATURES, embedding) if features else None
        self.dropout = Dropout(dropout)
        self.source_encoder = reader(layers)
        self.reference_encoder = reader(reference_layers) if data.references else None
        self.graph = Graph(embedding, width, heads, graph_dropout) if graph else None
        self.decoder = Decoder(
            embedding, width, self.output.embedding_dim, dropout, data.references > 0, copy, hints
        )

    @override
    def redact(self, assets: Path) -> None:
        if self.reference_encoder:
            raise InputError(
                "This model reads training documents as references, so its export must hold them. "
                "Add --with-data to allow that, or train with data.references=0."
            )
        self.data.redact(assets)

    def embed(self, ids: Tensor) -> Tensor:
        return self.embedding(known(ids, len(self.vocabulary))) * self.embedding.embedding_dim**0.5

    def read(self, encoder: nn.Module, texts: Texts, found: Tensor) -> Memory:
        ids = texts.ids
        if self.training and self.word_dropout:  # Practice for texts that are full of unknown words.
            ids = ids.masked_fill(torch.rand(len(ids), device=ids.device) < self.word_dropout, UNKNOWN)
        x = self.embed(ids) + self.features(texts.features) if self.features else self.embed(ids)
        states, vectors = encoder(self.dropout(x), texts.packing)
        ids = grid(texts.ids, texts.packing).view(len(found), -1)
        return Memory(ids, states.reshape(*ids.shape, -1), vectors.view(*found.shape, -1), found)

    def encode(self, batch: Batch) -> list[Memory]:
        """The source's memory, and the references' if there are any."""
        found = batch.text_edges[:, 0, 1:] > 0
        memories = [self.read(self.source_encoder, batch.sources, found.new_ones(len(found), 1))]
        if self.reference_encoder and batch.references:
            memories.append(self.read(self.reference_encoder, batch.references, found))
        if self.graph:
            vectors = torch.cat([memory.vectors for memory in memories], dim=1)
            vectors = self.graph(vectors, self.embed(batch.graph_words), batch.word_edges, batch.text_edges)
            for memory, part in zip(memories, vectors.tensor_split([1], dim=1), strict=False):
                memory.vectors = part
        return memories

    def teach(self, batch: Batch) -> Mixture:
        """The distribution at each target word. One encoding of a document serves all its sequences."""
        memories, targets = self.encode(batch), batch.targets
        by_document, by_sequence = targets.by_document, targets.by_sequence
        previous = grid(targets.previous, by_document)
        inputs = self.decoder.inputs(self.embed(previous), previous, memories[0])
        starts = memories[0].vectors[:, 0].index_select(0, targets.owners)
        states = self.decoder.gru.run(by_sequence.pad(by_document.pack(inputs)), starts)
        return self.decoder(by_document.pad(by_sequence.pack(states)), inputs, previous, memories)

    @override
    def forward(self, batch: Batch) -> Loss:
        total = -self.teach(batch).log_likelihood(self.output.weight, batch.targets).sum()
        count = batch.targets.by_document.mask.sum()
        return Loss(total, count, {"nll": (total.detach(), count)})

    @override
    def predict(self, batch: Batch) -> list[Record]:
        search = Search(self, self.encode(batch), len(self.vocabulary) + max(map(len, batch.extra_words)))
        start = batch.sources.ids.new_full((len(batch.documents),), SEPARATOR)
        end, limit = (SEPARATOR, self.data.maker.phrase_limit) if self.one2one else (END, LIST_LIMIT)
        found = beam_search(search, start, end, limit, self.beam, length_penalty=0 if self.one2one else 1)
        records = []
        for document, references, extra, hypotheses in zip(
            batch.documents, batch.retrieved, batch.extra_words, found, strict=True
        ):
            words, source, flags = self.vocabulary + extra, document.source(), {}
            if NOT_IN_A_PHRASE.issuperset(source):  # An empty document is about nothing.
                phrases = {}
            elif self.one2one:
                phrases = likely(hypotheses, words, source, *self.thresholds)
            else:
                phrases, flags = listed(hypotheses[0], words), {"cut": True} if hypotheses[0].cut else {}
            records.append(self.record(document, phrases, references) | flags)
        if not self.clock.training and (count := sum("cut" in record for record in records)):
            log.warning(f"{count:,} lists of phrases were cut at {limit} tokens.")
        return records


class Search:
    """The model as beam search sees it. A document's beams are its steps, so memories need no copies."""

    def __init__(self, model: Generator, memories: list[Memory], size: int) -> None:
        self.model, self.memories, self.size = model, memories, size
        self.states = memories[0].vectors[:, 0]

    def step(self, tokens: Tensor) -> Tensor:
        decoder, previous = self.model.decoder, tokens.view(len(self.memories[0].ids), -1)
        inputs = decoder.inputs(self.model.embed(previous), previous, self.memories[0])
        self.states = decoder.gru.run(inputs.flatten(0, 1)[:, None], self.states)[:, 0]
        mixture = decoder(self.states.view(*previous.shape, -1), inputs, previous, self.memories)
        return mixture.probabilities(self.model.output.weight, self.size).flatten(0, 1).log_()

    def select(self, rows: Tensor, examples: Tensor | None) -> None:
        self.states = self.states[rows]
        if examples is not None:
            self.memories = [memory.select(examples) for memory in self.memories]
