"""Tiny random recognisers, saved as the published ones are."""

import json
from pathlib import Path

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

WINDOW, POSITIONS = 4, 24  # seconds, and tokens
SPECIAL = "startoftranscript", "en", "zh", "de", "translate", "transcribe", "startofprev", "notimestamps"


def whisper(folder="whisper", multilingual=True):
    """Its tokens are bytes. As in the real ones, the end is also the padding and the BOS."""
    vocabulary = {
        token: number for number, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])
    }
    tokenizer = transformers.WhisperTokenizer(vocab=vocabulary, merges=[], pad_token="<|endoftext|>")
    tokenizer.add_tokens([f"<|{name}|>" for name in SPECIAL], special_tokens=True)
    ids = tokenizer.get_vocab()
    frame = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), ids["<|endoftext|>"])
    frame["decoder_start_token_id"] = ids["<|startoftranscript|>"]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.WhisperConfig(
        vocab_size=len(ids),
        d_model=32,
        max_source_positions=50 * WINDOW,
        max_target_positions=POSITIONS,
        init_std=0.1,
        begin_suppress_tokens=None,
        **{f"{stack}_{key}": size for stack in ("encoder", "decoder") for key, size in sizes.items()},
        **frame,
    )
    torch.manual_seed(0)
    network = transformers.WhisperForConditionalGeneration(config)
    network.generation_config = transformers.GenerationConfig(
        suppress_tokens=[ids[":"], ids["#"]],
        begin_suppress_tokens=[ids["Ġ"], ids["<|endoftext|>"]],
        no_timestamps_token_id=ids["<|notimestamps|>"],
        is_multilingual=multilingual,
        **frame,
    )
    if multilingual:
        network.generation_config.lang_to_id = {f"<|{code}|>": ids[f"<|{code}|>"] for code in SPECIAL[1:4]}
        network.generation_config.task_to_id = {task: ids[f"<|{task}|>"] for task in SPECIAL[4:6]}
    return _saved(folder, network, tokenizer, transformers.WhisperFeatureExtractor(chunk_length=WINDOW))


def ctc(folder="ctc", kind="wav2vec2", letters="AEIOSU", **settings):
    """With group norm. Without letters it is only pre-trained, with no tokenizer and no output layer."""
    units = ["<pad>", "<s>", "</s>", "<unk>", "|", *letters]
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(units),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        conv_dim=(16, 16),
        conv_kernel=(40, 16),
        conv_stride=(40, 16),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.1,
        **settings,
    )
    torch.manual_seed(0)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    if not letters:
        return _saved(folder, transformers.AutoModel.from_config(config), extractor)
    Path("vocab.json").write_text(json.dumps({unit: number for number, unit in enumerate(units)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer("vocab.json")
    return _saved(folder, transformers.AutoModelForCTC.from_config(config), tokenizer, extractor)


def _saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(Path(folder).absolute())


def overrides():
    return [f"model.name={whisper()}", "data.language=en", "data.batch_seconds=8"]
