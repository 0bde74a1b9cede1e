"""What `predict` writes: lines, records, tables or subtitles, as the name of the output says."""

import html
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NoReturn, TextIO
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

from trainkit.errors import InputError
from trainkit.files import atomic
from trainkit.report.text import printable
from trainkit.task import Record

log = logging.getLogger(__name__)

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
UNWRITTEN = (".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".feather", ".arrow")
LINE_BREAK = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")

type Batches = Iterable[list[Record]]


@dataclass(frozen=True)
class Output:
    path: Path

    @property
    def compression(self) -> str | None:
        return self.path.suffix.lower() if self.path.suffix.lower() in COMPRESSED else None

    @property
    def format(self) -> str:
        return Path(self.path.stem if self.compression else self.path).suffix.lower()

    @property
    def is_stream(self) -> bool:
        """A device or a pipe, which cannot be replaced but only written to."""
        names_descriptor = self.path.parent == Path("/dev/fd") or self.path == Path("/dev/stdout")
        return names_descriptor or (self.path.exists() and not self.path.is_file())

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """An earlier file stays as it is until the new one is whole."""
        if self.format in UNWRITTEN:
            raise InputError(
                f"--output cannot be a {self.format} file. Name a .csv, .parquet or .jsonl file."
            )
        with ExitStack() as stack:
            try:
                target = self.path if self.is_stream else stack.enter_context(_replacing(self.path.resolve()))
                file: Any = stack.enter_context(target.open("ab"))
            except OSError as error:
                raise InputError(f"Cannot write {self.path}: {error.strerror}") from None
            if self.compression:
                library: Any = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}[self.compression]
                file = stack.enter_context(library.open(file, "wb"))
            yield file


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """The new file has the old one's mode and group before it has any content."""
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")
    with atomic(path) as scratch:
        if path.exists():
            scratch.touch(0o600)
            with suppress(PermissionError):
                os.chown(scratch, -1, path.stat().st_gid)
            shutil.copymode(path, scratch)
        yield scratch


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_refuse)


def _refuse(value: Any) -> NoReturn:
    raise InputError(f"A record holds a {type(value).__name__}. Return plain values from `predict`.")


def write_lines(batches: Batches, file: TextIO) -> None:
    warned = False
    for records in batches:
        for record in records:
            line, breaks = LINE_BREAK.subn(lambda match: ascii(match[0])[1:-1], str(record["output"]))
            if breaks and not warned:
                log.warning(
                    "Line breaks in outputs are written as \\n. A .jsonl or .csv --output keeps them."
                )
                warned = True
            file.write(f"{printable(line) if file.isatty() else line}\n")
        file.flush()


def write_json_lines(batches: Batches, file: TextIO) -> None:
    for records in batches:
        file.writelines(f"{as_json(record)}\n" for record in records)
        file.flush()


def write_json_array(batches: Batches, file: TextIO) -> None:
    file.write("[")
    for number, record in enumerate(record for records in batches for record in records):
        file.write(f"{',' if number else ''}\n{as_json(record)}")
    file.write("\n]\n")


def write_srt(batches: Batches, file: TextIO) -> None:
    for number, (start, end, text) in enumerate(_cues(batches), 1):
        file.write(f"{number}\n{_time(start, ',')} --> {_time(end, ',')}\n{text}\n\n")


def write_vtt(batches: Batches, file: TextIO) -> None:
    file.write("WEBVTT\n\n")
    for start, end, text in _cues(batches):
        file.write(f"{_time(start, '.')} --> {_time(end, '.')}\n{html.escape(text, quote=False)}\n\n")


def _cues(batches: Batches) -> Iterator[tuple[float, float, str]]:
    for record in (record for records in batches for record in records):
        if "segments" not in record:
            raise InputError("This model gives no times, so --output cannot be subtitles.")
        for segment in record["segments"]:
            if text := " ".join(segment["text"].split()):  # An empty line would end the cue.
                yield segment["start"], segment["end"], text


def _time(seconds: float, mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{mark}{milliseconds:03d}"


SUBTITLES = {".srt": write_srt, ".vtt": write_vtt}
TEXT_WRITERS: dict[str, Callable[[Batches, TextIO], None]] = {
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".json": write_json_array,
    **SUBTITLES,
}
