"""Building a network of transformers from a vetted configuration and tensors, and writing one out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from trainkit.errors import InputError, plural
from trainkit.pretrained.loading import quiet
from trainkit.pretrained.precision import stored_dtype
from trainkit.pretrained.weights import read_weights

type Head = Literal["published", "trained", "new"]
"""The layers above the base model. `trained` ones are made if they are absent or of another size, and
train even under LoRA. `new` is the same, but never keeps the last layer, whose outputs meant other things."""

OPTIONAL = {"pooler", "masked_spec_embed"}  # Only some heads use these, so many files lack them.


@dataclass
class Plan:
    auto_class: Any
    config: Any
    head: Head = "published"
    token_count: int = 0
    """The embeddings grow to this many rows."""
    seed: int = field(default_factory=torch.initial_seed)
    """New tensors follow from it, so that a run that starts over draws them alike."""

    @quiet()
    def loaded(self, files: list[Path], frozen: bool = False) -> tuple[Any, set[str]]:
        """The network with these weights, and the names of those that must train whatever else is frozen.

        It is in fp32, unless it is to be `frozen`: then it is in the files' precision, and needs `widen`.
        """
        tensors = read_weights(files)
        dtype = stored_dtype(tensors) if frozen else torch.float32
        for key, tensor in tensors.items():  # One at a time, so that there are never two of all.
            tensors[key] = tensor.to(dtype) if tensor.is_floating_point() else tensor
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            network, report = self._holding(tensors, dtype)
            head = self._prepare_head(network)

        absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        made = [key for key, p in network.named_parameters() if key in absent and p.requires_grad]
        if lacking := [key for key in made if key not in head and not OPTIONAL & set(key.split("."))]:
            count = plural(len(lacking), "weight")
            raise InputError(f"{files[0]} lacks {count} of its configuration, such as {lacking[0]}.")
        self._grow(network)
        return network, {*made, *head}

    @quiet()
    def blank(self, trainable: dict[str, bool]) -> Any:
        """The network with exactly these parameters, for stored weights to fill."""
        with torch.device("meta"):  # Random weights would take seconds to draw.
            outline = self.auto_class.from_config(self.config, trust_remote_code=False)
        zeros = {key: torch.zeros(outline.get_parameter(key).shape) for key in trainable}
        network, _ = self._holding(zeros, torch.float32)
        self._grow(network)
        for key, learns in trainable.items():
            # Loading unties what a configuration ties if the weights differ, as Flan-T5's do.
            if key not in dict(network.named_parameters()):
                owner, _, name = key.rpartition(".")
                setattr(network.get_submodule(owner), name, nn.Parameter(network.get_parameter(key).clone()))
            network.get_parameter(key).requires_grad_(learns)
        return network

    def _holding(self, tensors: dict[str, Tensor], dtype: torch.dtype) -> Any:
        """The network, and a report of what did not fit."""
        with torch.device("meta"):  # An auto class may know several for one configuration.
            cls = type(self.auto_class.from_config(self.config, trust_remote_code=False))
        return cls.from_pretrained(
            None,
            config=self.config,
            state_dict=tensors,
            dtype=dtype,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )

    @torch.no_grad()
    def _prepare_head(self, network: Any) -> set[str]:
        if self.head == "published":
            return set()
        body = set(network.base_model.parameters())
        if hasattr(network, "timm_model"):  # Its base model is all of it.
            body -= set(network.timm_model.get_classifier().parameters())
        if self.head == "new":
            *_, last = (m for m in network.modules() if isinstance(m, nn.Linear) and m.weight not in body)
            last.weight.normal_(std=0.02)
            if last.bias is not None:
                last.bias.zero_()
        return {key for key, parameter in network.named_parameters() if parameter not in body}

    @torch.no_grad()
    def _grow(self, network: Any) -> None:
        """New rows start as the mean of the old, which leaves the other tokens' probabilities near alone."""
        if not self.token_count or self.token_count <= (old := network.get_input_embeddings().num_embeddings):
            return
        network.resize_token_embeddings(self.token_count, mean_resizing=False)
        for layer in filter(None, (network.get_input_embeddings(), network.get_output_embeddings())):
            for parameter in layer.parameters():
                parameter[old:] = parameter[:old].mean(0, dtype=torch.float32)


def write_network(network: Any, folder: Path) -> None:
    """Its configuration, and its fp32 weights under their published names, with tied ones once."""
    tensors = network.state_dict(keep_vars=True)
    first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    published = revert_weight_conversion(network, {name: tensors[name].data for name in first_names.values()})
    contiguous = {name: tensor.contiguous() for name, tensor in published.items()}
    save_file(contiguous, folder / "model.safetensors", {"format": "pt"})
    write_config(network, folder)


def write_config(network: Any, folder: Path) -> None:
    for module in network.modules():
        if hasattr(module, "config"):
            module.config.dtype = torch.float32
    network.config.architectures = [type(network).__name__]
    network.config.save_pretrained(folder)
