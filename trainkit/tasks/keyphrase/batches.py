"""Examples side by side. Every index is made here, so that a GPU never has to report back."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainkit.nn.packing import Packing
from trainkit.tasks.keyphrase.documents import Document
from trainkit.tasks.keyphrase.examples import PAD, SEPARATOR, Example, Reference
from trainkit.tasks.keyphrase.terms import Array


@dataclass
class Texts:
    ids: Tensor  # (rows,)
    features: Tensor  # (rows, FEATURES)
    packing: Packing


@dataclass
class Targets:
    """The same rows in two arrangements: by sequence to be read, and by document to attend."""

    previous: Tensor  # (rows,)
    ids: Tensor  # (rows,)
    by_sequence: Packing
    by_document: Packing
    owners: Tensor  # (sequences,) the document of each


@dataclass
class Batch:
    documents: list[Document]
    retrieved: list[list[Reference]]
    extra_words: list[list[str]]
    sources: Texts
    references: Texts | None
    """Equally many for each document."""
    graph_words: Tensor
    word_edges: Tensor
    text_edges: Tensor
    targets: Targets


def grid(ids: Tensor, packing: Packing) -> Tensor:
    """(rows,) to (batch, time)."""
    return ids[packing.rows].view_as(packing.mask).masked_fill(~packing.mask, PAD)


def collate(examples: list[Example]) -> Batch:
    def texts(which: slice) -> Texts:
        ids = [text for example in examples for text in example.texts[which]]
        packing = Packing.of([len(text) for text in ids])
        features = np.concatenate([table for example in examples for table in example.features[which]])
        features = np.pad(features, ((0, len(packing.positions) - len(features)), (0, 0)))
        return Texts(packing.join(ids), torch.from_numpy(features), packing)

    return Batch(
        [example.document for example in examples],
        [example.references for example in examples],
        [example.extra_words for example in examples],
        texts(slice(1)),
        texts(slice(1, None)) if len(examples[0].texts) > 1 else None,
        torch.from_numpy(np.stack([example.graph_words for example in examples])),
        torch.from_numpy(np.stack([example.word_edges for example in examples])),
        torch.from_numpy(np.stack([example.text_edges for example in examples])),
        _targets([example.targets for example in examples]),
    )


def _targets(documents: list[list[Array]]) -> Targets:
    sequences = [sequence for document in documents for sequence in document]
    packing = Packing.of([len(sequence) for sequence in sequences])
    ids = packing.join(sequences)
    return Targets(
        ids.roll(1).masked_fill(packing.positions == 0, SEPARATOR),
        ids,
        packing,
        Packing.of([sum(map(len, document)) for document in documents]),
        torch.repeat_interleave(torch.tensor([len(document) for document in documents])),
    )
