"""Causal models that are made on the spot, with a tokenizer that can write any text."""

import copy
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
MERGES = [("Ċ", "Ċ"), ("e", "r"), ("u", "s"), ("us", "er"), ("Ġ", "a"), ("i", "s"), ("a", "n"), ("Ġ", "y")]
PIECES = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *("".join(pair) for pair in MERGES)]

CHATML = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
"""It has no generation tags, and ignores tools."""

SHAPE = {
    "vocab_size": len(PIECES) + len(SPECIAL),
    "bos_token_id": len(PIECES),
    "pad_token_id": None,
    "eos_token_id": len(PIECES) + 1,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
LINEAR = {f"linear_{key}": 2 for key in ("num_key_heads", "num_value_heads")} | {
    f"linear_{part}_head_dim": 8 for part in ("key", "value")
}
TREE = {
    "llama": ("llama", GROUPED | {"tie_word_embeddings": True}),
    "qwen2": ("qwen2", GROUPED),
    "qwen3": ("qwen3", GROUPED),
    "gemma": ("gemma", GROUPED),
    "gemma3": ("gemma3_text", GROUPED),
    "gpt2": ("gpt2", {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}),
    "gpt_neox": ("gpt_neox", {}),
    "mistral": ("mistral", GROUPED),
    "olmo2": ("olmo2", GROUPED),
    "phi3": ("phi3", GROUPED),
    "smollm3": ("smollm3", GROUPED | {"no_rope_layers": [1, 0]}),
}
PADDED = {
    "window": ("gemma3_text", GROUPED | {"sliding_window": 3}),
    "soft_caps": ("gemma2", GROUPED | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0}),
    "recurrent": ("qwen3_5_text", GROUPED | LINEAR | {"layer_types": ["linear_attention", "full_attention"]}),
    "convolution": ("lfm2", GROUPED | {"layer_types": ["conv", "full_attention"]}),
    "mamba": ("mamba", {"state_size": 4}),
    "alibi": ("bloom", {}),
    "experts": ("mixtral", GROUPED | {"num_local_experts": 3}),
}


def tiny_tokenizer(template=CHATML):
    """It writes its own first token, and pads with its last."""
    backend = Tokenizer(models.BPE({piece: id for id, piece in enumerate(PIECES)}, MERGES))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", len(PIECES))])
    return transformers.TokenizersBackend(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="</s>", chat_template=template
    )


def tiny_model(folder, kind="llama", template=CHATML, dtype=torch.float32):
    """Write a model and its tokenizer as `save_pretrained` does, and return the folder."""
    model_type, settings = (TREE | PADDED)[kind]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SHAPE | settings))
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = transformers.AutoModelForCausalLM.from_config(config)
        for name, parameter in network.named_parameters():
            if "norm" in name or "bias" in name:  # They start as ones and zeros, which would hide mistakes.
                parameter += torch.randn_like(parameter) / 10
    network.to(dtype).save_pretrained(folder)
    tiny_tokenizer(template).save_pretrained(folder)
    return Path(folder).absolute()
