"""Transformer-Tiny as an Eole run, with the published schedule and Eole's statistics of attention off."""

import json
import re

import sentencepiece

PEAK, WARMUP, WIDTH = 5e-3, 2000, 128


def command(eole, folder, data, vocabulary, report_every, **training):
    """Write a configuration into `folder`. `vocabulary` is a SentencePiece model."""
    pieces = sentencepiece.SentencePieceProcessor(str(vocabulary))
    words = [pieces.id_to_piece(i) for i in range(2, len(pieces))]  # Eole adds its own special tokens.
    (folder / "vocabulary").write_text("".join(f"{word}\t1\n" for word in words))
    corpora = {"corpus": "train", "valid": "val"}
    config = {
        "data": {
            name: {"path_src": f"{data}/{stem}.en", "path_tgt": f"{data}/{stem}.de"}
            for name, stem in corpora.items()
        },
        "src_vocab": str(folder / "vocabulary"),
        "share_vocab": True,
        "transforms": ["sentencepiece"],
        "transforms_configs": {
            "sentencepiece": {"src_subword_model": str(vocabulary), "tgt_subword_model": str(vocabulary)}
        },
        "seed": 1,
        "report_every": report_every,
        "valid_metrics": ["BLEU"],
        "inference": {"beam_size": 1, "max_length": 60},
        "model": {
            "architecture": "transformer",
            "layers": 4,
            "heads": 4,
            "hidden_size": WIDTH,
            "transformer_ff": 256,
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "embeddings": {"word_vec_size": WIDTH, "position_encoding_type": "SinusoidalInterleaved"},
        },
        "training": {
            "model_path": str(folder / "model"),
            "batch_type": "tokens",
            "normalization": "tokens",
            "valid_batch_size": 2048,
            "bucket_size": 29_000,
            "num_workers": 0,
            "self_attn_backend": "pytorch",
            "optim": "adam",
            "adam_beta2": 0.98,
            "param_init_method": "xavier_uniform",
            "decay_method": "noam",
            "warmup_steps": WARMUP,
            "learning_rate": PEAK * (WIDTH * WARMUP) ** 0.5,
            "dropout": [0.3],
            "attention_dropout": [0.0],
            "label_smoothing": 0.1,
            "max_grad_norm": 0,
            "log_attention_entropy": False,
            **training,
        },
    }
    (folder / "eole.yaml").write_text(json.dumps(config))
    return [eole, "train", "--config", folder / "eole.yaml"]


def target_rates(log):
    """Real target tokens a second, for each line that Eole reported."""
    return [float(rate) for rate in re.findall(r"/ *(\d+) tok/s", log)]


def bleus(log):
    return [float(score) for score in re.findall(r"validation BLEU: ([\d.]+)", log)]
