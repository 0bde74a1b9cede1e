"""Audio as a data set: its splits, its length limits and its batches."""

import json
import logging
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import sqrt
from pathlib import Path
from statistics import median_low
from typing import Annotated, Any, ClassVar, override

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt

from trainkit.data.base import Data, Examples, SplitName
from trainkit.data.paths import Files
from trainkit.data.tables import Column
from trainkit.errors import InputError
from trainkit.report.text import duration
from trainkit.tasks.speech.audio import FRAME_RATE, Filterbank, Mels
from trainkit.tasks.speech.corpus import Corpus
from trainkit.tasks.speech.encoder import Frames
from trainkit.tasks.speech.listings import Layout, expand
from trainkit.tasks.speech.sample import sample_folder

log = logging.getLogger(__name__)

SPLITS: tuple[SplitName, ...] = ("train", "valid", "test")
HELD_OUT = 2000  # clips at most, and about one in twenty
HIGHEST_RATE = 16_000  # Speech has little above 8 kHz.
SCATTER = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over 64 bits.
NO_TEXT = "A pre-trained encoder writes no text. Give it to +recipe=speech_ctc as init_from."


@dataclass
class Clips:
    """Stretches of a corpus's recordings."""

    data: Audio
    corpus: Corpus
    rows: NDArray[np.int64]
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    training: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        row = int(self.rows[index])
        mels = self.corpus.mels(row)[self.starts[index] :][: self.lengths[index]]
        return self.data.example(self, row, mels)

    def only(self, kept: NDArray[np.bool_]) -> Clips:
        return Clips(self.data, self.corpus, self.rows[kept], self.starts[kept], self.lengths[kept])

    def without(self, unfit: NDArray[np.bool_], why: str) -> Clips:
        """Leave some clips out of training, and say which."""
        if count := int(unfit.sum()):
            first = [self.corpus.names.text(row) for row in self.rows[unfit][:5]]
            names = ", ".join(first + ["..."] * (count > 5))
            log.warning(f"{count:,} of {len(self):,} train clips {why}, and are left out: {names}")
        if unfit.all():
            raise InputError(f"All the train clips that are left {why}.")
        return self.only(~unfit)

    def hashes(self) -> NDArray[np.uint64]:
        """Equal for equal audio, and otherwise in no order."""
        return self.corpus.hashes[self.rows] + self.starts.astype(np.uint64) * SCATTER


class Audio(Data):
    """Audio without transcripts."""

    fixed: ClassVar[tuple[str, ...]] = ("rate", "bands")
    passes: ClassVar[int] = 60
    """The epochs of a default run on up to an hour of speech. More speech gets fewer."""

    def __init__(
        self,
        train: Files | None = None,
        valid: Files | None = None,
        test: Files | None = None,
        source: Column = "source",
        pattern: Annotated[str, Field(pattern=r"\*")] = "*",
        encoding: str = "utf-8",
        rate: Annotated[int, Field(ge=4000, le=96_000)] | None = None,
        bands: Annotated[int, Field(ge=8, le=128)] = 40,
        min_seconds: NonNegativeFloat = 0.0,
        max_seconds: Annotated[float, Field(ge=0.1, le=600)] = 30.0,
        batch_seconds: Annotated[float, Field(ge=0.1)] = 50.0,
        batch_size: PositiveInt | None = None,
        tempo: Annotated[float, Field(ge=0, le=0.5)] = 0.15,
    ) -> None:
        super().__init__(batch_size, round(batch_seconds * FRAME_RATE))
        self.paths = {"train": train, "valid": valid, "test": test}
        self.layout = Layout(source, None, pattern, encoding)
        self.rate, self.bands = rate, bands
        self.shortest, self.longest = round(min_seconds * FRAME_RATE), round(max_seconds * FRAME_RATE)
        self.tempo = tempo
        self._corpora: dict[SplitName, Corpus] = {}

    @override
    def fit(self) -> None:
        self.learned = {"rate": self.rate or self._usual_rate(), "bands": self.bands}

    @override
    def inherit(self, assets: Path) -> None:
        before = json.loads((assets / "data.json").read_bytes())
        self.learned = {key: before[key] for key in ("rate", "bands", "encoder")}
        log.info(f"The features come from init_from: {before['bands']} bands at {before['rate']:,} Hz.")

    def _usual_rate(self) -> int:
        """Bands that were empty all through training would only mislead the model later."""
        entries = (entry for path in self._listings("train") for entry in self.layout.read(path))
        rates = [entry.recording.header()[0] for entry in islice(entries, 200)]
        return min(HIGHEST_RATE, median_low(rates or [HIGHEST_RATE]))

    @cached_property
    def filterbank(self) -> Filterbank:
        return Filterbank(self.learned["rate"], self.learned["bands"])

    @cached_property
    def _sample(self) -> Path:
        log.info("Training on a small sample of synthetic speech. Set data.train to use your own data.")
        return sample_folder()

    def _listings(self, name: SplitName) -> list[Path]:
        if self.paths[name] or self.paths["train"]:
            return expand(self.paths[name] or [])
        return [self._sample / f"{name}.jsonl"]

    def corpus(self, name: SplitName) -> Corpus | None:
        if name not in self._corpora and (listings := self._listings(name)):
            self._corpora[name] = Corpus(listings, self.layout, self.filterbank)
        return self._corpora.get(name)

    @override
    def files(self) -> list[Path]:
        return [corpus.fingerprint for name in SPLITS if (corpus := self.corpus(name))]

    def cut(self, corpus: Corpus) -> Clips:
        """Each recording in as few equal clips as `max_seconds` allows."""
        counts = -(-corpus.lengths // self.longest)
        if long := int((counts > 1).sum()):
            log.info(f"{long:,} recordings of {corpus.name} are over data.max_seconds, and are cut up.")
        rows = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        starts, ends = (corpus.lengths[rows] * place // counts[rows] for place in (places, places + 1))
        return Clips(self, corpus, rows, starts, ends - starts)

    @cached_property
    def divided(self) -> tuple[Clips, Clips | None]:
        """The clips to train on, and any that are held out. Equal audio is never on both sides."""
        corpus = self.corpus("train")
        assert corpus
        clips = self.cut(corpus)
        if self._listings("valid"):
            return clips, None
        hashes = clips.hashes()
        held = hashes <= np.sort(hashes)[min(len(clips) // 20, HELD_OUT - 1)]
        if held.all():
            raise InputError(f"{corpus.name} has too few different clips to hold some out. Give data.valid.")
        log.info(f"No data.valid was given, so {held.sum():,} clips are held out from training.")
        return clips.only(~held), clips.only(held)

    @override
    def split(self, name: SplitName) -> Clips | None:
        if name == "train":
            clips = self.trainable(self.divided[0])
            clips.training = True
            return clips
        if corpus := self.corpus(name):
            return self.cut(corpus)
        return self.divided[1] if name == "valid" else None

    def trainable(self, clips: Clips) -> Clips:
        seconds = self.shortest / FRAME_RATE
        return clips.without(clips.lengths < self.shortest, f"are under data.min_seconds={seconds:g}")

    def example(self, clips: Clips, row: int, mels: Mels) -> Any:
        return self.paced(mels, 1) if clips.training else mels

    def paced(self, mels: Mels, shortest: int) -> Mels:
        """Faster or slower by chance, by dropping or repeating frames. The loop seeds `random`."""
        length = max(shortest, round(len(mels) / random.uniform(1 - self.tempo, 1 + self.tempo)))
        return mels.take(np.arange(length) * len(mels) // length, axis=0)

    @override
    def collate(self, examples: list[Any]) -> Any:
        return Frames.of(examples)

    @override
    def suitable_steps(self, epoch: int) -> int:
        return max(600, epoch, 10 * round(self.passes * min(epoch, sqrt(60 * epoch)) / 10))

    @override
    def report(self) -> dict[str, str]:
        train = self.divided[0]
        others = [clips.hashes() for name in SPLITS[1:] if (clips := self.split(name))]
        seen = np.isin(np.concatenate(others), train.hashes())
        amount = duration(train.lengths.sum() / FRAME_RATE)
        return {
            "audio": f"{amount} to train on, at {self.filterbank.rate:,} Hz; lengths are in frames of 10 ms",
            "overlap": f"{seen.sum():,} of {len(seen):,} valid and test clips are in train",
        }

    @override
    def read_inputs(self, path: Path) -> Iterator[Any]:
        raise InputError(NO_TEXT)

    @override
    def encode(self, inputs: list[Any]) -> Examples:
        raise InputError(NO_TEXT)
