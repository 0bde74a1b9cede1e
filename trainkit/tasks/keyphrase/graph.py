"""Attention over the graph of a source, its references and their strongest words."""

from typing import override

from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.nn.dropout import Dropout
from trainkit.nn.linear import Linear
from trainkit.tasks.keyphrase.examples import BUCKETS
from trainkit.tasks.keyphrase.mixture import NEVER

EDGE_WIDTH, ROUNDS = 50, 2


class GraphLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.receiver, self.sender = nn.Linear(width, heads), nn.Linear(width, heads, bias=False)
        self.edges = nn.Embedding(1 + BUCKETS, EDGE_WIDTH)
        self.edge = nn.Linear(EDGE_WIDTH, heads, bias=False)
        self.value = Linear(width, width, bias=False)
        self.feedforward = nn.Sequential(Linear(width, width), nn.ReLU(inplace=True), Linear(width, width))
        self.norm, self.dropout = nn.LayerNorm(width), Dropout(dropout)

    @override
    def forward(self, receivers: Tensor, senders: Tensor, edges: Tensor) -> Tensor:
        """Update (batch, n, width) from (batch, m, width) along the (batch, n, m) edges that are not 0."""
        scores = self.receiver(receivers)[:, :, None] + self.sender(senders)[:, None]
        scores = F.leaky_relu(scores + F.embedding(edges, self.edge(self.edges.weight))).movedim(3, 1)
        linked = edges[:, None] > 0
        weights = scores.float().masked_fill(~linked, NEVER).softmax(3) * linked  # (batch, heads, n, m)
        values = self.value(senders.flatten(0, 1)).view(*senders.shape[:2], weights.shape[1], -1)
        heard = (weights.to(values.dtype) @ values.transpose(1, 2)).transpose(1, 2).flatten(2)
        x = (receivers + F.elu(heard)).flatten(0, 1)
        return self.norm(x + self.dropout(self.feedforward(x))).view_as(receivers)


class Graph(nn.Module):
    def __init__(self, embedding: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.widen = nn.Identity() if embedding == width else Linear(embedding, width)
        self.to_words, self.to_texts, self.among_texts = (GraphLayer(width, heads, dropout) for _ in range(3))

    @override
    def forward(self, texts: Tensor, words: Tensor, word_edges: Tensor, text_edges: Tensor) -> Tensor:
        """New (batch, texts, width) vectors, given the embedded words."""
        words = self.widen(words)
        for _ in range(ROUNDS):
            words = self.to_words(words, texts, word_edges.mT)
            texts = self.to_texts(texts, words, word_edges)
            texts = self.among_texts(texts, texts, text_edges)
        return texts
