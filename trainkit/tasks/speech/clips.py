"""Recordings with their transcripts, read through once, in the memory-mapped cache."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.corpus import Corpus, text_hash
from trainkit.data.ragged import Ragged, append, append_texts, mapped
from trainkit.errors import InputError
from trainkit.files import digest
from trainkit.tasks.speech.audio import FRAME_RATE, Filterbank, Mels, Recording
from trainkit.tasks.speech.listings import Entry, Layout

FINGERPRINT = "audio and transcripts"  # a small file that changes if any clip does
MIXED = -1  # in place of a channel
SCATTER = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.


class Clips(Corpus[Entry]):
    """Where each clip is, its length in frames of 10 ms, and its transcript."""

    kind, chunk_size = "speech-2", 32

    def __init__(self, listings: list[Path], layout: Layout, settings: Any = None) -> None:
        def entries() -> Iterator[Entry]:
            return (entry for listing in listings for entry in layout.read(listing))

        count, stamp = _stamp(entries())
        if not count:
            raise InputError(f"{listings[0]} lists no audio.")
        self._fingerprint = hashlib.sha256()
        super().__init__(listings, (stamp, settings), entries(), count)
        self.names, self.texts = Ragged(self.folder / "names"), Ragged(self.folder / "texts")
        self._paths = Ragged(self.folder / "paths")
        self._parts = mapped(self.folder / "parts", np.float64).reshape(-1, 3)
        self.lengths = mapped(self.folder / "lengths", np.int64)
        self.entries: NDArray[np.int64] = np.arange(len(self))
        """The place of each clip's recording in the listings, and so in `names` and `texts`."""

    @override
    def store(self, folder: Path, rows: list[Entry]) -> list[int]:
        recordings, texts = [entry.recording.settled() for entry in rows], [entry.text for entry in rows]
        append(folder / "lengths", np.array(self.analyse(folder, recordings), np.int64))
        parts = [(r.start, r.end or 0, MIXED if r.channel is None else r.channel) for r in recordings]
        append(folder / "parts", np.array(parts, np.float64))
        append_texts(folder / "names", [entry.name for entry in rows])
        append_texts(folder / "paths", [str(recording.path) for recording in recordings])
        append_texts(folder / "texts", texts)
        hashes = list(map(_hash, recordings))
        self._fingerprint.update(ascii((tuple(h.to_bytes(8, "little") for h in hashes), texts)).encode())
        (folder / FINGERPRINT).write_text(self._fingerprint.hexdigest())
        return hashes

    def analyse(self, folder: Path, recordings: list[Recording]) -> list[int]:
        """Their lengths. Each is decoded whole, so that a broken one is found before training."""

        def length(recording: Recording) -> int:
            rate = recording.header()[0]
            return max(1, -(-sum(map(len, recording.waves(rate))) * FRAME_RATE // rate))

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(length, recordings))

    @override
    def mention(self, rows: NDArray[np.uint32]) -> str:
        names = ", ".join(self.names.text(entry) for entry in self.entries[rows[:5]])
        return f": {names}, ..." if len(rows) > 5 else f": {names}"

    def recording(self, entry: int) -> Recording:
        start, end, channel = self._parts[entry].tolist()
        path = Path(self._paths.text(entry))
        return Recording(path, "", start, end or None, None if channel == MIXED else int(channel))


class MelClips(Clips):
    """With log-mel frames. A row is a whole recording or, after `cut`, a stretch of one."""

    def __init__(self, listings: list[Path], layout: Layout, filterbank: Filterbank) -> None:
        self.filterbank = filterbank
        super().__init__(listings, layout, (filterbank.rate, filterbank.bands))
        self._mels = mapped(self.folder / "mels", np.float16).reshape(-1, filterbank.bands)
        self._starts = np.cumsum(self.lengths) - self.lengths

    @override
    def analyse(self, folder: Path, recordings: list[Recording]) -> list[int]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            mels = list(pool.map(lambda each: np.concatenate(list(self.filterbank.read(each))), recordings))
        append(folder / "mels", np.concatenate(mels))
        return list(map(len, mels))

    def cut(self, longest: int) -> None:
        """Make each recording as few equal clips as have at most `longest` frames."""
        counts = -(-self.lengths // longest)
        entries = self.entries = np.repeat(self.entries, counts)
        places = np.arange(len(entries)) - (np.cumsum(counts) - counts)[entries]
        starts, ends = (self.lengths[entries] * place // counts[entries] for place in (places, places + 1))
        self._starts, self.lengths = self._starts[entries] + starts, ends - starts
        self.hashes = self.hashes[entries] + starts.astype(np.uint64) * SCATTER

    def mels(self, row: int) -> Mels:
        return self._mels[self._starts[row] :][: self.lengths[row]]


def _hash(recording: Recording) -> int:
    channel = "" if recording.channel is None else f" {recording.channel}"
    return text_hash(f"{digest(recording.path)} {recording.start} {recording.end}{channel}")


def _stamp(entries: Iterator[Entry]) -> tuple[int, str]:
    """How many there are, and a key made without reading any audio, which would slow every launch."""
    count, stamp = 0, hashlib.sha256()
    for entry in entries:
        recording, stat = entry.recording, entry.recording.path.stat()
        file = str(recording.path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        part = recording.start, recording.end, recording.channel, recording.doubtful
        stamp.update(ascii((entry.name, entry.text, part, file)).encode())
        count += 1
    return count, stamp.hexdigest()
