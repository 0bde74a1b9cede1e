"""Recognition with connectionist temporal classification (Graves et al., 2006), decoded greedily."""

from functools import partial
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainkit.data.cache import chunks
from trainkit.data.vocabulary import END
from trainkit.nn.linear import linear
from trainkit.nn.scores import text_scores
from trainkit.optim.schedules import Length, steps
from trainkit.task import Loss, Record
from trainkit.tasks.speech import previews
from trainkit.tasks.speech.audio import FRAME_RATE
from trainkit.tasks.speech.encoder import Frames
from trainkit.tasks.speech.model import SpeechModel
from trainkit.tasks.speech.segments import Heard, PathReader
from trainkit.tasks.speech.transcripts import Batch, Transcribed
from trainkit.tasks.speech.utterances import Utterance

BLANK = END  # which no transcript uses
SILENCE = -13  # No band of a recording gets above this unless it holds more than rounding noise.


class Recogniser(SpeechModel):
    def __init__(self, data: Transcribed, freeze_steps: Length = 0, **encoder: Any) -> None:
        super().__init__(data, **encoder)
        self.data, self.freeze_steps = data, freeze_steps
        self.reader = PathReader(BLANK, data.pieces.spellings(), data.pieces.decode)
        # Not a `Linear`, which Muon would take for a hidden layer.
        self.output_weight = nn.Parameter(torch.randn(len(data.pieces), self.width) * 0.02)
        self.output_bias = nn.Parameter(torch.zeros(len(data.pieces)))

    def log_probabilities(self, frames: Frames) -> Tensor:
        """(rows, units)."""
        frozen = self.clock.step < steps(self.freeze_steps, self.clock.total_steps)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen):
            states = self.context(self.embed(frames), frames.packing)
        return linear(states, self.output_weight, self.output_bias).log_softmax(1, dtype=torch.float32)

    @override
    def forward(self, batch: Batch) -> Loss:
        if (frames := batch.frames) is None:
            return Loss(self.output_bias.new_zeros(()), 0)
        grid = frames.packing.pad(self.log_probabilities(frames)).transpose(0, 1)
        lengths: tuple[Any, Any] = frames.lengths, batch.target_lengths  # Tuples stay on the host.
        return Loss(F.ctc_loss(grid, batch.targets, *lengths, BLANK, "sum"), len(batch.targets))

    @override
    def predict(self, batch: Batch) -> list[Record]:
        """Recordings are read, heard and forgotten a few pieces at a time."""
        data = self.data
        heard = [Heard() for _ in batch.utterances]
        pieces = (
            (whole, start, mels)
            for whole, utterance in zip(heard, batch.utterances, strict=True)
            for start, mels in data.pieces_of(utterance)
            if mels.max() > SILENCE
        )
        for some in chunks(pieces, max(len(heard), (data.batch_tokens or 0) // data.piece_length)):
            frames = Frames.of([mels for *_, mels in some]).to(self.output_bias.device)
            best = self.log_probabilities(frames).argmax(1)[: sum(frames.lengths)].cpu().split(frames.lengths)
            for (whole, start, mels), path in zip(some, best, strict=True):
                whole.add(*self.reader.read(path.tolist(), start, len(mels) / FRAME_RATE))
        return [self._record(*pair) for pair in zip(batch.utterances, heard, strict=True)]

    def _record(self, utterance: Utterance, heard: Heard) -> Record:
        record = heard.record(utterance, self.data.sample_rate)
        if utterance.recording and utterance.text is not None:
            record["_image"] = partial(previews.spectrogram, utterance.recording, self.data.filterbank)
        return record

    @override
    def score(self, records: list[Record]) -> dict[str, float]:
        references = [[record["target"]] for record in records]
        return text_scores([record["output"] for record in records], references, ["wer", "cer"])
