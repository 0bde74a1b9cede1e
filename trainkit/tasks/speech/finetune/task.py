"""A pretrained recogniser as a task."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, override

import torch
from pydantic import PositiveInt

from trainkit.errors import InputError
from trainkit.pretrained.kernels import FastKernels
from trainkit.pretrained.tuning import FineTuning
from trainkit.task import Loss, Record
from trainkit.tasks.speech.audio import FRAME_RATE
from trainkit.tasks.speech.finetune.alphabet import CtcCodec
from trainkit.tasks.speech.finetune.data import Batch, PretrainedSpeech
from trainkit.tasks.speech.finetune.family import Listener
from trainkit.tasks.speech.finetune.wav2vec2 import CtcListener
from trainkit.tasks.speech.finetune.waves import Piece, is_silent
from trainkit.tasks.speech.finetune.whisper import WhisperListener
from trainkit.tasks.speech.finetune.windows import WhisperCodec
from trainkit.tasks.speech.scores import error_rates
from trainkit.tasks.speech.segments import Heard, Segment

type Group = list[tuple[Heard, Piece]]


class PretrainedRecogniser(FineTuning):
    bf16_on_cpu = "always"
    validation_cost = 2

    def __init__(
        self, data: PretrainedSpeech, assets: Path | None, name: str, beam: PositiveInt = 1, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.data, self.listener = data, _listener(data, beam)
        self.open(data.base, assets, name, self.listener.configuration(), self.listener.head)
        self.listener.prepare(self.network)

    @override
    def initialise(self) -> None:
        super().initialise()
        if not self.notes["inherited"]:
            self.listener.initialise(self.network, self.origin.files())

    @override
    def forward(self, batch: Batch) -> Loss:
        if batch.lessons is None:
            return Loss(torch.zeros((), device=self.network.device), 0)
        with FastKernels():
            return self.listener.loss(self.network, batch.lessons)

    @override
    def predict(self, batch: Batch) -> list[Record]:
        """Recordings are read, heard and forgotten a few pieces at a time."""
        heard = [Heard() for _ in batch.utterances]
        pieces = (
            (whole, piece)
            for whole, utterance in zip(heard, batch.utterances, strict=True)
            if utterance.recording
            for piece in self.data.pieces_of(utterance.recording)
            if not is_silent(piece.wave)  # Whisper would make something up.
        )
        for group in self._grouped(pieces):
            for (whole, _), said in zip(group, self._hear([piece for _, piece in group]), strict=True):
                whole.add(*said)
        pairs = zip(heard, batch.utterances, strict=True)
        return [whole.record(utterance, self.data.sample_rate) for whole, utterance in pairs]

    def _grouped(self, pieces: Iterable[tuple[Heard, Piece]]) -> Iterator[Group]:
        """In order, as many at a time as take about the memory of a training batch."""
        group: Group = []
        room = budget = (self.data.batch_tokens or 0) / FRAME_RATE
        for whole, piece in pieces:
            cost = self.listener.cost(piece)
            if group and (cost > room or piece.is_whole != group[0][1].is_whole):
                yield group
                group, room = [], budget
            group.append((whole, piece))
            room -= cost
        if group:
            yield group

    def _hear(self, pieces: list[Piece]) -> list[tuple[str, list[Segment]]]:
        # Rounding to bf16 changes a word now and then, and a pipeline on a CPU would not do it.
        is_exact = pieces[0].is_whole and not self.clock.training
        with FastKernels(), torch.autocast("cpu", enabled=False) if is_exact else nullcontext():
            return self.listener.hear(self.network, pieces)

    @override
    def score(self, records: list[Record]) -> dict[str, float]:
        return error_rates(records)

    @override
    def export(self, folder: Path) -> None:
        super().export(folder)
        self.listener.export(folder)


def _listener(data: PretrainedSpeech, beam: int) -> Listener:
    if isinstance(data.codec, WhisperCodec):
        return WhisperListener(data.codec, beam)
    assert isinstance(data.codec, CtcCodec)
    if beam > 1:
        raise InputError(f"model.beam={beam} is for Whisper. A CTC model is decoded greedily.")
    return CtcListener(data.codec)
