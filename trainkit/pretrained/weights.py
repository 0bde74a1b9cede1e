"""A published model's weights: which files hold them, and reading those as data."""

import os
import pickle
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trainkit.errors import InputError
from trainkit.pretrained.hub import fetch

ALLOW_PICKLE = "TRAINKIT_ALLOW_PICKLE"  # not a key, so that no stored run can set it


def weight_files(name: str) -> list[Path]:
    """The files with a model's weights, downloaded if need be."""
    formats = [["model.safetensors", "model*-of-*.safetensors"]]
    if os.environ.get(ALLOW_PICKLE) == "1":
        formats.append(["pytorch_model.bin", "pytorch_model-*-of-*.bin"])
    for patterns in formats:
        folder = fetch(name, patterns)
        for pattern in patterns:
            if files := sorted(folder.glob(pattern)):
                return files
    raise InputError(
        f"Found no model.safetensors for {name}. A hub model's first download needs the network. If it has "
        f"only pytorch_model.bin, which is a pickle, and you trust its author, set {ALLOW_PICKLE}=1."
    )


def read_weights(files: list[Path]) -> dict[str, Tensor]:
    """The tensors in their stored precision. Nothing stays mapped, so the files may change afterwards."""
    tensors: dict[str, Tensor] = {}
    for path in files:
        try:
            tensors.update(_unpickled(path) if path.suffix == ".bin" else _read(path))
        except (SafetensorError, OSError, pickle.UnpicklingError) as error:
            raise InputError(f"Cannot read {path}: {error}") from None
    return tensors


def _read(path: Path) -> Iterator[tuple[str, Tensor]]:
    with safe_open(path, "pt", backend="pread") as file:
        for key in file.offset_keys():
            yield key, file.get_tensor(key).clone()  # into memory that torch has aligned


def _unpickled(path: Path) -> dict[str, Tensor]:
    if os.environ.get(ALLOW_PICKLE) != "1":
        raise InputError(f"{path} is a pickle. If you trust its author, set {ALLOW_PICKLE}=1.")
    return dict(torch.load(path, "cpu", weights_only=True))
