"""The paired text that a recipe trains on when it is given none."""

import itertools
from pathlib import Path
from typing import Literal

from trainkit.data.cache import cached

type Sample = Literal["cmudict", "sentences"]

DESCRIPTIONS = {
    "cmudict": "the CMU Pronouncing Dictionary",
    "sentences": "a small made-up sample of English and German",
}

# English, then German with its grammatical gender.
NOUNS = [
    *[("dog", "Hund", 0), ("man", "Mann", 0), ("bird", "Vogel", 0), ("teacher", "Lehrer", 0)],
    *[("cat", "Katze", 1), ("woman", "Frau", 1), ("child", "Kind", 2), ("horse", "Pferd", 2)],
]
ADJECTIVES = [("small", "klein"), ("old", "alt"), ("young", "jung"), ("tired", "müd")]
VERBS = [("sees", "sieht"), ("hears", "hört"), ("finds", "findet"), ("loves", "liebt")]


def sample_file(name: Sample) -> Path:
    """A table with the columns `source` and `target`."""
    if name == "cmudict":
        return Path(__file__).parent / "cmudict" / "cmudict.tsv.gz"
    return cached("sentences-1", None, _write_sentences) / "sentences.tsv"


def _write_sentences(folder: Path) -> None:
    lines = ["source\ttarget\n"]
    for subject, verb, adjective, noun in itertools.product(NOUNS, VERBS, ADJECTIVES, NOUNS):
        english = f"The {subject[0]} {verb[0]} the {adjective[0]} {noun[0]}."
        accusative = f"{('den', 'die', 'das')[noun[2]]} {adjective[1]}{('en', 'e', 'e')[noun[2]]} {noun[1]}"
        lines.append(f"{english}\t{('Der', 'Die', 'Das')[subject[2]]} {subject[1]} {verb[1]} {accusative}.\n")
    (folder / "sentences.tsv").write_text("".join(lines), encoding="utf-8")
