"""Tensors and plain values in one safetensors file that carries its own version and checksum. No pickle."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from trainkit.runs.format import FORMAT, check_format

type Weights = dict[str, Tensor]


class Damaged(Exception):
    """A file is missing, cut short or altered."""


def write(path: Path, tensors: Weights, notes: dict[str, Any]) -> None:
    notes = {"format": FORMAT, **notes}
    # One metadata key, because safetensors writes several in random order.
    header = json.dumps({"sha256": checksum(tensors, notes), **notes})
    path.touch()
    mode = path.stat().st_mode  # safetensors would make the file private, unlike the rest of a run.
    try:
        save_file(tensors, path, {"trainkit": header})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(mode)


def read(path: Path) -> tuple[Weights, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads(file.metadata()["trainkit"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        expected = notes.pop("sha256")
    except (OSError, SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(f"{path} cannot be read ({error})") from None
    if expected != checksum(tensors, notes):
        raise Damaged(f"{path} does not match its checksum")
    check_format(notes["format"], path)
    return tensors, notes


def checksum(tensors: Weights, notes: dict[str, Any] | None = None) -> str:
    digest = hashlib.sha256(json.dumps(notes).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def pack(value: Any, tensors: Weights, name: str = "") -> Any:
    """Any nesting of containers as JSON, with its tensors moved to `tensors`."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, dict):  # as pairs, since keys need not be text
        pairs = [[key, pack(item, tensors, f"{name}/{key}")] for key, item in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, list | tuple):
        items = [pack(item, tensors, f"{name}/{place}") for place, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"{name} is a {type(value).__name__}; a checkpoint holds only tensors and plain values.")


def unpack(value: Any, tensors: Weights) -> Any:
    if isinstance(value, list):
        return [unpack(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "tuple":
        return tuple(unpack(content, tensors))
    items = {key: unpack(item, tensors) for key, item in content}
    return Counter(items) if kind == "counter" else items
