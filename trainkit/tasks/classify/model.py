"""A pretrained network under a linear head, which is fitted on its frozen features before the rest trains."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, ClassVar, override

import numpy as np
import torch
from pydantic import Field, NonNegativeInt
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.data.base import LazyExamples
from trainkit.data.cache import cached
from trainkit.data.corpus import text_hash
from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.pretrained.kernels import FastKernels
from trainkit.pretrained.tuning import FineTuning
from trainkit.task import Exhibit, Loss, Record
from trainkit.tasks.classify import exhibits, fitting, scores
from trainkit.tasks.classify.data import Batch, Labelled
from trainkit.tasks.classify.first_head import fit_head, frozen_features
from trainkit.tasks.classify.labels import Target

log = logging.getLogger(__name__)

type Share = Annotated[float, Field(ge=0, le=1)]

PROBLEMS = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "number": "regression",
}
WEIGHT_SIZE = 0.02  # that of a pretrained network's weights, which the learning rate suits


class Classifier(FineTuning):
    """Its logits are `scale * head(features) + shift`. An export has both folded into the head."""

    fixed: ClassVar[tuple[str, ...]] = (*FineTuning.fixed, "frozen", "balance", "head_examples")
    bf16_on_cpu = "training"

    scale: Tensor
    shift: Tensor
    thresholds: Tensor
    lean: Tensor

    def __init__(
        self,
        data: Labelled[Any],
        assets: Path | None,
        name: str,
        frozen: Share | None = None,
        balance: Share = 0.5,
        head_examples: NonNegativeInt = 10_000,
        exact: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.data, self.kind, self.names = data, data.labels.kind, data.labels.names
        self.balance, self.head_examples, self.exact = balance, head_examples, exact
        self.open(data.base, assets, name, self.configuration(), head="new")
        self._head_name = self._find_head(name)
        if frozen is not None:
            self._freeze(frozen)

        outputs = self.head.out_features
        self.register_buffer("scale", torch.tensor(data.learned["spread"]))
        self.register_buffer("shift", torch.zeros(outputs))
        self.register_buffer("thresholds", torch.full((outputs,), 0.5))
        # Training adds a part of the labels' frequencies to the logits, so the network need not learn that
        # part, and rare labels get their due (Menon et al., 2021). Calibration decides how much to put back.
        self.register_buffer("lean", balance * self._prior(), persistent=False)

    def configuration(self) -> dict[str, Any]:
        names = self.names or ["value"]
        return {
            "id2label": dict(enumerate(names)),
            "label2id": {name: place for place, name in enumerate(names)},
            "problem_type": PROBLEMS[self.kind],
        }

    @property
    def head(self) -> nn.Linear:
        return self.network.get_submodule(self._head_name)

    def _find_head(self, model: str) -> str:
        *_, (name, layer) = (pair for pair in self.network.named_modules() if isinstance(pair[1], nn.Linear))
        if layer.out_features != max(1, len(self.names)) or layer.bias is None:
            raise _unusual_head(model)
        return name

    def _freeze(self, share: float) -> None:
        """The input layers, and this share of the blocks above them."""
        blocks = [block for block in _blocks(self.network) if self.head not in block.modules()]
        above = blocks[round(share * len(blocks)) :]
        training = {parameter for module in (*above, self.head) for parameter in module.parameters()}
        for parameter in self.network.parameters():
            if parameter in training:
                break
            parameter.requires_grad_(False)

    def _prior(self) -> Tensor:
        """The labels' frequencies in training, as logits."""
        counts = torch.tensor(self.data.learned["counts"]) + 1.0
        if self.kind == "single":
            return counts.log() - counts.log().mean()
        return (counts / (self.data.learned["rows"] + 2)).logit() if self.kind == "multi" else torch.zeros(1)

    def features(self, inputs: dict[str, Tensor]) -> Tensor:
        """(batch, width): what the network gives its head."""
        seen: list[Tensor] = []
        with self.head.register_forward_hook(lambda _, given, output: seen.extend((given[0], output))):
            logits = self.network(**inputs).logits
        if len(seen) != 2 or seen[1] is not logits or logits.dim() != 2:
            raise _unusual_head(self.base.name)
        return seen[0]

    def logits(self, batch: Batch) -> Tensor:
        """In fp32. So is all of a finished model, whose scores are then those of its export."""
        device = batch.targets.device.type
        exact = self.exact and not (self.training or self.clock.training)
        with FastKernels(), torch.autocast(device, enabled=False) if exact else nullcontext():
            features = self.features(batch.inputs)
        with torch.autocast(device, enabled=False):
            raw = F.linear(features.float(), self.head.weight.float(), self.head.bias.float())
            return self.scale * raw + self.shift

    @override
    def forward(self, batch: Batch) -> Loss:
        logits, spread = self.logits(batch), self.data.learned["spread"]
        if self.training:
            logits = logits + self.lean
        else:
            batch.logits = logits.detach()
        return Loss(fitting.summed_loss(self.kind, logits / spread, batch.targets / spread), len(logits))

    @override
    def predict(self, batch: Batch) -> list[Record]:
        logits = (self.logits(batch) if batch.logits is None else batch.logits).cpu()
        batch.logits = None
        records = self._numbers(logits) if self.kind == "number" else self._labels(logits)
        for record, shown, truth, row in zip(records, batch.shown, batch.truths, logits.numpy(), strict=True):
            record["input"] = shown
            if truth is not None:
                record |= {"target": _written(truth), "_truth": truth, "_logits": row}
            if isinstance(truth, tuple):  # A whole split's scores by name would take gigabytes.
                record["_conviction"] = exhibits.conviction(record.pop("scores"), truth, record["_guess"])
        return records

    def _numbers(self, logits: Tensor) -> list[Record]:
        return [{"output": _written(value), "value": value} for value in logits[:, 0].tolist()]

    def _labels(self, logits: Tensor) -> list[Record]:
        chances, thresholds = fitting.probabilities(self.kind, logits), self.thresholds.tolist()
        records = []
        for row, top in zip(chances.tolist(), chances.argmax(1).tolist(), strict=True):
            places = [top]
            if self.kind == "multi":
                passed = [place for place, least in enumerate(thresholds) if row[place] >= least]
                if passed or self.data.learned["may_have_none"]:
                    places = sorted(passed, key=row.__getitem__, reverse=True)
            guess = tuple(self.names[place] for place in places)
            own = {"confidence": row[top]} if self.kind == "single" else {"labels": list(guess)}
            named = dict(zip(self.names, row, strict=True))
            records.append({"output": _written(guess), **own, "scores": named, "_guess": guess})
        return records

    @override
    def score(self, records: list[Record]) -> dict[str, float]:
        truths = [record["_truth"] for record in records]
        if self.kind == "number":
            found = scores.number_scores(np.array(truths), np.array([record["value"] for record in records]))
        else:
            found = scores.label_scores(truths, [record["_guess"] for record in records])
        if self.kind == "single":
            right = np.array([record["_truth"] == record["_guess"] for record in records])
            confidence = np.array([record["confidence"] for record in records])
            found["calibration_error"] = scores.calibration_error(confidence, right)
        logits, targets = (side / self.data.learned["spread"] for side in self._stacked(records))
        return found | {"calibrated_loss": fitting.calibrated_loss(self.kind, logits, targets, self._prior())}

    def _stacked(self, records: list[Record]) -> tuple[Tensor, Tensor]:
        logits = torch.from_numpy(np.stack([record["_logits"] for record in records]))
        return logits, self.data.target_matrix([record["_truth"] for record in records])

    @override
    def illustrate(self, records: list[Record]) -> dict[str, Exhibit]:
        if self.clock.training:
            return {}
        if self.kind == "number":
            return {"mistakes": exhibits.largest_errors(records), "scatter": exhibits.scatter_figure(records)}
        return {
            "labels": exhibits.label_table(records),
            "mistakes": exhibits.confident_mistakes(records),
            "confusion": exhibits.confusion_figure(records, self.names),
        }

    @override
    def calibrate(self, records: list[Record]) -> None:
        if self.kind == "number":
            return
        (logits, targets), prior = self._stacked(records), self._prior()
        found = fitting.fit_calibration(self.kind, logits, targets, prior)
        self.scale.mul_(found.sharpness)
        self.shift.copy_(found.sharpness * self.shift.cpu() + found.leaning * prior)
        if self.kind == "multi":
            chances = (found.sharpness * logits + found.leaning * prior).sigmoid()
            self.thresholds.copy_(
                torch.from_numpy(fitting.fit_thresholds(chances.numpy(), targets.numpy() > 0))
            )

    @override
    def initialise(self) -> None:
        device = self.scale.device
        super().initialise()
        self.to(device)
        if self.notes["inherited"] or not self.head_examples:
            return
        examples = self.data.probe(self.head_examples)

        def build(folder: Path) -> None:
            save_file({"head": self._fitted_head(examples)}, folder / "head.safetensors")

        rows = text_hash(str(np.asarray(examples.items).tolist()))
        key = self.data.inputs_key(), self.data.learned, rows, self.features_key(), self.balance, device.type
        self._take_head(load_file(cached("fitted-head-1", key, build) / "head.safetensors")["head"])

    def features_key(self) -> Any:
        """A JSON value that changes with the frozen network. The seed draws any layers that it lacked."""
        return self.origin.checksums, self.notes["settings"], self._plan.seed

    @override
    @torch.no_grad()
    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A head that was trained for other labels is of no use, even if they were as many."""
        if not self.data.learned.get("relabelled"):
            return weights
        own = self.state_dict()
        for name in own.keys() & weights.keys() - {"scale", "shift", "thresholds"}:
            if not name.startswith(f"{self._head_name}."):
                own[name].copy_(weights[name])
        if self.head_examples:
            self._take_head(self._fitted_head(self.data.probe(self.head_examples)))
        log.info("init_from has other labels, so its head is replaced.")
        return own

    def _fitted_head(self, examples: LazyExamples) -> Tensor:
        was_training = self.network.training
        self.network.eval()
        features, targets = frozen_features(self.features, self.data, examples, self.scale.device)
        self.network.train(was_training)
        return fit_head(self.kind, features, targets, self._prior(), self.lean.cpu())

    @torch.no_grad()
    def _take_head(self, fitted: Tensor) -> None:
        scale = fitted[:, :-1].square().mean().sqrt().clamp(min=1e-20) / WEIGHT_SIZE
        self.head.weight.copy_(fitted[:, :-1] / scale)
        self.head.bias.zero_()
        self.scale.copy_(scale)
        self.shift.copy_(fitted[:, -1])

    @override
    @torch.no_grad()
    def export(self, folder: Path) -> None:
        self.head.weight.mul_(self.scale)
        self.head.bias.mul_(self.scale).add_(self.shift)
        if self.kind == "multi":
            self.network.config.thresholds = dict(zip(self.names, self.thresholds.tolist(), strict=True))
        super().export(folder)
        if self.export_as == "adapter":  # Its base knows nothing of the labels.
            write_json(
                folder / "labels.json", self.configuration() | {"thresholds": self.thresholds.tolist()}
            )


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The members of its outermost lists of layers."""
    if isinstance(module, nn.ModuleList | nn.Sequential):
        return [child for child in module.children() if any(True for _ in child.parameters())]
    return [block for child in module.children() for block in _blocks(child)]


def _written(target: Target) -> str:
    if isinstance(target, tuple):
        return "; ".join(target)
    return np.format_float_positional(target, 7, fractional=False, trim="-")


def _unusual_head(model: str) -> InputError:
    return InputError(f"{model} does not end in one linear layer over a whole input. Choose another.")
