"""`trainkit evaluate`, `predict` and `export`: what is done with a trained model."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from trainkit.commands.assets import reopen
from trainkit.commands.changes import check_for_inference
from trainkit.config.draft import Draft
from trainkit.config.schema import check
from trainkit.config.typed import Settings
from trainkit.data.cache import chunks
from trainkit.data.text import stdin_lines
from trainkit.engine.checkpoints import model_weights
from trainkit.engine.contract import checked_split
from trainkit.engine.device import Device
from trainkit.engine.evaluation import Evaluator
from trainkit.engine.seeds import reseed
from trainkit.engine.weights import live, restore
from trainkit.errors import InputError
from trainkit.files import atomic
from trainkit.report.text import printable
from trainkit.runs.format import write_config
from trainkit.runs.model_folder import ModelFolder
from trainkit.runs.result import Metrics
from trainkit.task import Record

log = logging.getLogger(__name__)

CHUNK = 8192  # inputs that are sorted by length together


class Trained:
    """The model of a run or an export."""

    def __init__(self, directory: Path, overrides: list[str]) -> None:
        self.folder = folder = ModelFolder.open(directory)
        saved = folder.config()
        if isinstance(saved.get("trainer"), dict):  # These described the machine that trained it.
            saved["trainer"] |= {"device": "auto", "precision": "auto", "threads": None}
        name, parts = str(folder.root / "config.yaml"), ("model", "data")
        saved = check(Draft.amend(saved, name, []), folder.root, parts)
        self.settings = Settings.of(check(Draft.amend(saved, name, overrides), folder.root, parts))
        check_for_inference(saved, self.settings.plain)
        device = Device.choose(self.settings.trainer)
        self.data, self.task = reopen(self.settings, folder)
        restore(live(self.task), model_weights(folder))
        self.task.to(device.place).eval()
        self.evaluator = Evaluator(self.data, device, self.settings.seed)

    def evaluate(self) -> tuple[str, Metrics]:
        """Score the test split, or the validation split if there is none."""
        for name in ("test", "valid"):
            reseed(self.settings.seed, "split")
            if (examples := checked_split(self.data, name)) and (
                done := self.evaluator.evaluate(self.task, examples)
            ):
                return name, done.metrics
            log.info(f"There is no {name} split.")
        raise InputError("There is nothing to score. Give data.test=FILE.")

    def predict(self, inputs: Iterable[Any], chunk: int = CHUNK) -> Iterator[list[Record]]:
        for some in chunks(inputs, chunk):
            examples = self.data.encode(some)
            if len(examples) != len(some):
                raise InputError(f"{type(self.data).__name__}.encode must return one example for each input.")
            yield self.evaluator.predict(self.task, examples)

    def export(self, out: Path) -> None:
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise InputError(f"{out} exists already. Choose a new folder.")
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic(out.resolve()) as scratch:
            scratch.mkdir()
            self.folder.assets.copy_into(scratch)
            self.folder.weights_file.copy(ModelFolder(scratch).weights_file)
            write_config(scratch / "config.yaml", self.settings.plain)
            ModelFolder(scratch).seal()
            self.task.export(scratch)


def predict(directory: Path, overrides: list[str], source: Path | None, output: Path | None) -> None:
    if source and not source.exists():
        raise InputError(f"No such file: {source}")
    if source and output and output.exists() and output.samefile(source):
        raise InputError("--output would overwrite --input.")
    with ExitStack() as stack:
        out = _open_output(stack, output)
        stack.enter_context(redirect_stdout(sys.stderr))  # A stray print must not pass for a prediction.
        model = Trained(directory, overrides)
        asking = source is None and sys.stdin.isatty()
        inputs = model.data.read_inputs(source) if source else _ask() if asking else stdin_lines()
        for records in model.predict(inputs, 1 if asking else CHUNK):
            for record in records:
                line = _full(record) if output and output.suffix.lower() == ".jsonl" else _plain(record)
                print(printable(line) if out.isatty() else line, file=out)
            out.flush()


def _open_output(stack: ExitStack, path: Path | None) -> TextIO:
    if path is None:
        return sys.stdout
    try:
        # An earlier file survives a failure. A device or a pipe cannot be replaced, only written to.
        is_stream = path.exists() and not path.is_file()
        target = path if is_stream else stack.enter_context(atomic(path.resolve()))
        return stack.enter_context(target.open("w", encoding="utf-8"))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}") from None


def _ask() -> Iterator[str]:
    print("Type an input and press Enter. Ctrl-D ends.")
    with suppress(EOFError):
        while True:
            yield input("> ")
    print()


def _plain(record: Record) -> str:
    return str(record["output"]).replace("\n", " ")


def _full(record: Record) -> str:
    shown = {key: value for key, value in record.items() if not key.startswith("_")}
    return json.dumps(shown, ensure_ascii=False, default=lambda value: value.tolist())
