"""From a sound file to log-mel frames, a block at a time, so that its length costs no memory."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from trainkit.errors import InputError
from trainkit.tasks.speech.formats import Sound, Unreadable, open_sound

type Wave = NDArray[np.float32]
type Mels = NDArray[np.float16]  # (frames, bands), the natural logarithm of power

FRAME_RATE = 100  # a second
ROUNDING = 1  # seconds by which a table may misstate the length of a whole file
LEAST_POWER = 1e-10
KNEE, LOWEST = 700, 20  # Hz. The mel scale is the logarithm of a frequency plus the knee.


@dataclass(frozen=True)
class Recording:
    """A sound file, or the part of it between two times in seconds."""

    path: Path
    where: str = ""
    """The line that listed it, as the start of a message."""
    start: float = 0
    end: float | None = None
    channel: int | None = None
    """None mixes them all."""
    doubtful: bool = False
    """The times may only describe the file, or say where it was once cut from. See `settled`."""

    def settled(self) -> Recording:
        """Doubtful times hold if they mark a part of the file, and not about all of it."""
        if not self.doubtful:
            return self
        whole = Recording(self.path, self.where)
        seconds = whole.header()[1]
        end = self.end or seconds
        if end - seconds < ROUNDING and 0 < end - self.start < seconds - ROUNDING:
            return replace(self, doubtful=False)
        return whole

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}{self.path} {problem}")

    @contextmanager
    def open(self) -> Iterator[Sound]:
        try:
            with open_sound(self.path) as sound:
                yield sound
        except Unreadable as error:
            problem = f"cannot be read as audio ({str(error).rstrip('.')})."
            raise self.error(f"{problem} WAV, FLAC, MP3, M4A and Ogg work.") from None

    def header(self) -> tuple[int, float]:
        """Its sample rate, and its length in seconds."""
        with self.open() as sound:
            return sound.rate, (self.end or sound.length / sound.rate) - self.start

    def waves(self, rate: int) -> Iterator[Wave]:
        """Blocks of one channel at this sample rate."""
        with self.open() as sound:
            first = round(self.start * sound.rate)
            if first >= max(1, sound.length):
                raise self.error(f"ends before {self.start:g} s, where this segment starts.")
            if (self.channel or 0) >= sound.channels:
                raise self.error(f"has no channel {self.channel}. Channels are counted from 0.")
            resampler = soxr.ResampleStream(sound.rate, rate, 1) if sound.rate != rate else None
            for block in sound.blocks(first, round(self.end * sound.rate) if self.end else sound.length):
                wave = block.mean(1) if self.channel is None else block[:, self.channel].copy()
                if not np.isfinite(wave).all():
                    raise self.error("holds samples that are not numbers.")
                yield resampler.resample_chunk(wave) if resampler else wave
            if resampler:
                yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


@dataclass(frozen=True)
class Filterbank:
    """Hann windows of 25 ms every 10 ms, and triangles on the HTK mel scale from 20 Hz up."""

    rate: int
    bands: int

    @property
    def ratio(self) -> float:
        """Between one band and the next, each with the knee added."""
        return ((KNEE + self.rate / 2) / (KNEE + LOWEST)) ** (1 / (self.bands + 1))

    @cached_property
    def _window(self) -> Tensor:
        return torch.hann_window(self.rate // 40)

    @cached_property
    def _triangles(self) -> Tensor:
        """(frequencies, bands), for a transform whose length is the next power of two."""
        hertz = np.fft.rfftfreq(1 << len(self._window).bit_length(), 1 / self.rate)
        edges = (KNEE + LOWEST) * self.ratio ** np.arange(self.bands + 2) - KNEE
        bands = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(self.bands)]
        return torch.from_numpy(np.stack(bands, axis=1)).float()

    def stream(self, waves: Iterable[Wave]) -> Iterator[Mels]:
        """The frames of a signal that comes in blocks. There is always at least one."""
        size, hop = len(self._window), self.rate // FRAME_RATE
        rest, begun = torch.empty(0), False
        for wave in waves:
            rest = torch.cat([rest, torch.from_numpy(wave)])
            if len(rest) >= size:
                windows = rest.unfold(0, size, hop)
                yield self._log_mels(windows)
                rest, begun = rest[len(windows) * hop :], True
        if not begun:
            yield self._log_mels(F.pad(rest, (0, size - len(rest)))[None])

    def read(self, recording: Recording) -> Iterator[Mels]:
        return self.stream(recording.waves(self.rate))

    def _log_mels(self, windows: Tensor) -> Mels:
        centred = windows - windows.mean(1, keepdim=True)
        spectra = torch.fft.rfft(centred * self._window, 2 * len(self._triangles) - 2)
        power = spectra.real.square() + spectra.imag.square()
        with torch.autocast("cpu", enabled=False):  # `predict` reads files within the model's precision.
            return (power @ self._triangles).clamp(min=LEAST_POWER).log().half().numpy()


def mean_level(mels: Mels) -> NDArray[Any]:
    return mels.mean(1, dtype=np.float32)


def cut_at_pauses[A: NDArray[Any]](
    blocks: Iterable[A], longest: int, level: Callable[[A], NDArray[Any]] = mean_level
) -> Iterator[A]:
    """Pieces of at most `longest` frames. Each ends in the quietest 0.2 s of its second half."""
    rest: Any = None
    for block in blocks:
        rest = block if rest is None else np.concatenate([rest, block])
        while len(rest) > longest:
            levels = level(rest[longest // 2 : longest])
            cut = longest // 2 + 10 + int(np.convolve(levels, np.ones(20), "valid").argmin())
            yield rest[:cut]
            rest = rest[cut:]
    if rest is not None:
        yield rest
