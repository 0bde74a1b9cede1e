"""Recordings with their transcripts, turned into log-mel frames once, in the memory-mapped cache."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from trainkit.data.cache import cached, tracked
from trainkit.data.ragged import Ragged, RaggedWriter, append, mapped
from trainkit.errors import InputError
from trainkit.files import digest
from trainkit.tasks.speech.audio import Filterbank, Mels, Recording
from trainkit.tasks.speech.listings import Entry, Layout

TEXTS = ("names", "paths", "texts")


class Corpus:
    def __init__(self, listings: list[Path], layout: Layout, filterbank: Filterbank) -> None:
        def entries() -> Iterator[Entry]:
            return (entry for listing in listings for entry in layout.read(listing))

        self.name = listings[0].name + (f" and {len(listings) - 1} more" if listings[1:] else "")
        count, stamp = _stamp(entries())
        if not count:
            raise InputError(f"{listings[0]} lists no audio.")
        key = stamp, filterbank.rate, filterbank.bands
        folder = cached("speech-1", key, lambda folder: _store(entries(), count, filterbank, folder))
        self.names, self._paths, self.texts = (Ragged(folder / part) for part in TEXTS)
        self._times = mapped(folder / "times", np.float64).reshape(-1, 2)
        self._mels = mapped(folder / "mels", np.float16).reshape(-1, filterbank.bands)
        self.lengths = mapped(folder / "lengths", np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self.hashes = mapped(folder / "hashes", np.uint64)
        """Of each clip's audio, wherever its file lies."""
        self.fingerprint = folder / "audio and transcripts"
        """A small file that changes if any clip does."""

    def mels(self, row: int) -> Mels:
        return self._mels[self._starts[row] :][: self.lengths[row]]

    def recording(self, row: int) -> Recording:
        start, end = self._times[row].tolist()
        return Recording(Path(self._paths.text(row)), start=start, end=end or None)


def _stamp(entries: Iterator[Entry]) -> tuple[int, str]:
    """How many there are, and a key made without reading any audio, which would slow every launch."""
    count, stamp = 0, hashlib.sha256()
    for entry in entries:
        recording, stat = entry.recording, entry.recording.path.stat()
        file = str(recording.path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        stamp.update(ascii((entry.name, entry.text, recording.start, recording.end, file)).encode())
        count += 1
    return count, stamp.hexdigest()


def _store(entries: Iterator[Entry], count: int, filterbank: Filterbank, folder: Path) -> None:
    def analyse(recording: Recording) -> tuple[Mels, bytes]:
        mels = np.concatenate(list(filterbank.read(recording)))
        identity = f"{digest(recording.path)} {recording.start} {recording.end}"
        return mels, hashlib.blake2b(identity.encode(), digest_size=8).digest()

    names, paths, texts = (RaggedWriter(folder / part) for part in TEXTS)
    fingerprint = hashlib.sha256()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for some in tracked(entries, "Reading audio", count, size=32):
            recordings = [entry.recording for entry in some]
            mels, hashes = zip(*pool.map(analyse, recordings), strict=True)
            append(folder / "mels", np.concatenate(mels))
            append(folder / "lengths", np.array(list(map(len, mels)), np.int64))
            append(folder / "hashes", np.frombuffer(b"".join(hashes), np.uint64))
            append(folder / "times", np.array([(r.start, r.end or 0) for r in recordings], np.float64))
            names.add_texts([entry.name for entry in some])
            paths.add_texts([str(recording.path) for recording in recordings])
            texts.add_texts([entry.text for entry in some])
            fingerprint.update(ascii((hashes, [entry.text for entry in some])).encode())
    (folder / "audio and transcripts").write_text(fingerprint.hexdigest())
