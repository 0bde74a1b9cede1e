"""An image network of transformers or timm as a classifier."""

from functools import partial
from pathlib import Path
from typing import Any, Self, override

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from trainkit.errors import InputError
from trainkit.task import Record
from trainkit.tasks.classify.data import Batch
from trainkit.tasks.classify.images import LabelledImages
from trainkit.tasks.classify.model import Classifier

DINO_RATE = 0.05  # DINOv2 loses its features at the rate that suits other networks.


class ImageClassifier(Classifier):
    data: LabelledImages

    def __init__(self, data: LabelledImages, assets: Path | None, **settings: Any) -> None:
        super().__init__(data, assets, **settings)
        if not assets and data.size:
            self._try_size()

    @torch.no_grad()
    def _try_size(self) -> None:
        try:
            self.eval().features(self.data.join([np.zeros(self.data.preprocessing.shape, np.uint8)]))
        except ValueError, AssertionError, RuntimeError:
            raise InputError(
                f"{self.base.name} cannot take images of data.size={self.data.size}. null is its own size."
            ) from None

    @override
    def parameter_groups(self) -> list[dict[str, Any]]:
        if self.lora_rank or self.base.config.model_type != "dinov2":
            return []
        learning = [weight for weight in self.network.base_model.parameters() if weight.requires_grad]
        return [{"params": learning, "lr_scale": DINO_RATE}]

    @override
    def train(self, mode: bool = True) -> Self:
        """Batch norms keep the statistics that the head was fitted under, whatever the size of a batch."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    @override
    def predict(self, batch: Batch) -> list[Record]:
        records = super().predict(batch)
        for place, (record, view) in enumerate(zip(records, batch.contents, strict=True)):
            if not record["input"]:  # a blank line or row
                records[place] = {"output": "", "input": ""}
            elif "target" in record:
                record["_image"] = partial(np.divide, view, 255)
        return records

    @override
    def export(self, folder: Path) -> None:
        super().export(folder)
        if hasattr(self.network, "timm_model") and self.export_as == "merged":
            # Under timm's names, which transformers reads too.
            tensors = {name: each.contiguous() for name, each in self.network.timm_model.state_dict().items()}
            save_file(tensors, folder / "model.safetensors", {"format": "pt"})
