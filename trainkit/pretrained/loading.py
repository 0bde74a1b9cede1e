"""Opening a transformers folder as data. Nothing in it can choose code to run or a file to unpickle.

`from_pretrained` obeys what it finds in a folder, so it is only ever handed a vetted configuration and
tensors that are already read.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

from trainkit.errors import InputError
from trainkit.pretrained.hub import fetch

# Keys of a configuration that point to code or to other files.
DIRECTIVES = ("auto_map", "implementation", "fusion_config", "transformers_weights", "configuration_files")
ALLOW_PICKLE = "TRAINKIT_ALLOW_PICKLE"  # not a key, so that no stored run can set it


@contextmanager
def quiet() -> Iterator[None]:
    """Keep transformers' advice and progress bars off the screen."""
    logs = transformers.logging
    level = logs.get_verbosity()
    hook = logs.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    logs.set_verbosity_error()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        logs.set_tqdm_hook(hook)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _settings(path: Path) -> dict[str, Any]:
    def vetted(values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if not any(word in key for word in DIRECTIVES)}

    try:
        return dict(json.loads(path.read_bytes(), object_hook=vetted))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from None


@quiet()
def read_config(folder: Path, name: str) -> Any:
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json. Give a model that `save_pretrained` or `export` wrote.")
    settings = _settings(folder / "config.json")
    kind = settings.pop("model_type", None)
    if kind not in transformers.CONFIG_MAPPING:
        raise InputError(f"{name} is a {kind} model, unknown to transformers. Its own code is never run.")
    if settings.get("quantization_config"):
        raise InputError(f"{name} is quantised. Give the model that it was made from.")
    try:
        return transformers.AutoConfig.for_model(kind, **settings)
    except (ValueError, StrictDataclassError) as error:
        raise InputError(f"The config.json of {name} is not valid: {_one_line(error)}") from None


@quiet()
def read_tokenizer(folder: Path, name: str, config: Any, **options: str) -> Any:
    settings = _settings(path) if (path := folder / "tokenizer_config.json").is_file() else {}
    # transformers would take any class of its own for the tokenizer, and have that class load the folder.
    for kind in filter(None, (settings.get("tokenizer_class"), getattr(config, "tokenizer_class", None))):
        found = tokenizer_class_from_name(kind.removesuffix("Fast"))
        if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedTokenizerBase)):
            raise InputError(f"{name} needs {kind}, not a tokenizer of transformers. Its code is never run.")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, config=config, trust_remote_code=False, local_files_only=True, **options
        )
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InputError(f"Cannot open the tokenizer of {name}: {_one_line(error)}") from None
    files = [*tokenizer.vocab_files_names.values(), "tokenizer.json"]
    if tokenizer.vocab_files_names and not any((folder / file).is_file() for file in files):
        # transformers has made up an empty one.
        raise InputError(f"{name} has no tokenizer. Save one there with `tokenizer.save_pretrained`.")
    return tokenizer


def weight_files(name: str) -> list[Path]:
    """The files with a model's weights, downloaded if need be."""
    formats = [["model.safetensors", "model-*-of-*.safetensors"]]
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


@quiet()
def pretrained(kind: Any, config: Any, files: list[Path], unused: str = "") -> Any:
    """The network of an auto class with these weights. Only those of the module `unused` may be absent."""
    tensors: dict[str, Tensor] = {}
    for path in files:
        try:
            read = torch.load(path, "cpu", weights_only=True) if path.suffix == ".bin" else load_file(path)
        except (SafetensorError, OSError) as error:
            raise InputError(f"Cannot read {path}: {error}") from None
        tensors |= {key: tensor.clone() for key, tensor in read.items()}  # They were mapped from the file.
    network, report = _holding(kind, config, tensors)
    absent = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    needed = (key for key, p in network.named_parameters() if p.requires_grad and key.split(".")[0] != unused)
    if random := [key for key in needed if key in absent]:
        raise InputError(f"{files[0]} lacks {len(random)} weights of its configuration, such as {random[0]}.")
    return network


@quiet()
def blank(kind: Any, config: Any, trainable: dict[str, bool]) -> Any:
    """The network with exactly these parameters, for stored weights to fill."""
    with torch.device("meta"):  # Random weights would take seconds to draw.
        outline = kind.from_config(config, trust_remote_code=False)
    zeros = {key: torch.zeros(outline.get_parameter(key).shape) for key in trainable}
    network, _ = _holding(kind, config, zeros)
    for key, learns in trainable.items():
        # Loading unties what a configuration ties if the weights differ, as Flan-T5's do.
        if key not in dict(network.named_parameters()):
            owner, _, attribute = key.rpartition(".")
            setattr(network.get_submodule(owner), attribute, nn.Parameter(network.get_parameter(key).clone()))
        network.get_parameter(key).requires_grad_(learns)
    return network


def _holding(kind: Any, config: Any, tensors: dict[str, Tensor]) -> Any:
    """The network, and a report of what did not fit."""
    return kind._model_mapping[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=tensors,
        dtype=torch.float32,
        use_kernels=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
