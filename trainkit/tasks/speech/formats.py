"""Sound files, as blocks of samples. libsndfile reads most, and FFmpeg the MP4 that phones record."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
import soundfile
from numpy.typing import NDArray
lazy import av

type Samples = NDArray[np.float32]  # (time, channels)

BLOCK = 1 << 19  # samples read at once
LEAD_IN = 0.5  # seconds. AAC's frames overlap, so decoding starts before the place that is wanted.


class Unreadable(Exception):
    """Its text is the cause."""


class Sound(Protocol):
    rate: int
    channels: int
    length: int
    """In samples, as the header has it. The file may end sooner."""

    def blocks(self, first: int, last: int) -> Iterator[Samples]: ...


@contextmanager
def open_sound(path: Path) -> Iterator[Sound]:
    """Its content decides, since a sound from a table has no name."""
    try:
        with path.open("rb") as file:
            is_mp4 = file.read(8).endswith(b"ftyp")
        with _open_mp4(path) if is_mp4 else _open_plain(path) as sound:
            yield sound
    except OSError as error:
        raise Unreadable(error.strerror) from None


@contextmanager
def _open_plain(path: Path) -> Iterator[Sound]:
    try:
        with _Stream(bytes(path)) as file:
            yield _Plain(file)
    except (soundfile.LibsndfileError, TypeError) as error:  # The second is for `.raw`, with no header.
        raise Unreadable(getattr(error, "error_string", error)) from None


class _Stream(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after every read, which garbles the next few MP3 frames."""
        return False


class _Plain:
    def __init__(self, file: soundfile.SoundFile) -> None:
        self.file, self.rate, self.channels, self.length = file, file.samplerate, file.channels, file.frames

    def blocks(self, first: int, last: int) -> Iterator[Samples]:
        if first:
            self.file.seek(first)
        # `SoundFile.blocks` would trust the header, and make up samples for a file that ends sooner.
        while len(block := self.file.read(min(last - first, BLOCK), "float32", always_2d=True)):
            first += len(block)
            yield block


@contextmanager
def _open_mp4(path: Path) -> Iterator[Sound]:
    try:
        # Left to guess the format, FFmpeg would follow a playlist to other files and hosts.
        with path.open("rb") as file, av.open(file, "r", "mp4") as container:
            if not container.streams.audio:
                raise Unreadable("it has no sound")
            yield _Mp4(container, container.streams.audio[0])
    except av.FFmpegError as error:
        raise Unreadable(error.strerror) from None
    except ValueError as error:  # In a damaged file, frames may differ in their channels.
        raise Unreadable(error) from None


class _Mp4:
    def __init__(self, container: av.container.InputContainer, stream: av.AudioStream) -> None:
        if not (stream.cctx and stream.cctx.rate and stream.time_base and stream.duration):
            raise Unreadable("its header is incomplete")
        self.container, self.stream, self.tick = container, stream, float(stream.time_base)
        self.rate, self.channels = stream.cctx.rate, stream.cctx.channels
        self.length = round(stream.duration * self.tick * self.rate)

    def blocks(self, first: int, last: int) -> Iterator[Samples]:
        origin = self.stream.start_time or 0
        if (earlier := first / self.rate - LEAD_IN) > 0:
            self.container.seek(origin + int(earlier / self.tick), stream=self.stream)
        floats = av.AudioResampler("fltp", self.stream.cctx.layout, self.rate)
        place = None
        for frame in self.container.decode(self.stream):
            if place is None:
                place = round(((frame.pts or 0) - origin) * self.tick * self.rate)
            for part in floats.resample(frame):
                samples = np.asarray(part.to_ndarray(), np.float32).T
                if len(wanted := samples[max(0, first - place) : max(0, last - place)]):
                    yield wanted
                place += len(samples)
            if place >= last:
                return
