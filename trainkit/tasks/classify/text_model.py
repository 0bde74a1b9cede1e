"""A text encoder of transformers as a classifier."""

import json
from pathlib import Path
from typing import Any, ClassVar, Literal, override

from torch import Tensor

from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.pretrained.networks import write_network
from trainkit.tasks.classify.model import Classifier
from trainkit.tasks.classify.pooling import add_pooling_layer, bridge, can_pool, pooled
from trainkit.tasks.classify.texts import LabelledTexts


class TextClassifier(Classifier):
    fixed: ClassVar[tuple[str, ...]] = (*Classifier.fixed, "pooling")

    data: LabelledTexts

    def __init__(
        self,
        data: LabelledTexts,
        assets: Path | None,
        pooling: Literal["auto", "own"] = "auto",
        **settings: Any,
    ) -> None:
        super().__init__(data, assets, **settings)
        wanted = pooling == "auto" and can_pool(data.base.config) and self.export_as != "adapter"
        self.takes_mean = self.notes.setdefault("takes_mean", wanted)
        if self.takes_mean and self.export_as == "adapter":
            raise InputError(
                "This model classifies by the mean of a text's tokens, which an adapter cannot express. "
                "Export it merged, or train with model.export_as=adapter."
            )
        if self.takes_mean:
            bridge(self.network).requires_grad_(False)

    @override
    def configuration(self) -> dict[str, Any]:
        return super().configuration() | {"pad_token_id": self.data.tokenizer.pad_token_id}

    @override
    def features(self, inputs: dict[str, Tensor]) -> Tensor:
        if not self.takes_mean:
            return super().features(inputs)
        return pooled(self.network.base_model(**inputs).last_hidden_state, inputs["attention_mask"])

    @override
    def features_key(self) -> Any:
        return self.origin.checksums if self.takes_mean else super().features_key()

    @override
    def export(self, folder: Path) -> None:
        super().export(folder)
        if self.takes_mean:
            add_pooling_layer(self.network)
            write_network(self.network, folder)
        path = folder / "tokenizer_config.json"
        as_trained = {"model_max_length": self.data.max_length, "split_special_tokens": True}
        write_json(path, json.loads(path.read_bytes()) | as_trained)
