"""Audio with transcripts, and the units that they are spelt in."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, override

import numpy as np
import torch
from pydantic import Field
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from trainkit.data.base import Examples, LazyExamples
from trainkit.data.splits import Selection
from trainkit.data.tables import Column, is_table
from trainkit.data.text import read_lines
from trainkit.data.vocabulary import UNKNOWN, Kind, learn
from trainkit.errors import InputError
from trainkit.tasks.speech.audio import FRAME_RATE, Mels, Recording, cut_at_pauses
from trainkit.tasks.speech.clips import Clips
from trainkit.tasks.speech.data import Audio
from trainkit.tasks.speech.encoder import STRIDE, Frames, rows_in
from trainkit.tasks.speech.listings import AUDIO, Entry, locate

log = logging.getLogger(__name__)

LEARN_FROM = 200_000  # transcripts at most, evenly spaced
MOST_MERGES = 1000
WHOLE = 8 * FRAME_RATE  # A recording this short is never cut, even if the training clips were shorter.
VOCABULARY = "target.model"


@dataclass
class Utterance:
    name: str
    recording: Recording | None
    """None for an empty line given to `predict`."""
    text: str | None = None
    mels: Mels | None = None
    """If they are in the cache."""


@dataclass
class Example:
    utterance: Utterance
    mels: Mels | None = None
    ids: list[int] | None = None
    """None if the clip has no loss: it has no transcript, or is too long or too short for one."""


@dataclass
class Batch:
    utterances: list[Utterance]
    frames: Frames | None
    targets: Tensor  # the ids of the clips in `frames`, end to end
    target_lengths: tuple[int, ...]


def least_rows(ids: list[int]) -> int:
    """CTC needs a row for each unit, and a blank between two of the same."""
    return len(ids) + sum(first == second for first, second in pairwise(ids))


def suitable_size(texts: list[str]) -> int:
    """Whole words if they are few and recur, as commands and digits do. Else a subword for 500 words."""
    words = Counter(word for text in texts for word in text.split())
    letters, heard_once = sum(map(len, words)), sum(count == 1 for count in words.values())
    closed = letters <= MOST_MERGES and heard_once < words.total() / 10
    merges = letters if closed else min(words.total() // 500, MOST_MERGES)
    return len(set().union(*words)) + 3 + merges  # with the space, the blank and the unknown


class Transcribed(Audio):
    fixed = (*Audio.fixed, "tokenizer", "vocab_size")
    passes = 150

    def __init__(
        self,
        target: Column = "target",
        tokenizer: Kind = "subword",
        vocab_size: Annotated[int, Field(ge=4)] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.layout = replace(self.layout, target=target)
        self.kind, self.vocab_size = tokenizer, vocab_size

    @override
    def fit(self) -> None:
        super().fit()
        self._learn(None)

    @override
    def inherit(self, assets: Path) -> None:
        super().inherit(assets)
        self._learn(assets / VOCABULARY)

    def _learn(self, earlier: Path | None) -> None:
        chosen = self.training_rows
        texts = [text for text in map(chosen.corpus.texts.text, chosen.spaced(LEARN_FROM)) if text]
        if not texts:
            raise InputError("Every training transcript is empty. Is data.target the right column?")
        self.learned["longest"] = min(self.longest, int(chosen.corpus.lengths[chosen.kept].max()))
        if earlier and earlier.exists():
            self.pieces = SentencePieceProcessor(model_proto=earlier.read_bytes())
            if not any(UNKNOWN in ids for ids in self.pieces.encode(texts)):
                log.info("The vocabulary comes from init_from, whatever data.tokenizer says.")
                return
            log.info("The vocabulary of init_from cannot spell these transcripts, so a new one is learned.")
        size = self.vocab_size or (suitable_size(texts) if self.kind == "subword" else None)
        self.pieces = SentencePieceProcessor(model_proto=learn(texts, self.kind, size))

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        (assets / VOCABULARY).write_bytes(self.pieces.serialized_model_proto())

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.pieces = SentencePieceProcessor(model_proto=(assets / VOCABULARY).read_bytes())

    @override
    def trainable(self, chosen: Selection[Clips]) -> Selection[Clips]:
        clips, seconds = chosen.corpus, self.longest / FRAME_RATE
        chosen = super().trainable(chosen)
        chosen = chosen.without(clips.lengths > self.longest, f"are over data.max_seconds={seconds:g}")
        chosen = chosen.without(clips.texts.lengths() == 0, "have no transcript")
        needed = np.array([least_rows(self.pieces.encode(text)) for text in clips.texts.texts()])
        return chosen.without(-(-clips.lengths // STRIDE) < needed, "are too short for their transcripts")

    @override
    def make_examples(self, chosen: Selection[Clips]) -> LazyExamples:
        examples = super().make_examples(chosen)
        texts = map(chosen.corpus.texts.text, examples.items)
        if count := sum(UNKNOWN in self.pieces.encode(text) for text in texts):
            log.warning(
                f"The vocabulary cannot spell {count:,} of {len(examples):,} {chosen.name} transcripts."
            )
        return examples

    @override
    def report(self) -> dict[str, str]:
        return {"vocabulary": f"{len(self.pieces):,} units", **super().report()}

    @override
    def example(self, clips: Clips, training: bool, row: int) -> Example:
        text, mels = clips.texts.text(row), clips.mels(row)
        utterance = Utterance(clips.names.text(row), clips.recording(row), text, mels)
        ids = self.pieces.encode(text)
        if training:
            shortest = STRIDE * (least_rows(ids) - 1) + 1
            return Example(utterance, self.paced(mels, shortest), ids)
        if len(mels) > self.longest or rows_in(len(mels)) < least_rows(ids):
            return Example(utterance)
        return Example(utterance, mels, ids)

    @override
    def collate(self, examples: list[Example]) -> Batch:
        mels = [example.mels for example in examples if example.mels is not None]
        ids = [example.ids for example in examples if example.ids is not None]
        return Batch(
            [example.utterance for example in examples],
            Frames.of(mels) if mels else None,
            torch.tensor([unit for units in ids for unit in units], dtype=torch.int64),
            tuple(map(len, ids)),
        )

    @property
    def piece_length(self) -> int:
        """The most frames that are transcribed at once: about what the model was trained on."""
        return max(WHOLE, self.learned["longest"])

    def pieces_of(self, utterance: Utterance) -> Iterator[Mels]:
        if utterance.recording is None:
            return iter(())
        blocks = self.filterbank.read(utterance.recording) if utterance.mels is None else [utterance.mels]
        return cut_at_pauses(blocks, self.piece_length)

    @override
    def read_inputs(self, path: Path) -> Iterator[Entry | str]:
        if path.is_dir() or is_table(path) or path.suffix.lower() in AUDIO or path.name == "wav.scp":
            yield from replace(self.layout, target=None).read(path)
            return
        for number, line in enumerate(map(str.strip, read_lines(path, self.layout.encoding)), 1):
            yield Entry(line, locate(line, path.parent, f"{path}, line {number}: ")) if line else ""

    @override
    def encode(self, inputs: list[Entry | str]) -> Examples:
        def utterance(item: Entry | str) -> Utterance:
            if isinstance(item, Entry):
                return Utterance(item.name, item.recording)
            return Utterance(item, locate(item.strip(), Path()) if item.strip() else None)

        utterances = list(map(utterance, inputs))
        seconds = [each.recording.header()[1] if each.recording else 0 for each in utterances]
        lengths = (FRAME_RATE * np.array(seconds)).clip(1, self.piece_length).astype(np.int64)
        return LazyExamples(Example, utterances, lengths)
