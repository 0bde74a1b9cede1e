"""From what a model hears in the pieces of a recording to its record: the transcript, and timed segments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import TypedDict

from trainkit.nn.scripts import is_unspaced
from trainkit.task import Record
from trainkit.tasks.speech import previews
from trainkit.tasks.speech.utterances import Utterance

# In seconds.
PAUSE = 0.7  # between words, which ends a segment
LONGEST = 7  # A subtitle stays no longer.
REACH = 0.2  # CTC marks only a moment of each sound, so a segment reaches further on both sides.


class Segment(TypedDict):
    start: float
    end: float
    text: str


def segment(start: float, end: float, text: str) -> Segment:
    return Segment(start=round(start, 3), end=round(end, 3), text=" ".join(text.split()))


@dataclass
class Heard:
    """A recording's transcript, as it grows piece by piece."""

    parts: list[str] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)

    def add(self, text: str, segments: list[Segment]) -> None:
        text = " ".join(text.split())
        if not text:
            return
        if self.parts and not (is_unspaced([self.parts[-1]]) and is_unspaced([text])):
            self.parts.append(" ")
        self.parts.append(text)
        self.segments += (each for each in segments if each["text"])

    def record(self, utterance: Utterance, rate: int) -> Record:
        record: Record = {"input": utterance.name, "output": "".join(self.parts), "segments": self.segments}
        if utterance.recording and utterance.text is not None:
            record["target"] = utterance.text
            record["_audio"] = partial(previews.sound, utterance.recording, rate)
        return record


@dataclass
class _Phrase:
    first: int
    last: int
    """Rows: the first, and the one after the last."""
    units: list[int]


@dataclass(frozen=True)
class PathReader:
    """Reads the best unit of each row of a CTC model."""

    blank: int
    spellings: list[str]
    """Of each unit, to tell where words begin."""
    decode: Callable[[list[int]], str]

    def read(self, path: list[int], start: float, seconds: float) -> tuple[str, list[Segment]]:
        """The text and the segments of a piece that begins at `start`."""
        step = seconds / max(1, len(path))
        phrases = list(self._phrases(path, step))
        segments, floor = [], 0.0
        for index, phrase in enumerate(phrases):
            ceiling = (phrase.last + phrases[index + 1].first) / 2 * step if phrases[index + 1 :] else seconds
            first, last = max(floor, phrase.first * step - REACH), min(ceiling, phrase.last * step + REACH)
            segments.append(segment(start + first, start + last, self.decode(phrase.units)))
            floor = ceiling
        return self.decode([unit for phrase in phrases for unit in phrase.units]), segments

    def _phrases(self, path: list[int], step: float) -> Iterator[_Phrase]:
        phrase, row, after_space = None, 0, False
        for unit, run in groupby(path):  # Repeats merge before blanks go, or double letters would be lost.
            first, row = row, row + len(list(run))
            spelling = self.spellings[unit]
            if unit == self.blank or (spelling.isspace() and not phrase):
                continue
            if phrase and not spelling.isspace():
                begins_word = after_space or spelling.startswith(" ") or is_unspaced([spelling])
                is_due = (first - phrase.last) * step >= PAUSE or (row - phrase.first) * step > LONGEST
                if begins_word and is_due:
                    yield phrase
                    phrase = None
                else:
                    phrase.last = row
            phrase = phrase or _Phrase(first, row, [])
            phrase.units.append(unit)
            after_space = spelling.isspace()
        if phrase:
            yield phrase
