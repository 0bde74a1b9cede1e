"""Low-rank adapters, through peft."""

import copy
import warnings
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from trainkit.errors import InputError, require, suggest
from trainkit.pretrained.precision import widen


class Adapters:
    """Freezes a network and adapts its linear layers of these names, or else all of them.

    The parameters named in `whole`, and the embeddings of `tokens`, train too.
    """

    def __init__(
        self,
        network: Any,
        rank: int,
        alpha: float,
        targets: list[str] | None,
        whole: set[str],
        tokens: list[int],
    ) -> None:
        self.peft, self.network = require("peft", "hf"), network
        owners = {key.rpartition(".")[0] for key in whole}
        # A layer's running statistics move in training, so it has to be saved like one that learns.
        self.whole_layers = {
            name: module
            for name, module in network.named_modules()
            if (name in owners and not any(module.children())) or hasattr(module, "running_mean")
        }
        frozen = {name: module for name, module in network.named_modules() if name not in self.whole_layers}
        token_layers = _token_layers(network) if tokens else {}
        fragile = network._keep_in_fp32_modules or ()  # These round their input to their weight's type.
        widen(
            network, [m for name, m in frozen.items() if name not in token_layers and not _is(name, *fragile)]
        )

        # The output layer is left alone: it is often the embedding too, so nothing can be merged into it.
        head = network.get_output_embeddings()
        layers = [name for name, m in frozen.items() if isinstance(m, nn.Linear | Conv1D) and m is not head]
        layers = [name for name in layers if not _is_bypassed(network, name)]
        self.config = self.peft.LoraConfig(
            r=rank,
            lora_alpha=alpha,
            target_modules=_chosen(layers, targets),
            trainable_token_indices=dict.fromkeys(token_layers, tokens) or None,
        )
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about saving, which is ours
            self.tuner = self.peft.LoraModel(network, self.config, "default")
        for key, parameter in network.named_parameters():
            if key in whole or parameter.requires_grad:
                parameter.data = parameter.data.float()
                parameter.requires_grad_()

    def changing(self) -> set[str]:
        """The names of the tensors that training changes."""
        names = {key for key, parameter in self.network.named_parameters() if parameter.requires_grad}
        for name, layer in self.whole_layers.items():
            names.update(layer.state_dict(prefix=f"{name}."))
        return names

    def merge(self) -> None:
        """Leave a plain network that computes the same: in fp32, as 16 bits would lose small changes."""
        self.network.float()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.tuner.merge_and_unload()

    def save(self, folder: Path, origin: str) -> None:
        """Write what `PeftModel.from_pretrained` reads."""
        tensors = self.peft.get_peft_model_state_dict(self.network, save_embedding_layers=False)
        for name, layer in self.whole_layers.items():
            tensors |= layer.state_dict(prefix=f"{name}.")
        named = {f"base_model.model.{key}": tensor.clone() for key, tensor in tensors.items()}
        save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})

        config, kind = copy.copy(self.config), type(self.network)
        name, _, revision = (origin, "", "") if Path(origin).is_absolute() else origin.partition("@")
        config.base_model_name_or_path, config.revision = name, revision or None
        config.modules_to_save, config.inference_mode = list(self.whole_layers) or None, True
        config.save_pretrained(
            folder, auto_mapping_dict={"base_model_class": kind.__name__, "parent_library": kind.__module__}
        )


def _is(name: str, *endings: str) -> bool:
    return any(f".{name}".endswith(f".{ending}") for ending in endings)


def _is_bypassed(network: Any, name: str) -> bool:
    """A state-space layer hands these weights to its kernel, which would leave their adapters out."""
    owner = network.get_submodule(name.rpartition(".")[0])
    return type(owner).__name__.endswith("Mixer") and _is(name, "out_proj", "dt_proj")


def _chosen(layers: list[str], targets: list[str] | None) -> list[str]:
    if not layers:
        raise InputError("This model has no linear layer to adapt. Set model.lora_rank=null.")
    for target in targets or ():
        if not any(_is(name, target) for name in layers):
            advice = suggest(target, {name.rpartition(".")[2] for name in layers})
            raise InputError(f"model.lora_targets: no linear layer is called {target}. {advice}")
    return [name for name in layers if not targets or _is(name, *targets)]


def _token_layers(network: Any) -> dict[str, nn.Module]:
    """The layers with a row for each token. peft itself finds an output layer that is tied to the input."""
    layers = [network.get_input_embeddings()]
    head = network.get_output_embeddings()
    if head is not None and head.weight is not layers[0].weight:
        layers.append(head)
    return {name: module for name, module in network.named_modules() if module in layers}
