"""Records of predicted phrases, and their F1 in the convention of Chan, Chen, Wang and King (2019)."""

from collections.abc import Iterable, Mapping
from typing import override

import numpy as np

from trainkit.task import Record, Task
from trainkit.tasks.keyphrase.documents import Document
from trainkit.tasks.keyphrase.examples import Reference
from trainkit.tasks.keyphrase.words import UNKNOWN_WORD, Spelling, Words, joined, places, stems

METRICS = ("present_f1@5", "present_f1@m", "absent_f1@5", "absent_f1@m")


def precision_and_recall(
    source: Words, gold: Iterable[Words], predicted: Iterable[Words]
) -> list[list[float]]:
    """One document's pair for each of METRICS."""
    source, answers = stems(source), set(map(stems, gold))
    valid = (phrase for phrase in predicted if phrase and not {",", ".", UNKNOWN_WORD} & set(phrase))
    guesses = dict.fromkeys(map(stems, valid))
    pairs = []
    for present in (True, False):
        due = sum(bool(places(phrase, source)) == present for phrase in answers)
        hits = [phrase in answers for phrase in guesses if bool(places(phrase, source)) == present]
        for right, given in ((sum(hits[:5]), 5), (sum(hits), len(hits))):
            pairs.append([right / max(given, 1), right / max(due, 1)])
    return pairs


class Keyphrases(Task):
    """A subclass makes its records with `record`."""

    validation_cost = 2

    def __init__(self, spellings: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.spellings = spellings or {}

    def record(
        self, document: Document, phrases: dict[Words, float | None], references: Iterable[Reference] = ()
    ) -> Record:
        source = document.source()
        source_stems = stems(source)
        others = [phrase for other, _ in references for phrase in other.phrases]
        own = Spelling([document.title, document.abstract], document.tokenizer)
        borrowed = Spelling(others, document.tokenizer)
        listed = []
        for phrase, score in phrases.items():
            present = bool(places(stems(phrase), source_stems))
            plain = joined(phrase, document.tokenizer)
            written = (own if present else borrowed)(phrase) or self.spellings.get(plain, plain)
            listed.append({"phrase": written, "present": present, "score": score})
        record: Record = {"id": document.id} if document.id else {}
        record |= {
            "input": document.title or document.abstract,
            "output": "; ".join(str(item["phrase"]) for item in listed),
            "phrases": listed,
            "references": [
                {"id": other.id, "title": other.title, "similarity": round(similarity, 4)}
                for other, similarity in references
            ],
            "_scores": precision_and_recall(source, document.answers(), phrases),
        }
        return record | ({"target": "; ".join(document.phrases)} if document.phrases else {})

    @override
    def score(self, records: list[Record]) -> dict[str, float]:
        """F1 is the harmonic mean of the mean precision and the mean recall."""
        means = np.mean([record["_scores"] for record in records], axis=0)
        scores = {
            name: 2 * p * r / (p + r or 1) for name, (p, r) in zip(METRICS, means.tolist(), strict=True)
        }
        return scores | {"phrases": sum(len(record["phrases"]) for record in records) / len(records)}
