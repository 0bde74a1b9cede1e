"""Image networks of transformers and of timm, which transformers wraps, with their own preprocessing."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
lazy import timm
lazy from PIL import Image

from trainkit.errors import InputError
from trainkit.pretrained.base import Base

type View = NDArray[np.uint8]
"""(height, width, 3): an image as a network sees it, but for normalisation."""

TIMM = "timm_wrapper"
TIMM_DIRECTIVES = "pretrained", "checkpoint", "cache_dir"  # arguments that would have timm open files


class ImageBase(Base):
    """timm keeps its preprocessing in config.json, which it writes in a form of its own."""

    @override
    def fit(self) -> None:
        is_bare = "/" not in self.name and not Path(self.name).exists()
        if is_bare and self.name in {*timm.list_models(pretrained=True), *timm.list_models()}:
            published = timm.get_pretrained_cfg(self.name).hf_hub_id
            raise InputError(f"Give timm's models by their hub ids, as in model.name={published}.")
        super().fit()
        if self.config.model_type == TIMM:
            with torch.device("meta"):
                head = self.auto_class.from_config(self.config).timm_model.get_classifier()
            if not isinstance(head, nn.Linear):
                raise InputError(f"{self.name} does not end in one linear layer. Choose another.")

    @override
    def _open(self, folder: Path) -> None:
        if (config := _timm_config(folder / "config.json", self.name)) is None:
            super()._open(folder)
            return
        self.folder, self.config = folder, config
        self.auto_class = transformers.AutoModelForImageClassification
        self.preprocessor = _TimmProcessor(config)

    def resize(self, side: int) -> None:
        """While fitting, make the network's input so many pixels high, with all else in proportion."""
        ratio = side / Preprocessing(self.preprocessor).shape[0]
        if self.config.model_type == TIMM:
            settings = self.config.pretrained_cfg
            settings["input_size"] = [3, side, round(ratio * settings["input_size"][2])]
            settings.pop("test_input_size", None)
            self.keep(self.config)
            return
        for name in ("size", "crop_size"):
            if sizes := getattr(self.preprocessor, name, None):
                scaled = {key: round(ratio * value) for key, value in dict(sizes).items()}
                setattr(self.preprocessor, name, type(sizes)(**scaled))
        self.keep(self.preprocessor)


class _TimmProcessor:
    """What transformers makes of a timm model's settings, which are saved with its configuration."""

    def __init__(self, config: Any) -> None:
        self.config = config
        self.process = transformers.TimmWrapperImageProcessor(config.pretrained_cfg)

    def __call__(self, image: Image.Image, return_tensors: str) -> Mapping[str, Tensor]:
        return self.process(image, return_tensors=return_tensors)

    def save_pretrained(self, folder: Path) -> None:
        self.config.save_pretrained(folder)


def _timm_config(path: Path, name: str) -> Any:
    """None for any other file. Only what describes the network is taken from it."""
    try:
        settings = json.loads(path.read_bytes())
        architecture, published = settings["architecture"], dict(settings["pretrained_cfg"])
        arguments = dict(settings.get("model_args") or {})
    except OSError, ValueError, KeyError, TypeError:
        return None
    if architecture not in timm.list_models():
        raise InputError(f"{name} is a {architecture} model, unknown to timm.")
    if directives := [key for key in arguments if key.startswith(TIMM_DIRECTIVES)]:
        raise InputError(f"The config.json of {name} sets {directives[0]}, which would open other files.")
    for key in ("num_classes", "label_names", "label_descriptions"):
        published.pop(key, None)
    settings = {"architecture": architecture, "pretrained_cfg": published, "model_args": arguments or None}
    return transformers.TimmWrapperConfig(**settings)


class Preprocessing:
    """Any image processor in two halves, so that a cache can hold bytes: the view, and its normalisation."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        black, white = (
            self._process(Image.new("RGB", (48, 32))),
            self._process(Image.new("RGB", (32, 48), "white")),
        )
        if black.shape != white.shape or len(black) != 3:
            raise InputError("This model does not take colour images of one size. Choose another model.name.")
        self.shape = *black.shape[1:], 3
        self.black = black.amin((1, 2), keepdim=True)
        self.step = (white.amax((1, 2), keepdim=True) - self.black) / 255

    def _process(self, image: Image.Image) -> Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]

    def view(self, image: Image.Image) -> View:
        levels = (self._process(image) - self.black) / self.step
        return levels.round().clamp(0, 255).byte().permute(1, 2, 0).contiguous().numpy()

    def normalise(self, views: list[View]) -> Tensor:
        """(batch, 3, height, width), with the channels last in memory, as convolutions prefer."""
        return torch.from_numpy(np.stack(views)).permute(0, 3, 1, 2) * self.step + self.black
