"""Error rates of transcripts, as they are written and as they sound."""

import unicodedata
from collections.abc import Iterable

lazy import regex

from trainkit.nn.scores import text_scores
from trainkit.nn.scripts import UNSPACED, WORD
from trainkit.task import Record


def normalised(text: str) -> str:
    """In lower case, and without punctuation. Marks stay: in many scripts they are the vowels."""
    plain = regex.sub(r"['’]", "", unicodedata.normalize("NFKC", text).lower())  # noqa: RUF001
    return str(regex.sub(f"(?<={UNSPACED}) (?={UNSPACED})", "", " ".join(regex.findall(WORD, plain))))


def error_rates(records: list[Record]) -> dict[str, float]:
    def rates(outputs: Iterable[str], targets: Iterable[str]) -> dict[str, float]:
        return text_scores(list(outputs), [[target] for target in targets], ["wer", "cer"])

    outputs, targets = ([record[key] for record in records] for key in ("output", "target"))
    plain = rates(map(normalised, outputs), map(normalised, targets))
    return rates(outputs, targets) | {f"normalised_{name}": rate for name, rate in plain.items()}
