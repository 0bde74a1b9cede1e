"""Which recordings there are, and what is said in them: from tables, Kaldi folders or folders of audio."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainkit.data.paths import Files, find_files
from trainkit.data.tables import Column, as_text, is_table, read_table
from trainkit.data.text import read_lines
from trainkit.errors import InputError
from trainkit.tasks.speech.audio import Recording
from trainkit.tasks.speech.embedded import holds_sound, unpacked

# The last line's cannot be read. They are listed so as to be refused, not passed over.
SOUNDS = {
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".caf", ".sph", ".w64"),
    ".m4a",
    *(".aac", ".wma", ".amr", ".webm"),
}
AUDIO = {*SOUNDS, ".mp4", ".3gp"}  # A film is heard only if it is named: in a folder it may repeat a clip.
TIMES = "offset", "duration", "start", "end", "start_time", "end_time"  # columns, in seconds
COMMAND_OR_URL = re.compile(r"^\||\|$|^[a-z][a-z0-9+.-]*://", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    name: str
    """As the listing has it."""
    recording: Recording
    text: str = ""


def locate(name: str, folder: Path, where: str = "") -> Recording:
    """A relative path starts from `folder` or, as in Kaldi, from the working directory."""
    if COMMAND_OR_URL.search(name):
        raise InputError(
            f"{where}{name!r} is a command or a URL, which is never run or fetched. Name a file."
        )
    try:
        path = next((path for path in (folder / name, Path(name)) if path.is_file()), None)
    except OSError:  # A transcript in place of a path can be too long to look up.
        path = None
    if path is None:
        raise InputError(f"{where}No such audio file: {folder / name[:300]}")
    return Recording(path.absolute(), where)


def expand(files: Files) -> list[Path]:
    """Folders as they are, and globs as the files that they match."""
    names = files if isinstance(files, list) else [files]
    return [path for name in names for path in ([name] if name.is_dir() else find_files(name))]


@dataclass(frozen=True)
class Layout:
    source: Column = "source"
    target: Column | None = None
    """None if no transcripts are wanted."""
    pattern: str = "*"
    encoding: str = "utf-8"

    def read(self, path: Path) -> Iterator[Entry]:
        if path.name == "wav.scp" or (path / "wav.scp").is_file():
            return self._kaldi(path if path.is_dir() else path.parent)
        if path.is_dir() or path.suffix.lower() in AUDIO:
            return self._files(path)
        return filter(None, self.rows(path, is_table(path) or self.target is not None))

    def rows(self, path: Path, as_table: bool) -> Iterator[Entry | None]:
        """One for each row of a table or line of a list. Without transcripts, a blank one gives None."""
        return self._table(path) if as_table else self._lines(path)

    def _table(self, path: Path) -> Iterator[Entry | None]:
        columns = {"data.source": self.source, **{name: name for name in TIMES}}
        if self.target is not None:
            columns["data.target"] = self.target
        rows = read_table(
            path,
            columns,
            optional=TIMES,
            raw=["data.source"],
            blanks=self.target is None,
            encoding=self.encoding,
        )
        sounds = None
        for number, (source, *cells) in rows:
            where, named = (
                f"{path}, line {number}: ",
                dict(zip(list(columns)[1:], map(as_text, cells), strict=True)),
            )
            name = _name_in(source)
            if holds_sound(source):
                sounds = sounds or unpacked(path, self.source, self.encoding)
                name, recording = name or f"{path.name}:{number}", Recording(sounds / str(number), where)
            elif name or self.target is not None:
                recording = locate(self.pattern.replace("*", name), path.parent, where)
            else:
                yield None
                continue
            text = _spaced(named.pop("data.target", ""))
            yield Entry(name, _part(recording, named), text)

    def _lines(self, path: Path) -> Iterator[Entry | None]:
        for number, name in enumerate(map(str.strip, read_lines(path, self.encoding)), 1):
            yield Entry(name, locate(name, path.parent, f"{path}, line {number}: ")) if name else None

    def _files(self, path: Path) -> Iterator[Entry]:
        found = _below(path, SOUNDS) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no audio files and no wav.scp.")
        texts = {} if self.target is None else self._transcripts(path, found)
        return (Entry(str(file), locate(str(file), Path()), texts.get(file, "")) for file in found)

    def _transcripts(self, folder: Path, files: list[Path]) -> dict[Path, str]:
        """From LibriSpeech's `*.trans.txt`, or else from a text file of each recording's name."""
        listed = {
            (listing.parent, key): line
            for listing in _below(folder, {".txt"})
            if listing.name.endswith(".trans.txt")
            for key, line in self._keyed(listing).items()
        }
        texts = {}
        for file in files:
            if (file.parent, file.stem) in listed:
                texts[file] = _spaced(listed.pop((file.parent, file.stem))[0])
            elif file.with_suffix(".txt").is_file():
                texts[file] = _spaced(" ".join(read_lines(file.with_suffix(".txt"), self.encoding)))
        for (_, key), (_, where) in listed.items():
            raise InputError(f"{where}{key!r} has no audio.")
        if not texts:
            raise InputError(
                f"{folder} has no transcripts. Give a table of paths and texts, a Kaldi folder, "
                "or a folder with a .txt file beside each recording."
            )
        return texts

    def _kaldi(self, folder: Path) -> Iterator[Entry]:
        clips = {key: locate(name, folder, at) for key, (name, at) in self._keyed(folder / "wav.scp").items()}
        if (folder / "segments").exists():
            clips = {key: _segment(clips, *line) for key, line in self._keyed(folder / "segments").items()}
        if self.target is None:
            return (Entry(key, recording) for key, recording in clips.items())
        texts = self._keyed(folder / "text")
        if key := next((key for key in clips if key not in texts), None):
            raise InputError(f"{clips[key].where}{key!r} has no transcript in {folder / 'text'}.")
        if key := next((key for key in texts if key not in clips), None):
            raise InputError(f"{texts[key][1]}{key!r} has no audio.")
        return (Entry(key, recording, _spaced(texts[key][0])) for key, recording in clips.items())

    def _keyed(self, path: Path) -> dict[str, tuple[str, str]]:
        """For the first word of each line: the rest of it, and where it stands."""
        lines: dict[str, tuple[str, str]] = {}
        for number, line in enumerate(read_lines(path, self.encoding), 1):
            if parts := line.strip().split(maxsplit=1):
                if parts[0] in lines:
                    raise InputError(f"{path}, line {number}: {parts[0]!r} is listed twice.")
                lines[parts[0]] = "".join(parts[1:]), f"{path}, line {number}: "
        return lines


def _below(folder: Path, suffixes: set[str]) -> list[Path]:
    def is_wanted(path: Path) -> bool:
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return path.suffix.lower() in suffixes and not hidden and not path.is_dir()

    return sorted(filter(is_wanted, folder.rglob("*")))


def _name_in(source: Any) -> str:
    """Hugging Face's tables have an object with a `path` in place of the path."""
    name = source.get("path") if isinstance(source, dict) else source
    return "" if name is None or isinstance(name, bytes) else str(name).strip()


def _part(recording: Recording, cells: dict[str, str]) -> Recording:
    """The stretch that a table's row marks. Only `offset` says for sure that it means one."""
    times = {}
    for column, cell in cells.items():
        with suppress(ValueError):
            if 0 <= float(cell) < math.inf:
                times[column.removesuffix("_time")] = float(cell)
    if cells["offset"]:
        if "offset" not in times or (cells["duration"] and not times.get("duration")):
            given = f"{cells['offset']!r} and {cells['duration']!r}"
            raise InputError(f"{recording.where}expected an offset and a duration in seconds, not {given}.")
    elif not times:
        return recording
    start = times.get("offset", times.get("start", 0.0))
    end = start + times["duration"] if "duration" in times else times.get("end")
    return replace(recording, start=start, end=end, doubtful="offset" not in times)


def _segment(recordings: dict[str, Recording], line: str, where: str) -> Recording:
    with suppress(KeyError, ValueError):
        key, first, last, *channels = line.split()
        start, end, (channel,) = float(first), float(last), map(int, channels or ["-1"])
        # An end of -1 is the recording's, and a channel of -1 is none in particular.
        if 0 <= start < math.inf and (start < end < math.inf or end == -1) and channel >= -1:
            path = recordings[key].path
            return Recording(
                path, where, start, None if end == -1 else end, None if channel == -1 else channel
            )
    raise InputError(
        f"{where}expected a key of wav.scp, a start and a later end in seconds, and perhaps a channel, "
        f"not {line!r}."
    )


def _spaced(text: str = "") -> str:
    return " ".join(text.split())
