"""What every task that turns text into text shares: decoding settings, records and scores."""

import logging
from collections.abc import Sequence
from typing import Any, override

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from trainkit.errors import InputError
from trainkit.nn.scores import BleuTokenizer, TextMetric, text_scores
from trainkit.nn.search import Decoder, beam_search
from trainkit.task import Record, Task

log = logging.getLogger(__name__)


class TextToText(Task):
    """A subclass supplies `forward`, `begin` and `detokenize`. Its batches have `texts` and `references`."""

    bf16_on_cpu = "training"
    validation_cost = 2

    def __init__(
        self,
        beam: PositiveInt = 4,
        valid_beam: PositiveInt = 1,
        n_best: PositiveInt = 1,
        length_penalty: float = 1.0,
        no_repeat_ngram: NonNegativeInt = 0,
        max_output_length: PositiveInt | None = None,
        metrics: Sequence[TextMetric] = ("exact_match", "wer", "cer", "bleu", "chrf"),
        bleu_tokenizer: BleuTokenizer = "auto",
    ) -> None:
        super().__init__()
        self.beam, self.valid_beam, self.n_best = beam, valid_beam, n_best
        self.length_penalty, self.no_repeat_ngram = length_penalty, no_repeat_ngram
        self.max_output_length = max_output_length
        self.metrics, self.bleu_tokenizer = metrics, bleu_tokenizer
        if n_best > beam:
            raise InputError(f"model.n_best={n_best} needs model.beam to be at least as large.")

    def begin(self, batch: Any) -> tuple[Decoder, Tensor, int, int]:
        """Encode a batch. Returns its decoder, its start tokens, the end token and the usual length limit."""
        raise NotImplementedError

    def detokenize(self, tokens: list[int]) -> str:
        raise NotImplementedError

    @override
    def predict(self, batch: Any) -> list[Record]:
        decoder, start, end, limit = self.begin(batch)
        limit, beam = self.max_output_length or limit, self.valid_beam if self.clock.training else self.beam
        found = beam_search(decoder, start, end, limit, beam, self.length_penalty, self.no_repeat_ngram)
        records = []
        for text, references, hypotheses in zip(batch.texts, batch.references, found, strict=True):
            ranked = [
                {"output": self.detokenize(h.tokens), "score": h.score} for h in hypotheses[: self.n_best]
            ]
            record: Record = {"input": text, **ranked[0]}
            record |= {"n_best": ranked} if self.n_best > 1 else {}
            record |= {"target": references[0], "_references": references} if references else {}
            records.append(record | ({"cut": True} if hypotheses[0].cut else {}))
        if not batch.references[0] and (cut := sum("cut" in record for record in records)):
            log.warning(
                f"{cut:,} outputs were cut at {limit} tokens. model.max_output_length raises the limit."
            )
        return records

    @override
    def score(self, records: list[Record]) -> dict[str, float]:
        """Rows that share a source count once, and any of their targets is a right answer."""
        outputs: dict[str, str] = {}
        references: dict[str, list[str]] = {}
        for record in records:
            outputs.setdefault(record["input"], record["output"])
            references.setdefault(record["input"], []).extend(record["_references"])
        texts = list(outputs.values()), list(references.values())
        scores = text_scores(*texts, self.metrics, self.bleu_tokenizer, announce=not self.clock.training)
        return scores | {"cut_outputs": sum("cut" in record for record in records)}
