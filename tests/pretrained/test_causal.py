"""Every path of a causal model, against the unmodified network of transformers on one text at a time."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_causal import PADDED, TREE, tiny_model
from torch.nn import functional as F

from trainkit.errors import InputError
from trainkit.nn import prefixes
from trainkit.nn.prefixes import PrefixTree, Targets
from trainkit.nn.sampling import Sampling
from trainkit.pretrained.base import Base
from trainkit.pretrained.causal import FITTING, KIND, Causal
from trainkit.pretrained.continuing import TreeContinuation

RANDOM = np.random.default_rng(0)
COMMON = RANDOM.integers(0, 200, 9)
TEXTS = [np.r_[COMMON, RANDOM.integers(0, 200, length)] for length in (4, 30, 11, 1, 4)]
TEXTS += [TEXTS[1][:20], TEXTS[0]]
MASKS = [np.arange(len(text)) % 3 != number % 3 for number, text in enumerate(TEXTS)]


def opened(kind, dtype=torch.float32, **options):
    """Ours, and the same in plain transformers and peft."""
    folder = tiny_model(kind, kind, dtype=dtype)
    base, task = Base(str(folder), KIND), Causal(**options)
    base.fit()
    task.open_causal(base, None, str(folder))
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if task.adapters:
        torch.manual_seed(0)
        task.adapters.peft.LoraModel(plain, task.adapters.config, "default")
        with torch.no_grad():
            for name, parameter in task.network.named_parameters():
                if "lora_" in name:
                    plain.get_parameter(name).copy_(parameter.normal_(std=0.1))
    return task.train(), plain.eval()


def assert_same_loss_and_gradients(task, plain, precision=None, tolerance=1e-4, texts=TEXTS, masks=MASKS):
    task.zero_grad()
    plain.zero_grad()
    expected = 0
    for text, mask in zip(map(torch.tensor, texts), masks, strict=True):
        logits = plain(input_ids=text[None], use_cache=False).logits[0, :-1]
        expected += F.cross_entropy(logits, text[1:], reduction="none")[mask[1:]].sum()
    with torch.autocast("cpu", precision, enabled=bool(precision)):
        loss = task.next_token_loss(Targets.of(texts, masks))
    assert loss.count == sum(mask[1:].sum() for mask in masks)
    assert loss.total.item() == pytest.approx(expected.item(), rel=tolerance / 10)
    (loss.total + expected).backward()
    for name, parameter in task.network.named_parameters():
        if parameter.requires_grad:
            wanted = plain.get_parameter(name).grad
            assert (parameter.grad - wanted).norm() <= tolerance * wanted.norm() + 1e-4, name


def test_every_architecture_on_the_fast_path_is_tested():
    assert {model_type for model_type, _ in TREE.values()} == FITTING


@pytest.mark.parametrize("kind", TREE | PADDED)
def test_a_batch_gives_the_loss_gradients_and_greedy_text_of_its_texts_alone(kind):
    task, plain = opened(kind, lora_rank=4)
    assert task.fits_tree(30) == (kind in TREE)
    assert_same_loss_and_gradients(task, plain)

    limits = [3, 34, 6, 1, 5, 8, 2]  # One outgrows the cache, and they end in no order.
    with torch.no_grad():
        written = task.eval().generate(TEXTS, limits, [7], Sampling(), range(7))
        for text, limit, tokens in zip(TEXTS, limits, written, strict=True):
            logits = plain(input_ids=torch.tensor([[*text, *tokens[:-1]]]), use_cache=False).logits[0]
            assert tokens == logits[len(text) - 1 :].argmax(1).tolist()
            assert 7 not in tokens[:-1] and (len(tokens) == limit or tokens[-1] == 7)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma", "gpt2", "window"])
def test_a_whole_network_gets_the_same_gradients_under_checkpointing(kind):
    assert_same_loss_and_gradients(*opened(kind, gradient_checkpointing=True))


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-4), (torch.bfloat16, 0.08)])
def test_frozen_weights_stay_in_16_bits(precision, tolerance):
    task, plain = opened("qwen2", torch.bfloat16, lora_rank=4, gradient_checkpointing=True)
    assert task.network.model.layers[0].mlp.up_proj.base_layer.weight.dtype == torch.bfloat16
    assert_same_loss_and_gradients(task, plain, precision, tolerance)


@pytest.mark.parametrize("targets", [["down_proj"], ["gate_proj", "down_proj"], ["q_proj", "up_proj"]])
def test_some_adapted_layers_get_the_same_gradients(targets):
    assert_same_loss_and_gradients(*opened("llama", lora_rank=4, lora_targets=targets))


@pytest.mark.parametrize("is_short_of_memory", [False, True])
@torch.no_grad()
def test_decoding_over_16_bit_weights_gives_the_logits_of_fp32(is_short_of_memory):
    task, plain = opened("qwen2", torch.bfloat16, lora_rank=4, gradient_checkpointing=is_short_of_memory)
    model = TreeContinuation(task.eval().network, TEXTS)
    assert (model.merged is None) == is_short_of_memory
    logits = torch.stack([model.start(), model.step(torch.full((len(TEXTS),), 3))], 1)
    wanted = torch.cat([plain(input_ids=torch.tensor([[*text, 3]])).logits[:, -2:] for text in TEXTS])
    torch.testing.assert_close(logits, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma", "gpt2"])
def test_any_batch_has_the_loss_and_gradients_of_its_texts_alone(kind):
    task, plain = opened(kind, lora_rank=2)
    tokens = st.tuples(st.integers(5, 6), st.booleans())  # Two ids make for many shared prefixes.

    @settings(max_examples=8)
    @given(st.lists(st.lists(tokens, min_size=1, max_size=7), min_size=1, max_size=4))
    def check(rows):
        rows = [[*row, (9, True)] for row in rows]
        texts, masks = ([np.array([token[part] for token in row]) for row in rows] for part in (0, 1))
        assert_same_loss_and_gradients(task, plain, texts=texts, masks=masks)

    check()


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=6), st.booleans())
def test_a_tree_has_each_prefix_once_and_attends_as_each_sequence_would(sequences, as_on_a_gpu):
    tree = PrefixTree.of([np.array(sequence) for sequence in sequences])
    paths = [tree.grid[number, : len(sequence)] for number, sequence in enumerate(sequences)]
    for sequence, path in zip(sequences, paths, strict=True):
        assert tree.ids[path].tolist() == sequence and tree.positions[path].tolist() == list(range(len(path)))
    assert len(torch.cat(paths).unique()) == len(
        {tuple(s[: n + 1]) for s in sequences for n in range(len(s))}
    )

    torch.manual_seed(0)
    inputs = [torch.randn(len(tree.ids), heads, 3).double().requires_grad_() for heads in (4, 2, 2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prefixes, "BLOCK", 5)
        actual = tree.attend(0, *inputs, 0.5, 1e-30 if as_on_a_gpu else 0.0)[torch.cat(paths)]
        weights = torch.randn_like(actual)
        gradients = torch.autograd.grad(actual, inputs, weights)
    alone = ([x[path].transpose(0, 1) for x in inputs] for path in paths)
    parts = [F.scaled_dot_product_attention(*x, is_causal=True, scale=0.5, enable_gqa=True) for x in alone]
    expected = torch.cat(parts, 1).transpose(0, 1)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, weights))


@pytest.mark.parametrize("limits", [{}, {"top_k": 3}, {"top_p": 0.8}, {"top_k": 4, "top_p": 0.7}])
def test_sampling_draws_from_the_distribution_of_transformers(limits):
    logits = wanted = torch.tensor([[0.3, 2.0, -1.0, 1.2, 0.9, 0.0]])
    wanted = transformers.TemperatureLogitsWarper(1.5)(None, wanted)
    wanted = transformers.TopKLogitsWarper(limits.get("top_k", 6))(None, wanted)
    wanted = transformers.TopPLogitsWarper(limits.get("top_p", 1.0))(None, wanted).softmax(1)[0]
    drawn = Sampling(1.5, **limits).choose(logits.expand(8000, -1), [np.random.default_rng(0)] * 8000)
    shares = drawn.bincount(minlength=6) / 8000
    torch.testing.assert_close(shares, wanted, atol=0.02, rtol=0)
    assert not shares[wanted == 0].any()


@torch.no_grad()
def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    task = opened("llama")[0].eval()
    together = task.generate(TEXTS, [6] * 7, [], Sampling(1.0), range(7))
    assert together[2] == task.generate([TEXTS[2]], [6], [], Sampling(1.0), [2])[0]
    assert together[0] != together[6]  # They have one prompt.


@torch.no_grad()
def test_writing_ends_with_the_positions():
    task = opened("gpt2")[0].eval()
    written = task.generate([np.zeros(510, int), np.ones(3, int)], [5, 5], [], Sampling(), [0, 0])
    assert list(map(len, written)) == [2, 5]


@pytest.mark.parametrize("model_type", ["bert", "roberta", "bart", "t5"])
def test_a_model_that_is_not_causal_is_refused(model_type):
    transformers.AutoConfig.for_model(model_type).save_pretrained("model")
    base = Base("model", KIND)
    with pytest.raises(InputError, match=f"is a {model_type} model, not a causal"):
        base.fit()
