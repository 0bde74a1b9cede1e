"""Many architectures, each against what transformers itself computes."""

import pytest
import torch
from tasks.huggingface.tiny import KINDS
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from trainkit.engine.weights import live, restore, snapshot
from trainkit.tasks.huggingface.data import PretrainedPairs
from trainkit.tasks.huggingface.model import Pretrained


def make(folder, assets=None, **settings):
    data = PretrainedPairs(str(folder))
    data.load(assets) if assets else data.fit()
    return Pretrained(data, assets, str(folder), **settings).eval()


def examples(task):
    train = task.data.split("train")
    return [train[index] for index in range(0, len(train), len(train) // 5)]


def gradients(network, loss):
    network.zero_grad()
    loss.backward()
    return {name: p.grad for name, p in network.named_parameters() if p.grad is not None}


def plain_batch(folder, pairs):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    texts, targets = [pair.text for pair in pairs], [pair.references[0] for pair in pairs]
    batch = tokenizer(texts, text_target=targets, padding=True, return_tensors="pt")
    assert not batch.attention_mask.all() and (batch.labels == 0).any()
    return dict(batch) | {"labels": batch.labels.masked_fill(batch.labels == 0, -100)}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("training", [False, True])
def test_loss_and_gradients_are_the_plain_models(tiny, kind, training):
    # Dropout this rare drops nothing, yet takes training's path. Switch also jitters its routers there.
    task = make(tiny(kind), dropout=1e-9).train(training and kind != "switch")
    plain = AutoModelForSeq2SeqLM.from_pretrained(tiny(kind))
    pairs = examples(task)
    batch = plain_batch(tiny(kind), pairs)
    loss, output = task(task.data.collate(pairs)), plain(**batch)
    expected = F.cross_entropy(output.logits.mT, batch["labels"])

    assert loss.count == (batch["labels"] != -100).sum()
    right = (output.logits.argmax(2) == batch["labels"]) & (batch["labels"] != task.data.unknown)
    assert loss.sums["accuracy"][0] == right.sum()
    torch.testing.assert_close(loss.total / loss.count, expected)
    ours, theirs = gradients(task.network, loss.total / loss.count), gradients(plain, expected)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["t5", "flan", "bart", "t5gemma"])
@pytest.mark.parametrize("training", [False, True])
def test_bf16_is_near_fp32(tiny, kind, training):
    task = make(tiny(kind), dropout=1e-9, max_output_length=3).train(training)
    batch = task.data.collate(examples(task))
    with torch.autocast("cpu", torch.bfloat16):
        rough = task(batch).total
        with torch.no_grad():
            assert len(task.eval().predict(batch)) == len(batch.texts)
    torch.testing.assert_close(rough, task(batch).total, rtol=0.01, atol=0)
    assert all(gradient.isfinite().all() for gradient in gradients(task, rough).values())


@pytest.mark.parametrize("kind", ["t5", "flan", "mt5"])
@pytest.mark.parametrize("lora_rank", [None, 2])
def test_off_the_cpu_a_step_reads_no_tensor(tiny, kind, lora_rank, monkeypatch):
    called = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            called.add(func.overloadpacket.__name__)
            return func(*args, **kwargs or {})

    task = make(tiny(kind), lora_rank=lora_rank, dropout=0.0).train()
    batch = task.data.collate(examples(task))
    expected = task(batch).total
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with Watch():
        total = task(batch).total
        total.backward()
    assert "mm" in called and not called & {"_local_scalar_dense", "nonzero", "is_nonzero", "equal"}
    torch.testing.assert_close(total, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_validation_encodes_a_source_once(tiny, kind):
    task, passes = make(tiny(kind), max_output_length=3), []
    batch = task.data.collate(examples(task))
    loss = task(batch).total
    with torch.no_grad():
        records = task.predict(batch)
        task.network.get_encoder().register_forward_hook(lambda *_: passes.append(1))
        torch.testing.assert_close(task(batch).total, loss)
        assert task.predict(batch) == records
    assert len(passes) == 1


def test_label_smoothing_leaves_perplexity_alone(tiny):
    task = make(tiny(), label_smoothing=0.2)
    batch = plain_batch(tiny(), examples(task))
    logits = AutoModelForSeq2SeqLM.from_pretrained(tiny())(**batch).logits.mT
    loss = task(task.data.collate(examples(task)))
    for actual, smoothing in ((loss.total, 0.2), (loss.sums["nll"][0], 0.0)):
        expected = F.cross_entropy(logits, batch["labels"], reduction="sum", label_smoothing=smoothing)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_a_batch_decodes_as_generate_does_one_by_one(tiny, kind):
    task, plain = make(tiny(kind), max_output_length=6), AutoModelForSeq2SeqLM.from_pretrained(tiny(kind))
    pairs, tokenizer = examples(task)[:3], AutoTokenizer.from_pretrained(tiny(kind))
    options = {"max_new_tokens": 6, "forced_eos_token_id": None, "no_repeat_ngram_size": 0}
    options |= {"forced_bos_token_id": 3} if kind == "bart" else {}
    for task.beam in (1, 3):
        for pair, record in zip(pairs, task.predict(task.data.collate(pairs)), strict=True):
            [tokens] = plain.generate(
                **tokenizer(pair.text, return_tensors="pt"), num_beams=task.beam, **options
            )
            assert record["output"] == tokenizer.decode(tokens, skip_special_tokens=True).strip()


@pytest.mark.parametrize("kind", KINDS)
def test_a_reopened_network_is_the_same_network(tiny, kind, tmp_path):
    task = make(tiny(kind))
    task.data.save(tmp_path)
    task.save(tmp_path)
    again = make(tiny(kind), tmp_path)
    restore(live(again), snapshot(live(task)))

    learning = [[(name, p.requires_grad) for name, p in t.named_parameters()] for t in (task, again)]
    assert learning[0] == learning[1]
    assert task(task.data.collate(examples(task))).total == again(again.data.collate(examples(again))).total


@pytest.mark.parametrize("kind", ["t5", "bart"])
@pytest.mark.parametrize("lora_rank", [None, 2])
def test_checkpointing_keeps_less_and_gives_the_same_gradients_under_dropout(tiny, kind, lora_rank):
    def step(checkpointing):
        torch.manual_seed(0)
        task = make(tiny(kind), gradient_checkpointing=checkpointing, lora_rank=lora_rank).train()
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
            loss = task(task.data.collate(examples(task)))
        return gradients(task, loss.total), sum(kept)

    (plain, much), (checkpointed, little) = step(False), step(True)
    torch.testing.assert_close(checkpointed, plain)
    assert little < much / 3


@pytest.mark.parametrize("kind", ["t5", "bart", "bert2bert"])
def test_dropout_is_the_models_own_unless_set(tiny, kind):
    def repeats(task):
        batch = task.train().data.collate(examples(task))
        return task(batch).total == task(batch).total

    assert not repeats(make(tiny(kind)))
    assert repeats(make(tiny(kind), dropout=0.0))
