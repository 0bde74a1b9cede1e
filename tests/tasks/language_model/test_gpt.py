"""Our own GPT, against plain formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainkit.nn.loss import IGNORE
from trainkit.nn.sampling import Sampling
from trainkit.nn.transformer import rotate, rotations
from trainkit.tasks.language_model.gpt import GPT

SIZE = 6
prompts = st.lists(st.lists(st.integers(1, SIZE - 1), min_size=1, max_size=9), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def gpt():
    torch.manual_seed(0)
    model = GPT(SIZE, layers=2, width=16, heads=2, feedforward=16, ngrams=50).double().eval()
    for parameter in model.requires_grad_(False).parameters():
        parameter += torch.randn_like(parameter) / 3
    return model


def loss_at(gpt, ids, place, target):
    targets = torch.full((1, len(ids)), IGNORE)
    targets[0, place] = target
    return gpt((torch.tensor([ids]), targets)).total.item()


@given(prompts)
def test_the_cache_writes_what_training_finds_likeliest(gpt, texts):
    limits = [1 + len(text) % 3 for text in texts]
    written = gpt.generate(list(map(np.array, texts)), limits, [], Sampling(), [0] * len(texts))
    assert list(map(len, written)) == limits
    for text, new in zip(texts, written, strict=True):
        # The later tokens are given too, so a model that looked ahead would disagree.
        losses = [loss_at(gpt, text + new, len(text + new) - 2, id) for id in range(SIZE)]
        assert new[-1] == np.argmin(losses)


def test_rotated_products_depend_only_on_the_distance():
    q, k = torch.randn(2, 1, 1, 8, generator=torch.Generator().manual_seed(0))

    def product(*places):
        first, second = rotations(torch.tensor(places), 8)
        return (rotate(q, first) * rotate(k, second)).sum().item()

    assert product(0, 0) == pytest.approx((q * k).sum().item())
    assert product(5, 2) == pytest.approx(product(43, 40), abs=1e-4) != product(5, 4)
