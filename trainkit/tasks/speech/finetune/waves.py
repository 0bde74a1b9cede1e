"""Waveforms: distorted for training, and in pieces for transcription."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from trainkit.tasks.speech.audio import FRAME_RATE, LEAST_POWER, Recording, Wave, cut_at_pauses

SILENCE = 1e-4  # No sample gets above this unless there is more than rounding noise.
AUDIBLE = 7  # below the loudest frame, in units of 4.3 dB
TIME_MASK = 0.1  # seconds at most


@dataclass
class Piece:
    wave: Wave
    start: float
    """In seconds, from the start of the recording."""
    is_whole: bool


def pieces(recording: Recording, rate: int, whole: int, longest: int) -> Iterator[Piece]:
    """The recording if it has at most `whole` frames, or else its pieces of at most `longest`."""
    hop, blocks, opening = rate // FRAME_RATE, recording.waves(rate), np.empty(0, np.float32)
    for block in blocks:
        opening = np.concatenate([opening, block])
        if len(opening) > whole * hop:
            break
    else:
        yield Piece(opening, 0, is_whole=True)
        return
    start = 0
    for frames in cut_at_pauses(_framed(chain([opening], blocks), hop), longest, _level):
        yield Piece(frames.ravel(), start / FRAME_RATE, is_whole=False)
        start += len(frames)


def is_silent(wave: Wave) -> bool:
    return not len(wave) or bool(np.abs(wave).max() < SILENCE)


def audible_span(wave: Wave, rate: int) -> tuple[float, float]:
    """When the sound begins and ends, in seconds."""
    hop = rate // FRAME_RATE
    levels = _level(np.pad(wave, (0, -len(wave) % hop)).reshape(-1, hop))
    audible = np.flatnonzero(levels > levels.max() - AUDIBLE)
    return int(audible[0]) / FRAME_RATE, int(audible[-1] + 1) / FRAME_RATE


def paced(wave: Wave, rate: int, most: float) -> Wave:
    """Faster and higher, or slower and lower, by chance. The loop seeds `random`."""
    if not most:
        return wave
    resampled: Wave = soxr.resample(wave, rate * random.uniform(1 - most, 1 + most), rate, "LQ")
    return resampled


def masked(wave: Wave, rate: int, share: float) -> Wave:
    """With about this share silenced, in short spans."""
    wave, longest = wave.copy(), round(TIME_MASK * rate)
    for _ in range(int(2 * share * len(wave) / longest + random.random())):
        start = random.randrange(max(1, len(wave)))
        wave[start : start + random.randint(0, longest)] = 0
    return wave


def _framed(blocks: Iterable[Wave], hop: int) -> Iterator[Wave]:
    """As (frames, samples). The last few samples, which fill no frame, are left out."""
    rest = np.empty(0, np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block])
        end = len(rest) - len(rest) % hop
        yield rest[:end].reshape(-1, hop)
        rest = rest[end:]


def _level(frames: Wave) -> NDArray[Any]:
    return np.log(frames.var(1) + LEAST_POWER)
