from types import SimpleNamespace
from unittest.mock import patch

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from trainkit.pretrained import attention
from trainkit.pretrained.kernels import FastKernels, cross_entropy


def random(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    slope = torch.randn_like(expected)
    ours, theirs = (torch.autograd.grad(out, inputs, slope) for out in (actual, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@given(st.integers(1, 8), st.sampled_from([1, 13, 16, 32, 70]), st.booleans())
def test_linear(batch, time, bias):
    inputs = random((batch, time, 12), (20, 12), 20)[: 2 + bias]
    with FastKernels():
        actual = F.linear(*inputs)
    assert_same_with_gradients(actual, F.linear(*inputs), inputs)


@given(
    causal=st.booleans(),
    padded=st.booleans(),
    bias_rows=st.sampled_from([0, 1, 3]),
    scale=st.sampled_from([None, 0.3]),
)
@patch.object(attention, "CHUNK", 64)  # two examples, and then one
def test_attention_is_the_formula_under_the_same_dropout(causal, padded, bias_rows, scale):
    q, k, v, bias = random(*[(3, 2, 4, 4)] * 3, (bias_rows, 2, 4, 4))
    mask = torch.arange(4) < torch.tensor([2, 4, 3]).view(3, 1, 1, 1) if padded else None
    options = {"dropout": 0.25, "scaling": scale, "position_bias": bias if bias_rows else None}

    def attend(values):
        torch.manual_seed(1)
        return attention.attend(SimpleNamespace(is_causal=causal), q, k, values, mask, **options)[0]

    allowed = mask if padded else torch.ones(4, 4).tril(0 if causal else 4).bool()
    scores = q @ k.mT * (scale or 0.5) + (bias if bias_rows else 0)
    kept = attend(torch.eye(4).expand_as(v)).transpose(1, 2) != 0  # These values give back the weights.
    assert 0.6 < kept[allowed.expand_as(kept)].float().mean() < 0.9
    expected = (scores.masked_fill(~allowed, -torch.inf).softmax(-1) * kept / 0.75) @ v
    assert_same_with_gradients(attend(v), expected.transpose(1, 2), [q, k, v] + [bias] * bool(bias_rows))


@given(st.integers(1, 9), st.floats(0, 0.9), st.sampled_from([1, 100]))
def test_cross_entropy(rows, smoothing, size):
    [logits] = random((rows, 11))
    target = torch.randint(11, (rows,))
    expected = F.cross_entropy(logits * size, target, reduction="sum", label_smoothing=smoothing)
    assert_same_with_gradients(cross_entropy(logits * size, target, smoothing).total, expected, [logits])


def test_a_tie_and_the_unknown_token_are_not_right():
    logits = torch.tensor([[1.0, 1, 0], [0, 0, 5], [0, 5, 0], [5, 0, 0]])
    right, count = cross_entropy(logits, torch.tensor([0, 2, 1, 1]), 0, unknown=2).sums["accuracy"]
    assert (right, count) == (1, 4)
