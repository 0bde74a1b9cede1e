"""Recordings with transcripts, for a pretrained model. Audio is decoded as it is needed."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from pathlib import Path
from typing import Any, override

import numpy as np

from trainkit.data.paths import Files
from trainkit.data.splits import Selection
from trainkit.errors import InputError
from trainkit.pretrained.base import Base, Kind, WithBase
from trainkit.settings import Probability
from trainkit.tasks.speech.audio import FRAME_RATE, Recording
from trainkit.tasks.speech.clips import Clips
from trainkit.tasks.speech.finetune.alphabet import CtcCodec
from trainkit.tasks.speech.finetune.family import Codec, Lesson
from trainkit.tasks.speech.finetune.waves import Piece, masked, paced, pieces
from trainkit.tasks.speech.finetune.windows import WhisperCodec
from trainkit.tasks.speech.listings import expand
from trainkit.tasks.speech.utterances import Utterance, Utterances

KIND = Kind(
    "Whisper or a CTC model", ("AutoModelForCTC", "AutoModelForSpeechSeq2Seq"), "AutoFeatureExtractor"
)
LEARN_FROM = 20_000  # transcripts, evenly spaced
LISTEN_TO = 5  # clips, to tell the language
WHOLE = 30 * FRAME_RATE  # A recording this short is heard at once, as a pipeline of transformers hears it.


@dataclass
class Example:
    utterance: Utterance
    lesson: Lesson | None = None


@dataclass
class Batch:
    utterances: list[Utterance]
    lessons: Any
    """What the codec made of the clips that have a loss, or None."""


class PretrainedSpeech(WithBase, Utterances[Clips]):
    fixed = ("model", "language")

    def __init__(
        self, model: str, language: str | None = None, time_masks: Probability = 0.0, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.base, self.language, self.time_masks = Base(model, KIND), language, time_masks

    @cached_property
    def codec(self) -> Codec:
        if self.base.config.model_type == "whisper":
            return WhisperCodec(self.base, self.learned)
        if self.base.auto_class.__name__ != "AutoModelForCTC":
            raise InputError(
                f"{self.base.name} is a {self.base.config.model_type} model, not {KIND.description}."
            )
        return CtcCodec(self.base, self.learned)

    @override
    def opened(self) -> None:
        self.longest = min(self.longest, self.codec.window or self.longest)

    @override
    def fit(self) -> None:
        super().fit()
        self._learn()

    @override
    def inherit(self, assets: Path) -> None:
        super().inherit(assets)
        self._learn()

    def _learn(self) -> None:
        chosen, texts = self.training_rows, self.survey(LEARN_FROM)
        recordings = map(chosen.corpus.recording, chosen.spaced(LISTEN_TO))
        waves = [next(self.pieces_of(recording)).wave for recording in recordings]
        self.codec.fit(texts, waves, self.language)

    @property
    @override
    def sample_rate(self) -> int:
        return self.codec.rate

    def pieces_of(self, recording: Recording) -> Iterator[Piece]:
        whole = self.codec.window or max(WHOLE, self.piece_length)
        return pieces(recording, self.sample_rate, whole, min(whole, self.piece_length))

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> Clips:
        return Clips(expand(files), self.layout)

    @override
    def trainable(self, chosen: Selection[Clips]) -> Selection[Clips]:
        chosen, hop = super().trainable(chosen), self.sample_rate // FRAME_RATE
        clips = chosen.corpus
        unfit = np.zeros(len(clips), bool)
        for row in chosen.rows:  # A length is rounded up, so a clip has more than a frame less.
            samples = int(clips.lengths[row] - 1) * hop
            unfit[row] = not self.codec.fits(samples, self.codec.encode(clips.texts.text(row)))
        return chosen.without(unfit, self.codec.misfit)

    @override
    def can_spell(self, text: str) -> bool:
        return self.codec.can_spell(text)

    @override
    def example(self, clips: Clips, training: bool, row: int) -> Example:
        text, recording = clips.texts.text(row), clips.recording(row)
        utterance = Utterance(clips.names.text(row), recording, text)
        if clips.lengths[row] > self.longest:
            return Example(utterance)
        rate, ids = self.sample_rate, self.codec.encode(text)
        wave = np.concatenate([np.empty(0, np.float32), *recording.waves(rate)])
        if not training:
            return Example(utterance, Lesson(wave, ids) if self.codec.fits(len(wave), ids) else None)
        other = paced(wave, rate, self.tempo)
        if self.codec.fits(len(other), ids):
            wave = other
        return Example(utterance, Lesson(masked(wave, rate, self.time_masks), ids, random.random()))

    @override
    def unlabelled(self, utterance: Utterance) -> Example:
        return Example(utterance)

    @override
    def collate(self, examples: list[Example]) -> Batch:
        lessons = [example.lesson for example in examples if example.lesson]
        return Batch([each.utterance for each in examples], self.codec.collate(lessons) if lessons else None)

    @override
    def suitable_steps(self, epoch: int) -> int:
        """Beyond a few hours of speech, steps grow with the square root of the data."""
        return max(40, epoch, round(min(self.codec.passes * epoch, 55 * sqrt(epoch))))

    @override
    def report(self) -> dict[str, str]:
        return self.codec.report() | super().report()
