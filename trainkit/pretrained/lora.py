"""Low-rank adapters, through peft."""

import warnings
from typing import Any

from torch import Tensor, nn

from trainkit.errors import InputError, require, suggest


def add_adapters(network: Any, rank: int, alpha: float, targets: list[str] | None) -> None:
    """Freeze the network, and adapt the linear layers of these names, or else all of them."""
    peft = require("peft", "hf")
    # The output layer is left alone: it is often the embedding too, so nothing can be merged into it.
    head = network.get_output_embeddings()
    layers = [name for name, m in network.named_modules() if isinstance(m, nn.Linear) and m is not head]
    chosen = [] if targets else layers
    for target in targets or ():
        if not (matching := [name for name in layers if f".{name}".endswith(f".{target}")]):
            advice = suggest(target, {name.rpartition(".")[2] for name in layers})
            raise InputError(f"model.lora_targets: no linear layer is called {target}. {advice}")
        chosen += matching
    config = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=chosen)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about saving, which is ours to do
        peft.inject_adapter_in_model(config, network)


def is_adapter(name: str) -> bool:
    return ".lora_" in name


def merge(network: Any) -> None:
    """Add each adapter to the weight beneath it. The network goes on computing the same."""
    for module in network.modules():
        if hasattr(module, "lora_A"):
            module.merge()


def without_adapters(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The rest, under the names that the plain network has for them."""
    return {name.replace(".base_layer", ""): t for name, t in tensors.items() if not is_adapter(name)}
