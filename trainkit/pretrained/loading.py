"""Opening a transformers folder as data. Nothing in it can choose code to run or a file to unpickle.

`from_pretrained` obeys what it finds in a folder, so it is only ever handed a vetted configuration and
tensors that are already read.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub.errors import StrictDataclassError
from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

from trainkit.errors import InputError

# Keys of a configuration that point to code or to other files.
DIRECTIVES = ("auto_map", "implementation", "fusion_config", "transformers_weights", "configuration_files")
GENERATION = "generation_config.json"
PREPROCESSOR_FILES = "preprocessor_config.json", "processor_config.json"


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


@quiet()
def read_preprocessor(auto_class: str, folder: Path, name: str) -> Any:
    """An image processor or a feature extractor."""
    files = [path for file in PREPROCESSOR_FILES if (path := folder / file).is_file()]
    if not files:
        raise InputError(f"{name} has no preprocessor_config.json. Save one there with `save_pretrained`.")
    for settings in map(_settings, files):
        for part in [settings, *(value for value in settings.values() if isinstance(value, dict))]:
            # As with a tokenizer, transformers would take any class of its own.
            for kind in filter(None, (part.get("image_processor_type"), part.get("feature_extractor_type"))):
                if "ImageProcessor" not in kind and "FeatureExtractor" not in kind:
                    raise InputError(f"{name} needs {kind}, not a preprocessor of transformers.")
    try:
        auto = getattr(transformers, auto_class)
        return auto.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot open the preprocessor of {name}: {_one_line(error)}") from None


@quiet()
def read_generation(folder: Path) -> Any:
    """The published settings of `generate`, or None."""
    path = folder / GENERATION
    return transformers.GenerationConfig.from_dict(_settings(path)) if path.is_file() else None
