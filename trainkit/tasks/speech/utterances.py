"""What every recogniser's data has: transcripts, the clips that suit training, and inputs to `predict`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, override

import numpy as np

from trainkit.data.base import Examples, LazyExamples
from trainkit.data.splits import Selection
from trainkit.data.tables import Column
from trainkit.errors import InputError
from trainkit.tasks.speech.audio import FRAME_RATE, Mels, Recording
from trainkit.tasks.speech.clips import Clips
from trainkit.tasks.speech.data import Recordings
from trainkit.tasks.speech.listings import AUDIO, Entry, locate

log = logging.getLogger(__name__)

WHOLE = 8 * FRAME_RATE  # A recording this short is never cut, even if the training clips were shorter.


@dataclass
class Utterance:
    name: str
    recording: Recording | None
    """None for an empty line given to `predict`."""
    text: str | None = None
    mels: Mels | None = None
    """If they are in the cache."""


def least_rows(ids: list[int]) -> int:
    """CTC needs a row for each unit, and a blank between two of the same."""
    return len(ids) + sum(first == second for first, second in pairwise(ids))


def _has_no_rows(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in AUDIO or path.name == "wav.scp"


class Utterances[C: Clips](Recordings[C]):
    def __init__(self, target: Column = "target", **settings: Any) -> None:
        super().__init__(**settings)
        self.layout = replace(self.layout, target=target)

    def unlabelled(self, utterance: Utterance) -> Any:
        """The example for an input of `predict`."""
        raise NotImplementedError

    def can_spell(self, text: str) -> bool:
        raise NotImplementedError

    def survey(self, most: int) -> list[str]:
        """Note the longest training clip. Return about so many transcripts, with every character of all."""
        chosen = self.training_rows
        clips = chosen.corpus
        self.learned["longest"] = min(self.longest, int(clips.lengths[chosen.kept].max()))
        texts = [text for text in map(clips.texts.text, chosen.spaced(most)) if text]
        alphabet = set().union(*texts)
        for text in map(clips.texts.text, chosen.rows):
            if not alphabet.issuperset(text):
                alphabet.update(text)
                texts.append(text)
        if not texts:
            raise InputError("Every training transcript is empty. Is data.target the right column?")
        return texts

    @property
    def piece_length(self) -> int:
        """The most frames in a piece of a long recording: about what the model was trained on."""
        return max(WHOLE, self.learned["longest"])

    @override
    def trainable(self, chosen: Selection[C]) -> Selection[C]:
        clips, seconds = chosen.corpus, self.longest / FRAME_RATE
        chosen = super().trainable(chosen)
        chosen = chosen.without(clips.lengths > self.longest, f"are over data.max_seconds={seconds:g}")
        return chosen.without(clips.texts.lengths() == 0, "have no transcript")

    @override
    def make_examples(self, chosen: Selection[C]) -> LazyExamples:
        examples = super().make_examples(chosen)
        texts = map(chosen.corpus.texts.text, examples.items)
        if count := sum(not self.can_spell(text) for text in texts):
            log.warning(
                f"The vocabulary cannot spell {count:,} of {len(examples):,} {chosen.name} transcripts."
            )
        return examples

    @override
    def input_columns(self) -> Sequence[Column]:
        return [self.layout.source]

    @override
    def holds_table(self, path: Path) -> bool:
        return not _has_no_rows(path) and super().holds_table(path)

    @override
    def read_inputs(self, path: Path) -> Iterator[Entry | str]:
        layout = replace(self.layout, target=None)
        if _has_no_rows(path):
            return layout.read(path)
        return (entry or "" for entry in layout.rows(path, self.holds_table(path)))

    @override
    def encode(self, inputs: list[Entry | Path | str]) -> Examples:
        def utterance(item: Entry | Path | str) -> Utterance:
            if isinstance(item, Entry):
                return Utterance(item.name, item.recording.settled())
            name = str(item).strip()
            return Utterance(str(item), locate(name, Path()) if name else None)

        utterances = list(map(utterance, inputs))
        seconds = [each.recording.header()[1] if each.recording else 0 for each in utterances]
        lengths = (FRAME_RATE * np.array(seconds)).clip(1, self.piece_length).astype(np.int64)
        return LazyExamples(self.unlabelled, utterances, lengths)
