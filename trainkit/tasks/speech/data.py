"""Audio as a data set: its splits, its length limits and its batches."""

import json
import logging
import random
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from math import sqrt
from pathlib import Path
from statistics import median_low
from typing import Annotated, Any, ClassVar, override

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from trainkit.data.base import SPLITS, Examples, LazyExamples, SplitName
from trainkit.data.paths import Files
from trainkit.data.splits import FileData, Selection, changed_fields
from trainkit.data.tables import Column
from trainkit.errors import InputError
from trainkit.report.text import duration
from trainkit.tasks.speech.audio import FRAME_RATE, Filterbank, Mels
from trainkit.tasks.speech.clips import FINGERPRINT, Clips, MelClips
from trainkit.tasks.speech.encoder import Frames
from trainkit.tasks.speech.listings import Layout, expand
from trainkit.tasks.speech.sample import sample_folder

log = logging.getLogger(__name__)

HIGHEST_RATE = 16_000  # Speech has little above 8 kHz.
NO_TEXT = "A pre-trained encoder writes no text. Give it to +recipe=speech_ctc as init_from."


class Recordings[C: Clips](FileData[C]):
    """What every speech recipe takes: the listings, the limits on length, and batches sized in seconds."""

    noun = compared = "clips"

    def __init__(
        self,
        source: Column = "source",
        pattern: Annotated[str, Field(pattern=r"\*")] = "*",
        min_seconds: NonNegativeFloat = 0.0,
        max_seconds: Annotated[float, Field(ge=0.1, le=600)] = 30.0,
        batch_seconds: Annotated[float, Field(ge=0.1)] = 50.0,
        batch_size: PositiveInt | None = None,
        tempo: Annotated[float, Field(ge=0, le=0.5)] = 0.15,
        batch_tokens: PositiveInt | None = None,
        **settings: Any,
    ) -> None:
        frames = batch_tokens or round(batch_seconds * FRAME_RATE)
        super().__init__(batch_size=batch_size, batch_tokens=frames, **settings)
        self.layout, self.tempo = Layout(source, None, pattern, self.encoding), tempo
        self.shortest, self.longest = round(min_seconds * FRAME_RATE), round(max_seconds * FRAME_RATE)

    @property
    def sample_rate(self) -> int:
        """The rate at which the model hears."""
        raise NotImplementedError

    def example(self, clips: C, training: bool, row: int) -> Any:
        raise NotImplementedError

    @override
    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        folder = sample_folder()
        return "a small sample of synthetic speech", {name: folder / f"{name}.jsonl" for name in SPLITS}

    @override
    def file_settings(self) -> list[str]:
        return changed_fields(self.layout, Layout(target=None if self.layout.target is None else "target"))

    @override
    def files(self) -> list[Path]:
        return [clips.folder / FINGERPRINT for clips in map(self.corpus_of, SPLITS) if clips]

    @override
    def make_examples(self, chosen: Selection[C]) -> LazyExamples:
        clips, training = chosen.corpus, chosen.name == "train"
        if training:
            chosen = self.trainable(chosen)
        return LazyExamples(partial(self.example, clips, training), chosen.rows, clips.lengths[chosen.rows])

    def trainable(self, chosen: Selection[C]) -> Selection[C]:
        short = chosen.corpus.lengths < self.shortest
        return chosen.without(short, f"are under data.min_seconds={self.shortest / FRAME_RATE:g}")

    @override
    def report(self) -> dict[str, str]:
        chosen = self.training_rows
        amount = duration(chosen.corpus.lengths[chosen.kept].sum() / FRAME_RATE)
        audio = f"{amount} to train on, at {self.sample_rate:,} Hz; lengths are in frames of 10 ms"
        return {"audio": audio, **super().report()}


class Audio(Recordings[MelClips]):
    """Log-mel frames without transcripts."""

    fixed: ClassVar[tuple[str, ...]] = ("rate", "bands")
    passes: ClassVar[int] = 60
    """The epochs of a default run on up to an hour of speech. More speech gets fewer."""

    def __init__(
        self,
        rate: Annotated[int, Field(ge=4000, le=96_000)] | None = None,
        bands: Annotated[int, Field(ge=8, le=128)] = 40,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.rate, self.bands = rate, bands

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
        entries = (entry for path in expand(self.files_of("train") or []) for entry in self.layout.read(path))
        rates = [entry.recording.header()[0] for entry in islice(entries, 200)]
        return min(HIGHEST_RATE, median_low(rates or [HIGHEST_RATE]))

    @cached_property
    def filterbank(self) -> Filterbank:
        return Filterbank(self.learned["rate"], self.learned["bands"])

    @property
    @override
    def sample_rate(self) -> int:
        return self.filterbank.rate

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> MelClips:
        clips = MelClips(expand(files), self.layout, self.filterbank)
        # Nothing says where a transcript could be cut.
        if self.layout.target is None and (long := (clips.lengths > self.longest).sum()):
            log.info(f"{long:,} recordings of {clips.name} are over data.max_seconds, and are cut up.")
            clips.cut(self.longest)
        return clips

    @override
    def example(self, clips: MelClips, training: bool, row: int) -> Any:
        return self.paced(clips.mels(row), 1) if training else clips.mels(row)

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
    def read_inputs(self, path: Path) -> Iterator[Any]:
        raise InputError(NO_TEXT)

    @override
    def encode(self, inputs: list[Any]) -> Examples:
        raise InputError(NO_TEXT)
