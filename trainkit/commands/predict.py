"""`trainkit predict`: one output for each input, in order."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TextIO

import torch

from trainkit.commands.inputs import batches, input_rows, typed_lines
from trainkit.commands.output_tables import SEPARATORS, TABLES, Row, Table, write_delimited, write_parquet
from trainkit.commands.outputs import SUBTITLES, TEXT_WRITERS, Output, write_lines
from trainkit.commands.trained import Trained
from trainkit.config.sources import own_sources
from trainkit.data.pipes import as_file
from trainkit.engine.seeds import reseed
from trainkit.errors import InputError
from trainkit.report.text import printable
from trainkit.runs.belongings import owner_of
from trainkit.task import Record, implements


def predict(
    directory: Path, overrides: Sequence[str], source: Path | None, target: Path | None, trust_code: bool
) -> None:
    if source and not source.exists():
        raise InputError(f"No such file: {source}")
    output, stdout = Output(target) if target else None, sys.stdout
    if output and (owner := owner_of(output.path)):
        raise InputError(f"--output {target} is a part of {owner}. Choose another name.")
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # A stray print must not pass for a prediction.
        model = Trained(directory, overrides, new_files=True, trust_code=trust_code)
        if output:
            _refuse_overwriting(output, model, source)
        if source:  # A table is read more than once, which a pipe cannot be.
            source = as_file(source, Path(stack.enter_context(TemporaryDirectory())))
        if output:
            _write(model, source, output, stack.enter_context(output.opened()))
        elif _is_typed(source) and stdout.isatty():
            _talk(model, stdout)
        else:
            write_lines(map(model.predict, _batches(model, source)), stdout)


def _is_typed(source: Path | None) -> bool:
    return source is None and sys.stdin.isatty()


def _batches(model: Trained, source: Path | None) -> Iterator[list[Any]]:
    return ([line] for line in typed_lines()) if _is_typed(source) else batches(model.data, source)


def _talk(model: Trained, screen: TextIO) -> None:
    """Answer each typed line. A task that can converse remembers the turns, and is shown as it writes."""
    answers: Iterable[Iterable[str]]
    reseed(model.settings.seed, "conversation")
    with torch.no_grad(), model.evaluator.device.autocast():
        if implements(model.task, "converse"):
            answers = model.task.converse(typed_lines())
        else:
            answers = ([model.predict([line])[0]["output"]] for line in typed_lines())
        for pieces in answers:
            for piece in pieces:
                print(printable(piece), end="", file=screen, flush=True)
            print(file=screen)


def _write(model: Trained, source: Path | None, output: Output, file: IO[bytes]) -> None:
    text = TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    if output.format in TABLES:
        with Table.of(_beside_inputs(model, source)) as table:
            if output.format in SEPARATORS:
                write_delimited(table, text, SEPARATORS[output.format])
            else:
                write_parquet(table, file, source)
    else:
        inputs = _batches(model, source)
        if output.format in SUBTITLES:
            inputs = iter([_only_input(inputs)])
        TEXT_WRITERS.get(output.format, write_lines)(map(model.predict, inputs), text)
    text.detach()  # which flushes it, and leaves the file to its owner


def _beside_inputs(model: Trained, source: Path | None) -> Iterator[tuple[Row, Record]]:
    rows = input_rows(model.data, source)
    for inputs in _batches(model, source):
        for item, record in zip(inputs, model.predict(inputs), strict=True):
            if rows is not None:
                yield next(rows), record
            else:
                yield {"input": item} if isinstance(item, str) else {}, record


def _only_input(inputs: Iterator[list[Any]]) -> list[Any]:
    first = list(islice((item for batch in inputs for item in batch), 2))
    if len(first) != 1:
        raise InputError("A subtitle file is for one recording. For several, name a .jsonl --output.")
    return first


def _refuse_overwriting(output: Output, model: Trained, source: Path | None) -> None:
    path = output.path
    if output.is_stream or not path.exists():
        return
    if _holds(source, path) if source else os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat()):
        raise InputError(f"--output would overwrite the input, {path}.")
    if any(_holds(place, path) for place in _ingredients(model)):
        raise InputError(f"--output would overwrite {path}, which the model was made from.")
    # Recordings and pictures are data too, although only a listing names them.
    if not output.compression and output.format != ".parquet":
        with path.open("rb") as file:
            if b"\0" in file.read(4096):
                raise InputError(f"--output would overwrite {path}, which is not text.")


def _ingredients(model: Trained) -> list[Path]:
    named = [path for paths in model.settings.data.paths().values() for path in paths]
    with suppress(InputError):  # Prediction goes on without the training files.
        named += model.data.files()
    return [*named, *(model.folder.data_files() or {}), *own_sources(model.settings.plain).values()]


def _holds(place: Path, file: Path) -> bool:
    if place.is_dir():
        return file.resolve().is_relative_to(place.resolve())
    return place.exists() and place.samefile(file)
