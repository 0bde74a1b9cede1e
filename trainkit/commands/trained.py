"""The model of a run, a checkpoint or an export, opened for use."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainkit.commands.assets import reopen
from trainkit.commands.changes import check_for_inference
from trainkit.config.draft import Draft
from trainkit.config.overrides import Override
from trainkit.config.schema import check
from trainkit.config.sources import carried_modules, import_carried
from trainkit.config.typed import Settings
from trainkit.data.base import Examples
from trainkit.engine.checkpoints import model_weights
from trainkit.engine.device import Device
from trainkit.engine.evaluation import Evaluator
from trainkit.engine.weights import load
from trainkit.errors import InputError
from trainkit.report.text import as_plain
from trainkit.runs.model_folder import ModelFolder
from trainkit.task import Record

PARTS = ("model", "data")


class Trained:
    def __init__(
        self, directory: Path, overrides: Sequence[str], new_files: bool = False, trust_code: bool = False
    ) -> None:
        """`new_files` says that it will read other files than training did, so not in their encoding."""
        self.folder = ModelFolder.open(directory)
        if trust_code and self.folder.code.is_dir():
            import_carried(self.folder.code, self.folder.config())
        self.overridden = {".".join(Override.parse(each).key.split(".")[:2]) for each in overrides}
        """Keys such as `data.test`, which also stands for `data.test.news`."""
        self.settings = _settings(self.folder, list(overrides), new_files)
        trainer, kind = self.settings.trainer, self.settings.model.cls
        device = Device.choose(trainer, task=kind).after_training(trainer, kind)
        self.data, self.task = reopen(self.settings, self.folder)
        load(self.task, model_weights(self.folder))
        self.task.to(device.place).eval()
        self.evaluator = Evaluator(self.data, device, self.settings.seed)

    def require_own_seed(self) -> None:
        """Under another seed, a split that is drawn by chance would hold training examples."""
        if self.settings.seed != self.folder.config().get("seed", self.settings.seed):
            raise InputError("seed can change only for `predict`, since a model's splits may depend on it.")

    def predict(self, inputs: list[Any]) -> list[Record]:
        """One record for each input."""
        examples = self.data.encode(inputs)
        if len(examples) != len(inputs):
            raise InputError(f"{type(self.data).__name__}.encode must return one example for each input.")
        return self.records(examples)

    def records(self, examples: Examples) -> list[Record]:
        """In plain values, and without the keys that are only for scoring."""
        return [
            {key: as_plain(value) for key, value in record.items() if not key.startswith("_")}
            for record in self.evaluator.predict(self.task, examples)
        ]


def _settings(folder: ModelFolder, overrides: list[str], new_files: bool) -> Settings:
    saved, name = folder.config(), str(folder.root / "config.yaml")
    if isinstance(saved.get("trainer"), dict):  # These described the machine that trained it.
        saved["trainer"] |= {"device": "auto", "precision": "auto", "threads": None}
    try:
        saved = check(Draft.amend(saved, name, []), folder.root, PARTS)
    except InputError as error:
        if all(module in sys.modules for module in carried_modules(folder.code, saved)):
            raise
        raise InputError(
            f"{error} This export carries its source in {folder.code}. Read it, and if you trust it, "
            "add --trust-code (in Python, trust_code=True)."
        ) from None
    if new_files and "encoding" in saved["data"]:
        saved["data"]["encoding"] = "utf-8"
    config = check(Draft.amend(saved, name, overrides), folder.root, PARTS)
    check_for_inference(saved, config)
    return Settings.of(config)
