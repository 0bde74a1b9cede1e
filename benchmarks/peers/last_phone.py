"""The model and data that both sides of the sweep benchmark train: a word's last phone from its letters."""

from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset

LETTERS = 8  # from the word's end
CLASSES = 39


def network() -> nn.Module:
    layers = nn.Linear(LETTERS * 32, 256), nn.ReLU(), nn.Linear(256, CLASSES)
    return nn.Sequential(nn.Embedding(256, 32), nn.Flatten(), *layers)


def read(folder: str | Path) -> dict[str, TensorDataset]:
    """Every fifth line of CMUdict's training and development files."""
    phones: dict[str, int] = {}
    splits = {}
    for split, file in (("train", "train.tsv"), ("valid", "dev.tsv")):
        pairs = [line.split("\t") for line in Path(folder, file).read_text().splitlines()[::5]]
        letters = bytearray(b"".join(word.encode()[-LETTERS:].rjust(LETTERS) for word, _ in pairs))
        labels = [phones.setdefault(said.split()[-1], len(phones)) for _, said in pairs]
        words = torch.frombuffer(letters, dtype=torch.uint8).view(-1, LETTERS).long()
        splits[split] = TensorDataset(words, torch.tensor(labels))
    return splits
