import itertools
import math
from unittest.mock import patch

import jiwer
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from trainkit.nn.dropout import dropout
from trainkit.nn.linear import linear
from trainkit.nn.loss import CHUNK, IGNORE, linear_cross_entropy
from trainkit.nn.packing import Packing
from trainkit.nn.scores import text_scores
from trainkit.nn.search import beam_search, top
from trainkit.nn.transformer import Decoding, Stack


def assert_same_function(ours, theirs, inputs):
    assert_close(ours, theirs, rtol=1e-4, atol=1e-3)
    weights = torch.randn_like(ours)
    for a, b in zip(*(torch.autograd.grad(y, inputs, weights) for y in (ours, theirs)), strict=True):
        assert_close(a, b, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("rows", "wide", "out"), [(256, 16, 96), (128, 96, 16), (128, 32, 32), (50, 8, 8), (150, 8, 96)]
)
def test_linear_equals_torch(rows, wide, out):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, wide), (out, wide), (out,))]
    assert_same_function(linear(*inputs), F.linear(*inputs), inputs)


@patch.dict(CHUNK, cpu=2**20)  # so that the largest case has several chunks on any processor
@given(st.sampled_from([1, 7, 128, 300]), st.sampled_from([2, 50, 9000]), st.sampled_from([0.0, 0.1]))
def test_chunked_loss_equals_torch(rows, classes, smoothing):
    torch.manual_seed(0)
    states, weight = inputs = [torch.randn(size, 8, requires_grad=True) for size in (rows, classes)]
    targets = torch.randint(classes, (rows,))
    targets[1::3] = IGNORE
    loss, logits = linear_cross_entropy(states, weight, targets, smoothing), states @ weight.T
    assert_close(loss.sums["nll"][0], F.cross_entropy(logits, targets, reduction="sum"))
    assert (loss.sums["accuracy"][0], loss.count) == (
        (logits.argmax(1) == targets).sum(),
        (targets >= 0).sum(),
    )
    expected = F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    assert_same_function(loss.total, expected, inputs)


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(p):
    def draw(seed):
        torch.manual_seed(seed)
        return dropout(torch.ones(999, 501), p)

    assert (draw(0) == 0).float().mean() == pytest.approx(p, abs=0.005)
    assert draw(0).max() == pytest.approx(1 / (1 - p), rel=1e-4)
    x = torch.randn(9, 7, requires_grad=True)
    y = dropout(x, p)
    assert_same_function(y, x * (y != 0) / (1 - p), [x])
    assert torch.equal(draw(0), draw(0)) and not torch.equal(draw(0), draw(1))


def test_the_packed_decoder_equals_torchs_on_each_sequence_alone():
    torch.manual_seed(0)
    stack = Stack(1, 16, 2, 32, 0.0, causal=True, cross=True)
    ours, theirs = stack.layers[0], nn.TransformerDecoderLayer(16, 2, 32, 0.0, norm_first=True)
    theirs.linear1, theirs.linear2 = ours.feedforward[0], ours.feedforward[2]
    theirs.self_attn.in_proj_weight, theirs.self_attn.out_proj.weight = ours.attention.parameters()
    theirs.multihead_attn.in_proj_weight = nn.Parameter(
        torch.cat([ours.cross.q.weight, ours.cross.kv.weight])
    )
    theirs.multihead_attn.out_proj.weight = ours.cross.out.weight

    lengths, source_lengths = [100, 1, 40], [3, 150, 9]
    packing, source_packing = Packing.of(lengths), Packing.of(source_lengths)
    x, source = (torch.randn(len(p.cells), 16, requires_grad=True) for p in (packing, source_packing))
    alone = [
        stack.norm(theirs(a, b, nn.Transformer.generate_square_subsequent_mask(len(a))))
        for a, b in zip(x[:141].split(lengths), source[:162].split(source_lengths), strict=True)
    ]
    together = stack(x, packing, (source, source_packing))[:141]
    assert_same_function(together, torch.cat(alone), [x, source, ours.attention.qkv.weight])


@torch.no_grad()
def test_decoding_step_by_step_equals_whole_sequences_as_beams_swap_and_examples_end():
    torch.manual_seed(0)
    stack, packing = Stack(2, 16, 2, 32, 0.0, causal=True, cross=True), Packing.of([3, 5])
    source = torch.randn(8, 16)
    decoding, sources, fed = Decoding(stack, (source, packing)), source.split([3, 5]), torch.empty(2, 0, 16)
    choices = [([0, 0, 1, 1], None), *[([1, 0, 3, 3], None)] * 4, ([3, 2], [1]), *[([1, 0], None)] * 4]
    for rows, examples in choices:
        fed = torch.cat([fed, torch.randn(len(fed), 1, 16)], 1)
        for row, state in enumerate(decoding.step(fed[:, -1])):
            own = sources[row * len(sources) // len(fed)]
            whole = stack(fed[row], Packing.of([fed.shape[1]]), (own, Packing.of([len(own)])))
            assert_close(state, whole[-1])
        decoding.select(torch.tensor(rows), examples and torch.tensor(examples))
        fed, sources = fed[rows], [sources[index] for index in examples or range(len(sources))]


@given(st.integers(0, 999), st.integers(1, 3000), st.integers(1, 6))
def test_top_equals_torchs(seed, size, count):
    scores = torch.randperm(5 * size, generator=torch.Generator().manual_seed(seed)).float().view(5, size)
    scores[0] = scores[0].sort().values  # all of the best side by side, at the very end
    assert_close(top(scores, min(count, size)), tuple(scores.topk(min(count, size))))


class Chain:
    """Each example has a table of next-token probabilities, by position and latest token."""

    def __init__(self, tables):
        self.tables, self.length = tables, 0

    def step(self, tokens):
        self.length += 1
        tables = self.tables.repeat_interleave(len(tokens) // len(self.tables), 0)
        return tables[torch.arange(len(tokens)), self.length - 1, tokens]

    def select(self, rows, examples):
        self.tables = self.tables if examples is None else self.tables[examples]


def search(tables, **options):
    return beam_search(
        Chain(tables), torch.zeros(len(tables), dtype=torch.long), 0, tables.shape[1], **options
    )


def random_tables(seed, examples, limit, vocabulary):
    generator = torch.Generator().manual_seed(seed)
    return (2 * torch.randn(examples, limit, vocabulary, vocabulary, generator=generator)).log_softmax(3)


@given(st.integers(0, 999), st.sampled_from([0.0, 1.0]))
def test_a_wide_beam_finds_what_exhaustive_search_finds(seed, penalty):
    tables = random_tables(seed, 1, 3, 3)
    bodies = (body for length in range(4) for body in itertools.product((1, 2), repeat=length))
    scores = {}
    for body in bodies:
        path = [0, *body, 0][:4]
        total = sum(tables[0, place, a, b].item() for place, (a, b) in enumerate(itertools.pairwise(path)))
        scores[body] = total / (len(path) - 1) ** penalty
    [found] = search(tables, beam=15, length_penalty=penalty)
    assert [tuple(h.tokens) for h in found] == sorted(scores, key=scores.get, reverse=True)
    assert all(math.isclose(h.score, scores[tuple(h.tokens)], abs_tol=1e-5) for h in found)
    assert all(h.cut == (len(h.tokens) == 3) for h in found)


@given(st.integers(0, 999), st.integers(1, 4), st.integers(0, 3))
def test_a_batch_decodes_as_its_examples_do_alone(seed, beam, ngram):
    tables = random_tables(seed, 5, 8, 5)
    together = search(tables, beam=beam, no_repeat_ngram=ngram)
    assert together == [search(table[None], beam=beam, no_repeat_ngram=ngram)[0] for table in tables]
    for tokens in (hypothesis.tokens for hypotheses in together for hypothesis in hypotheses if ngram):
        ngrams = [tuple(tokens[start : start + ngram]) for start in range(len(tokens) - ngram + 1)]
        assert len(set(ngrams)) == len(ngrams)


def test_scores_equal_the_libraries():
    outputs = ["the cat sat on the mat", "a dog barks , loudly", "it rains"]
    first = ["the cat sat on a mat", "the dog barks, loudly today", "it rains"]
    scores = text_scores(outputs, [[text] for text in first], ["exact_match", "wer", "cer", "bleu", "chrf"])
    assert scores == pytest.approx(
        {
            "exact_match": 1 / 3,
            "wer": jiwer.wer(first, outputs),
            "cer": jiwer.cer(first, outputs),
            "bleu": sacrebleu.corpus_bleu(outputs, [first]).score,
            "chrf": sacrebleu.corpus_chrf(outputs, [first]).score,
        }
    )
    several = text_scores(
        outputs, [[first[0], outputs[0]], [outputs[1]], ["no", "it rains"]], ["wer", "bleu"]
    )
    assert several == pytest.approx({"wer": 0, "bleu": 100})


def test_neither_a_tie_nor_an_unknown_target_is_right():
    states, targets = torch.tensor([[1.0, 0, 0], [1, 1, 0], [0, 0, 1]]), torch.tensor([0, 1, 2])
    assert linear_cross_entropy(states, torch.eye(3), targets).sums["accuracy"] == (2, 3)
    assert linear_cross_entropy(states, torch.eye(3), targets, unknown=0).sums["accuracy"] == (1, 3)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.booleans())
def test_rounding_a_packing_up_changes_no_real_row_or_gradient(lengths, causal):
    torch.manual_seed(0)
    stack, packing = Stack(1, 8, 2, 8, 0.0, causal=causal, cross=True), Packing.of(lengths)
    rounded, found = packing.rounded(max(lengths)), []
    x = torch.randn(len(rounded.cells), 8)
    for layout in (packing, rounded):
        rows = x[: len(layout.cells)]
        out = stack(rows, layout, (rows, layout))[layout.real]
        found.append([out, *torch.autograd.grad((out * x[: len(out)]).sum(), list(stack.parameters()))])
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)
