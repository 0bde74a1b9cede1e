"""Log-mel frames with transcripts, and the units that they are spelt in."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, override

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from trainkit.data.splits import Selection
from trainkit.data.vocabulary import UNKNOWN, Kind, Vocabulary, learn
from trainkit.tasks.speech.audio import FRAME_RATE, Mels, cut_at_pauses
from trainkit.tasks.speech.clips import MelClips
from trainkit.tasks.speech.data import Audio
from trainkit.tasks.speech.encoder import STRIDE, Frames, rows_in
from trainkit.tasks.speech.utterances import Utterance, Utterances, least_rows

log = logging.getLogger(__name__)

LEARN_FROM = 200_000  # transcripts at most, evenly spaced
MOST_MERGES = 1000
VOCABULARY = "target.model"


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


class Units(Vocabulary):
    def ids(self, text: str) -> list[int]:
        """Without the end token, whose place the blank takes."""
        return self.encode([text])[0][:-1]

    def spellings(self) -> list[str]:
        return [piece.replace("▁", " ") for piece in self._pieces()]


def suitable_size(texts: list[str]) -> int:
    """Whole words if they are few and recur, as commands and digits do. Else a subword for 500 words."""
    words = Counter(word for text in texts for word in text.split())
    letters, heard_once = sum(map(len, words)), sum(count == 1 for count in words.values())
    closed = letters <= MOST_MERGES and heard_once < words.total() / 10
    merges = letters if closed else min(words.total() // 500, MOST_MERGES)
    return len(set().union(*words)) + 3 + merges  # with the space, the blank and the unknown


class Transcribed(Utterances[MelClips], Audio):
    fixed = (*Audio.fixed, "tokenizer", "vocab_size")
    passes = 150

    def __init__(
        self,
        tokenizer: Kind = "subword",
        vocab_size: Annotated[int, Field(ge=4)] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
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
        texts = self.survey(LEARN_FROM)
        if earlier and earlier.exists():
            self.pieces = Units(earlier.read_bytes())
            if all(map(self.can_spell, texts)):
                log.info("The vocabulary comes from init_from, whatever data.tokenizer says.")
                return
            log.info("The vocabulary of init_from cannot spell these transcripts, so a new one is learned.")
        size = self.vocab_size or (suitable_size(texts) if self.kind == "subword" else None)
        self.pieces = Units(learn(texts, self.kind, size))

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        (assets / VOCABULARY).write_bytes(self.pieces.model)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.pieces = Units((assets / VOCABULARY).read_bytes())

    @override
    def trainable(self, chosen: Selection[MelClips]) -> Selection[MelClips]:
        clips, chosen = chosen.corpus, super().trainable(chosen)
        needed = np.array([least_rows(self.pieces.ids(text)) for text in clips.texts.texts()])
        return chosen.without(-(-clips.lengths // STRIDE) < needed, "are too short for their transcripts")

    @override
    def can_spell(self, text: str) -> bool:
        return UNKNOWN not in self.pieces.ids(text)

    @override
    def report(self) -> dict[str, str]:
        return {"vocabulary": f"{len(self.pieces):,} units", **super().report()}

    @override
    def example(self, clips: MelClips, training: bool, row: int) -> Example:
        text, mels = clips.texts.text(row), clips.mels(row)
        utterance = Utterance(clips.names.text(row), clips.recording(row), text, mels)
        ids = self.pieces.ids(text)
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

    @override
    def unlabelled(self, utterance: Utterance) -> Example:
        return Example(utterance)

    def pieces_of(self, utterance: Utterance) -> Iterator[tuple[float, Mels]]:
        """Each with its start in seconds."""
        if utterance.recording is None:
            return
        blocks = self.filterbank.read(utterance.recording) if utterance.mels is None else [utterance.mels]
        start = 0
        for mels in cut_at_pauses(blocks, self.piece_length):
            yield start / FRAME_RATE, mels
            start += len(mels)
