"""Pretrained models that are made on the spot, and take milliseconds a step."""

import copy
import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "bos_token": "<s>"}
PIECES = [*SPECIAL.values(), "▁", *string.ascii_letters, *".:,öü", "▁the", "▁The", "▁D", "er", "en", "ie"]
IDS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 3, "vocab_size": len(PIECES)}

T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
BART = {"d_model": 16, "max_position_embeddings": 512, "decoder_start_token_id": 1, "init_std": 0.4} | {
    f"{stack}_{key}": value
    for stack in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 32}.items()
}
LAYERS = IDS | {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT = LAYERS | {"model_type": "bert", "initializer_range": 0.4}
GEMMA = LAYERS | {"num_key_value_heads": 1, "head_dim": 8, "final_logit_softcapping": 2.0}

# Each has something of its own: scaled outputs, an untied head, a bias or a cap on logits, experts, ...
KINDS = {
    "t5": ("t5", T5),
    "flan": ("t5", T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "bart": ("bart", BART | {"attention_dropout": 0.1}),
    "mt5": ("mt5", T5),
    "umt5": ("umt5", T5),
    "longt5": ("longt5", T5 | {"local_radius": 4}),
    "switch": ("switch_transformers", T5 | {"num_decoder_layers": 2, "num_experts": 2}),
    "marian": ("marian", BART),
    "mbart": ("mbart", BART),
    "pegasus": ("pegasus", BART),
    "m2m_100": ("m2m_100", BART | {"encoder_layerdrop": 0.0, "decoder_layerdrop": 0.0}),
    "blenderbot": ("blenderbot", BART),
    "led": ("led", BART | {"attention_window": 4}),
    "t5gemma": ("t5gemma", {"encoder": GEMMA, "decoder": GEMMA}),
    "bert2bert": (
        "encoder-decoder",
        {
            "encoder": BERT,
            "decoder": BERT | {"is_decoder": True, "add_cross_attention": True},
            "decoder_start_token_id": 3,
        },
    ),
}


def tiny_tokenizer(template="$A </s>"):
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], unk_id=2))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=[("</s>", 1), ("<s>", 3)])
    return transformers.TokenizersBackend(tokenizer_object=backend, **SPECIAL)


def tiny_model(folder, kind="t5", seed=0):
    """Write a model and its tokenizer as `save_pretrained` does, and return the folder."""
    model_type, settings = KINDS[kind]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(IDS | settings))
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        network = transformers.AutoModelForSeq2SeqLM.from_config(config)
        if kind == "flan":
            network.lm_head.weight = torch.nn.Parameter(torch.randn_like(network.lm_head.weight) / 4)
        if hasattr(network, "final_logits_bias"):
            network.final_logits_bias.normal_()
    network.save_pretrained(folder)
    tiny_tokenizer("<s> $A </s>" if kind == "bart" else "$A </s>").save_pretrained(folder)
    return folder


def tiny_overrides(folder):
    """Overrides for `+recipe=hf_seq2seq` that name a tiny T5, which is built in `folder`."""
    return [f"model.name={tiny_model(folder)}", "model.max_output_length=8", "trainer.validate_examples=16"]
