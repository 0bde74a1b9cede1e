import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from trainkit.tasks.huggingface.kernels import FastKernels, cross_entropy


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


@given(st.sampled_from(["none", "causal", "padding", "bias"]), st.sampled_from([None, 1.0, 0.3]))
def test_attention_with_dropout_too_rare_to_drop_anything(mask, scale):
    q, k, v, bias = random(*[(2, 3, 5, 4)] * 3, (1, 3, 5, 5))
    padding = torch.arange(5) < torch.tensor([3, 5]).view(2, 1, 1, 1)
    options = {"attn_mask": {"padding": padding, "bias": bias}.get(mask), "is_causal": mask == "causal"}
    with FastKernels():
        actual = F.scaled_dot_product_attention(q, k, v, dropout_p=1e-9, scale=scale, **options)
    expected = F.scaled_dot_product_attention(q, k, v, scale=scale, **options)
    assert_same_with_gradients(actual, expected, [q, k, v] + [bias] * (mask == "bias"))


def test_attention_drops_its_share_of_the_weights():
    q, k = random(*[(4, 2, 50, 8)] * 2)
    identity = torch.eye(50).expand(4, 2, 50, 50)
    with FastKernels():
        weights = F.scaled_dot_product_attention(q, k, identity, dropout_p=0.25)
    kept = weights != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.01)
    torch.testing.assert_close(weights[kept], F.scaled_dot_product_attention(q, k, identity)[kept] / 0.75)


@given(st.integers(1, 9), st.floats(0, 0.9), st.sampled_from([1, 100]))
def test_cross_entropy(rows, smoothing, size):
    [logits] = random((rows, 11))
    target = torch.randint(11, (rows,))
    expected = F.cross_entropy(logits * size, target, reduction="sum", label_smoothing=smoothing)
    assert_same_with_gradients(cross_entropy(logits * size, target, smoothing).total, expected, [logits])
