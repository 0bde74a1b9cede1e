"""Several kinds of network through `FineTuning`, against transformers and peft."""

from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file
from tasks.huggingface.tiny import BART, GEMMA, IDS, LAYERS, T5, tiny_tokenizer

from trainkit.pretrained.base import Base, Kind
from trainkit.pretrained.kernels import FastKernels
from trainkit.pretrained.tuning import FineTuning

SIZE = IDS["vocab_size"]
TEXT = {"input_ids": torch.arange(4, 52).view(2, 24).repeat(1, 2)}
ADDED = {"input_ids": torch.tensor([[5, SIZE, 7, SIZE + 1, 9]])}
PAIRS = TEXT | {"decoder_input_ids": TEXT["input_ids"]}
PIXELS = {"pixel_values": torch.linspace(-1, 1, 384).view(2, 3, 8, 8)}
SOUND = {"input_values": torch.linspace(0, 90, 400).sin().view(2, 200)}
MELS = {
    "input_features": torch.linspace(0, 90, 640).sin().view(1, 80, 8),
    "decoder_input_ids": ADDED["input_ids"] % 9,
}
WAV2VEC = LAYERS | {
    "conv_dim": [8],
    "conv_stride": [5],
    "conv_kernel": [10],
    "num_conv_pos_embedding_groups": 2,
}
WAV2VEC |= {"mask_time_prob": 0.0}
LABELS = {"config": {"id2label": dict(enumerate("abc"))}, "head": "trained"}
TOKENS = {"tokens": [5, SIZE, SIZE + 1]}

# The model type, its settings, the auto class that wrote it, the one that trains it, `open`'s options, inputs
CASES = {
    "tied": ("llama", LAYERS | {"tie_word_embeddings": True}, "ForCausalLM", "ForCausalLM", TOKENS, ADDED),
    "untied": ("llama", LAYERS, "ForCausalLM", "ForCausalLM", TOKENS, ADDED),
    "llama": ("llama", LAYERS | {"tie_word_embeddings": True}, "ForCausalLM", "ForCausalLM", {}, TEXT),
    "gemma": ("gemma2", GEMMA | {"hidden_size": 24}, "ForCausalLM", "ForCausalLM", {}, TEXT),
    "gpt2": ("gpt2", LAYERS, "ForCausalLM", "ForCausalLM", {}, TEXT),
    "t5": ("t5", IDS | T5, "ForSeq2SeqLM", "ForSeq2SeqLM", {}, PAIRS),
    "bert": ("bert", LAYERS, "ForMaskedLM", "ForSequenceClassification", LABELS, TEXT),
    "vit": (
        "vit",
        LAYERS | {"image_size": 8, "patch_size": 4},
        *["ForImageClassification"] * 2,
        LABELS,
        PIXELS,
    ),
    "ctc": ("wav2vec2", WAV2VEC, "ForCTC", "ForCTC", {"head": "new"}, SOUND),
    "whisper": ("whisper", IDS | BART | {"max_source_positions": 4}, *["ForSpeechSeq2Seq"] * 2, {}, MELS),
}


def auto(suffix):
    return getattr(transformers, f"AutoModel{suffix}")


def publish(case, dtype=torch.float32):
    model_type, settings, writer, *_ = CASES[case]
    torch.manual_seed(0)
    network = auto(writer).from_config(transformers.AutoConfig.for_model(model_type, **settings))
    network.to(dtype).save_pretrained("base")
    tiny_tokenizer().save_pretrained("base")


def make(case, assets=None, **settings):
    *_, trainer, options, _ = CASES[case]
    base, task = Base("base", Kind("fitting", (f"AutoModel{trainer}",))), FineTuning(**settings)
    base.load(assets) if assets else base.fit()
    task.open(base, assets, "base", **options)
    return task.eval()


def logits(network, case):
    with FastKernels():
        return network(**CASES[case][-1]).logits


def train(task, case):
    optimizer = torch.optim.Adam([p for p in task.parameters() if p.requires_grad], 0.02)
    for _ in range(2):
        optimizer.zero_grad()
        logits(task.network, case).sin().sum().backward()
        optimizer.step()
    return logits(task.network, case)


def store(task):
    """Lay out a model's folder as the commands do. Returns its assets and its weights."""
    (assets := Path("out/assets")).mkdir(parents=True)
    task.base.save(assets)
    task.save(assets)
    first = {
        id(t): (name, t.detach().clone()) for name, t in reversed(task.state_dict(keep_vars=True).items())
    }
    save_file(weights := dict(first.values()), "out/model.safetensors")
    return assets, weights


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("rank", "dtype"), [(None, torch.float32), (2, torch.bfloat16)])
def test_a_trained_network_reopens_and_exports_with_the_same_logits(case, rank, dtype):
    publish(case, dtype)
    task = make(case, lora_rank=rank)
    expected = train(task, case)
    assets, weights = store(task)
    assert {tensor.dtype for tensor in weights.values()} == {torch.float32}

    torch.manual_seed(1)
    again = make(case, assets, lora_rank=rank)
    for name, tensor in weights.items():
        again.state_dict()[name].copy_(tensor)
    assert torch.equal(logits(again.network, case), expected)

    again.export(Path("out"))
    plain, report = auto(CASES[case][3]).from_pretrained("out", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(logits(plain, case), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", ["tied", "untied", "gpt2", "bert", "ctc"])
def test_peft_opens_the_adapter_alone(case):
    publish(case)
    task = make(case, lora_rank=2, export_as="adapter")
    expected = train(task, case)
    store(task)
    task.export(Path("out"))
    assert not Path("out/model.safetensors").exists() and not Path("out/base").exists()

    *_, trainer, options, _ = CASES[case]
    plain = auto(trainer).from_pretrained("base", **options.get("config", {}))
    if "tokens" in options:
        plain.resize_token_embeddings(SIZE + 2)
    adapted = peft.PeftModel.from_pretrained(plain, "out")
    torch.testing.assert_close(logits(adapted, case), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", ["llama", "gemma", "t5", "whisper"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_frozen_matrices_stay_narrow_and_compute_as_wide_ones(case, dtype):
    publish(case, dtype)
    narrow = make(case, lora_rank=2)
    auto(CASES[case][2]).from_pretrained("base", dtype=torch.float32).save_pretrained("base")
    wide = make(case, lora_rank=2)
    assert any(p.dtype == dtype for p in narrow.parameters())
    for name, tensor in wide.state_dict().items():
        narrow.state_dict()[name].copy_(tensor.normal_(std=0.1))

    results = []
    for task in (narrow, wide):
        (out := logits(task.network, case)).sin().sum().backward()
        results.append((out, [p.grad for p in task.parameters() if p.requires_grad]))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(logits(narrow.network, case).float(), out, rtol=0.1, atol=0.1)


@pytest.mark.parametrize("case", ["tied", "untied"])
def test_only_the_chosen_tokens_rows_train_in_the_input_and_the_output(case):
    publish(case)
    task = make(case, lora_rank=2)
    layers = task.network.get_input_embeddings(), task.network.get_output_embeddings()
    before = [layer.weight.clone() for layer in layers]
    train(task, case)
    for layer, old in zip(layers, before, strict=True):
        assert (layer.weight != old).any(1).nonzero().flatten().tolist() == TOKENS["tokens"]


@pytest.mark.parametrize("case", ["bert", "ctc", "untied"])
def test_a_run_that_starts_over_draws_the_same_new_tensors(case):
    publish(case)
    torch.manual_seed(3)
    task = make(case)
    assets, _ = store(task)
    torch.manual_seed(3)
    again = make(case, assets)
    torch.manual_seed(4)
    again.initialise()
    torch.testing.assert_close(again.state_dict(), task.state_dict(), rtol=0, atol=0)


def test_a_preprocessor_and_a_changed_tokenizer_are_stored():
    publish("ctc")
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained("base")
    base, again = (Base("base", Kind("speech", ("AutoModelForCTC",), "AutoFeatureExtractor")) for _ in "ab")
    base.fit()
    base.tokenizer.add_tokens(["<new>"])
    base.keep(base.tokenizer)
    base.save(Path())
    again.load(Path())
    assert (again.preprocessor.sampling_rate, len(again.tokenizer)) == (8000, SIZE + 1)
