"""Which recordings there are, and what is said in them: from tables, Kaldi folders or plain folders."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from trainkit.data.paths import Files, find_files
from trainkit.data.tables import Column, as_text, is_table, read_table
from trainkit.data.text import read_lines
from trainkit.errors import InputError
from trainkit.tasks.speech.audio import Recording

# libsndfile cannot read those of the second line. They are listed so as to be refused, not passed over.
AUDIO = {
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".caf", ".sph", ".w64"),
    *(".m4a", ".aac", ".wma", ".amr", ".webm"),
}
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
    if "\r" in name:
        raise InputError(f"{where}a line ends with CR alone. Save the file with LF or CRLF line ends.")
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
        return self._table(path) if is_table(path) or self.target is not None else self._lines(path)

    def _table(self, path: Path) -> Iterator[Entry]:
        columns = {"data.source": self.source} | ({} if self.target is None else {"data.target": self.target})
        for number, cells in read_table(path, columns, encoding=self.encoding):
            name, *text = map(as_text, cells)
            recording = locate(self.pattern.replace("*", name), path.parent, f"{path}, line {number}: ")
            yield Entry(name, recording, _spaced(*text))

    def _lines(self, path: Path) -> Iterator[Entry]:
        for number, line in enumerate(read_lines(path, self.encoding), 1):
            if name := line.strip():
                yield Entry(name, locate(name, path.parent, f"{path}, line {number}: "))

    def _files(self, path: Path) -> Iterator[Entry]:
        if self.target is not None:
            raise InputError(
                f"{path} has no transcripts. Give a table of paths and texts, or a Kaldi folder."
            )
        found = sorted(_audio_below(path)) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no audio files and no wav.scp.")
        return (Entry(str(file), locate(str(file), Path())) for file in found)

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


def _audio_below(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in AUDIO and not hidden and not path.is_dir():
            yield path


def _segment(recordings: dict[str, Recording], line: str, where: str) -> Recording:
    try:
        key, *times = line.split()
        start, end = map(float, times)
        if 0 <= start < math.inf and (start < end < math.inf or end == -1):  # -1 is the recording's end.
            return replace(recordings[key], where=where, start=start, end=None if end == -1 else end)
    except KeyError, ValueError:
        pass
    raise InputError(f"{where}expected a key of wav.scp, a start and a later end in seconds, not {line!r}.")


def _spaced(text: str = "") -> str:
    return " ".join(text.split())
