"""Item text as vectors from a frozen encoder, computed once and cached."""

import re
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
lazy from transformers import AutoModel

from trainkit.data.cache import cached, tracked
from trainkit.errors import InputError
from trainkit.files import checksums
lazy from trainkit.pretrained import hub, loading, networks, weights

type Vectors = NDArray[np.float32]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
HASHED = "hashed"
"""Counts of character trigrams. It needs no download, and knows spelling but not meaning."""

BUCKETS = 256
MAX_TOKENS = 128


def text_vectors(texts: list[str], encoder: str) -> Vectors:
    """(texts, width), each of length 1."""
    version = checksums(Path(encoder)) if encoder != HASHED and Path(encoder).is_dir() else None
    folder = cached("item-vectors-1", [encoder, version, texts], partial(_write, texts, encoder))
    return np.load(folder / "vectors.npy")


def _write(texts: list[str], encoder: str, folder: Path) -> None:
    vectors = _hashed(texts) if encoder == HASHED else _pooled(texts, encoder)
    np.save(folder / "vectors.npy", vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9))


def _hashed(texts: list[str]) -> Vectors:
    vectors = np.zeros((len(texts), BUCKETS), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", text.casefold()):
            for start in range(len(word)):
                code = zlib.crc32(f" {word} "[start : start + 3].encode())
                vector[code % BUCKETS] += 1 if code >> 31 else -1
    return vectors


@torch.no_grad()
def _pooled(texts: list[str], encoder: str) -> Vectors:
    """The mean of a Hugging Face encoder's last states."""
    try:
        folder = hub.fetch(encoder, hub.DESCRIPTION)
    except InputError as error:
        raise InputError(f"{error} data.encoder=hashed needs no download.") from None
    config = loading.read_config(folder, encoder)
    tokenizer = loading.read_tokenizer(folder, encoder, config)
    model, _ = networks.Plan(AutoModel, config).loaded(weights.weight_files(encoder))
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    model.to(device).eval()
    vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
    by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))
    for rows in tracked(by_length, "Encoding item text", len(texts), size=64):
        some = [texts[row] for row in rows]
        batch = tokenizer(some, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        mask = batch.to(device)["attention_mask"][..., None]
        vectors[rows] = ((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1).clamp(min=1)).cpu()
    return vectors
