"""Recordings with their transcripts, turned into log-mel frames once, in the memory-mapped cache."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import override

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.corpus import Corpus, text_hash
from trainkit.data.ragged import Ragged, append, append_texts, mapped
from trainkit.errors import InputError
from trainkit.files import digest
from trainkit.tasks.speech.audio import Filterbank, Mels, Recording
from trainkit.tasks.speech.listings import Entry, Layout

FINGERPRINT = "audio and transcripts"  # a small file that changes if any clip does
SCATTER = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.


class Clips(Corpus[Entry]):
    """A row is a whole recording or, after `cut`, a stretch of one."""

    kind, chunk_size = "speech-1", 32

    def __init__(self, listings: list[Path], layout: Layout, filterbank: Filterbank) -> None:
        def entries() -> Iterator[Entry]:
            return (entry for listing in listings for entry in layout.read(listing))

        count, stamp = _stamp(entries())
        if not count:
            raise InputError(f"{listings[0]} lists no audio.")
        self.filterbank, self._fingerprint = filterbank, hashlib.sha256()
        super().__init__(listings, (stamp, filterbank.rate, filterbank.bands), entries(), count)
        self.names, self.texts = Ragged(self.folder / "names"), Ragged(self.folder / "texts")
        self._paths = Ragged(self.folder / "paths")
        self._times = mapped(self.folder / "times", np.float64).reshape(-1, 2)
        self._mels = mapped(self.folder / "mels", np.float16).reshape(-1, filterbank.bands)
        self.lengths = mapped(self.folder / "lengths", np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self.entries: NDArray[np.int64] = np.arange(len(self))
        """The place of each clip's recording in the listings, and so in `names` and `texts`."""

    @override
    def store(self, folder: Path, rows: list[Entry]) -> list[int]:
        def analyse(recording: Recording) -> tuple[Mels, int]:
            mels = np.concatenate(list(self.filterbank.read(recording)))
            return mels, text_hash(f"{digest(recording.path)} {recording.start} {recording.end}")

        recordings, texts = [entry.recording for entry in rows], [entry.text for entry in rows]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            mels, hashes = zip(*pool.map(analyse, recordings), strict=True)
        append(folder / "mels", np.concatenate(mels))
        append(folder / "lengths", np.array(list(map(len, mels)), np.int64))
        append(folder / "times", np.array([(r.start, r.end or 0) for r in recordings], np.float64))
        append_texts(folder / "names", [entry.name for entry in rows])
        append_texts(folder / "paths", [str(recording.path) for recording in recordings])
        append_texts(folder / "texts", texts)
        self._fingerprint.update(ascii((tuple(h.to_bytes(8, "little") for h in hashes), texts)).encode())
        (folder / FINGERPRINT).write_text(self._fingerprint.hexdigest())
        return list(hashes)

    def cut(self, longest: int) -> None:
        """Make each recording as few equal clips as have at most `longest` frames."""
        counts = -(-self.lengths // longest)
        entries = self.entries = np.repeat(self.entries, counts)
        places = np.arange(len(entries)) - (np.cumsum(counts) - counts)[entries]
        starts, ends = (self.lengths[entries] * place // counts[entries] for place in (places, places + 1))
        self._starts, self.lengths = self._starts[entries] + starts, ends - starts
        self.hashes = self.hashes[entries] + starts.astype(np.uint64) * SCATTER

    @override
    def mention(self, rows: NDArray[np.uint32]) -> str:
        names = ", ".join(self.names.text(entry) for entry in self.entries[rows[:5]])
        return f": {names}, ..." if len(rows) > 5 else f": {names}"

    def mels(self, row: int) -> Mels:
        return self._mels[self._starts[row] :][: self.lengths[row]]

    def recording(self, entry: int) -> Recording:
        start, end = self._times[entry].tolist()
        return Recording(Path(self._paths.text(entry)), start=start, end=end or None)


def _stamp(entries: Iterator[Entry]) -> tuple[int, str]:
    """How many there are, and a key made without reading any audio, which would slow every launch."""
    count, stamp = 0, hashlib.sha256()
    for entry in entries:
        recording, stat = entry.recording, entry.recording.path.stat()
        file = str(recording.path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        stamp.update(ascii((entry.name, entry.text, recording.start, recording.end, file)).encode())
        count += 1
    return count, stamp.hexdigest()
