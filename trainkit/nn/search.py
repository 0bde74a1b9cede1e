"""Beam search, and greedy search as a beam of one. An example's result never depends on its batch."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

BLOCK = 64


class Decoder(Protocol):
    """A model in the middle of decoding. Each example has the same number of adjacent rows, at first one."""

    def step(self, tokens: Tensor) -> Tensor:
        """Take each row's latest token, and return (rows, vocabulary) log-probabilities of its next."""

    def select(self, rows: Tensor, examples: Tensor | None) -> None:
        """Go on with these rows, which belong to these of the present examples (None: to all of them)."""


@dataclass
class Hypothesis:
    tokens: list[int]
    """Without the start and end tokens."""
    score: float
    """The log-probability, divided by the length to the power of the length penalty."""
    cut: bool
    """Whether it met the length limit before it ended."""


def beam_search(
    decoder: Decoder,
    start: Tensor,
    end: int,
    limit: int,
    beam: int = 1,
    length_penalty: float = 1.0,
    no_repeat_ngram: int = 0,
) -> list[list[Hypothesis]]:
    """Up to `beam` hypotheses for each example, best first. `start` holds each example's first token."""
    found: list[list[Hypothesis]] = [[] for _ in start]
    active = torch.arange(len(start), device=start.device)
    tokens = start[:, None]  # (rows, length)
    scores = torch.zeros(len(start), 1, device=start.device)  # (active, beams)
    to_beat = torch.full_like(scores[:, 0], -math.inf)  # the worst of a full set of finished hypotheses

    for length in range(1, limit + 1):
        options = decoder.step(tokens[:, -1]).float()
        if no_repeat_ngram:
            _block_repeats(options, tokens[:, 1:], no_repeat_ngram)
        # Spare candidates, so that a full beam goes on even if every row's favourite is to end.
        best, words = top(options, min(beam + 1, options.shape[1]))
        totals = (best + scores.view(-1, 1)).view(len(active), -1)
        totals, picks = totals.topk(min(2 * beam, totals.shape[1]))
        words = words.view(len(active), -1).gather(1, picks)
        first_rows = torch.arange(len(active), device=start.device)[:, None] * scores.shape[1]
        rows = picks // best.shape[1] + first_rows

        ends = words == end
        finishing = ((ends | (length == limit)) & (totals > -math.inf))[:, :beam].nonzero(as_tuple=True)
        finals = totals[finishing] / length**length_penalty
        parts = active[finishing[0]], tokens[rows[finishing], 1:], words[finishing], finals
        for example, prefix, word, score in zip(*(part.tolist() for part in parts), strict=True):
            hypotheses = found[example]
            hypotheses.append(Hypothesis(prefix if word == end else [*prefix, word], score, word != end))
            hypotheses.sort(key=lambda hypothesis: -hypothesis.score)
            del hypotheses[beam:]
        if full := [example for example in set(parts[0].tolist()) if len(found[example]) == beam]:
            to_beat[full] = to_beat.new_tensor([found[example][-1].score for example in full])

        scores, picks = totals.masked_fill(ends, -math.inf).topk(min(beam, totals.shape[1]))
        going = (scores[:, 0] / length**length_penalty > to_beat[active]).nonzero()[:, 0]
        if length == limit or not len(going):
            break
        rows, words = (part.gather(1, picks)[going].flatten() for part in (rows, words))
        if beam > 1 or len(going) < len(active):
            decoder.select(rows, going if len(going) < len(active) else None)
        tokens = torch.cat([tokens[rows], words[:, None]], dim=1)
        active, scores = active[going], scores[going]
    # Only a model that gives no finite probabilities finds nothing.
    return [hypotheses or [Hypothesis([], -1e30, False)] for hypotheses in found]


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)` for long rows. Only the blocks with the highest peaks need a closer look."""
    rows, size = scores.shape
    if not scores.is_cpu or size < 4 * count * BLOCK:
        return scores.topk(count)
    blocks = scores.unfold(1, BLOCK, BLOCK).amax(2).topk(count).indices
    columns = (blocks[:, :, None] * BLOCK + torch.arange(BLOCK)).flatten(1)
    columns = torch.cat([columns, torch.arange(size - size % BLOCK, size).expand(rows, -1)], dim=1)
    best, picks = scores.gather(1, columns).topk(count)
    return best, columns.gather(1, picks)


def _block_repeats(options: Tensor, tokens: Tensor, size: int) -> None:
    """Rule out each word that would complete an n-gram which its row already holds."""
    if tokens.shape[1] >= size:
        ngrams = tokens.unfold(1, size, 1)
        same_start = (ngrams[:, :, :-1] == tokens[:, None, tokens.shape[1] - size + 1 :]).all(2)
        rows, places = same_start.nonzero(as_tuple=True)
        options[rows, ngrams[rows, places, -1]] = -math.inf
