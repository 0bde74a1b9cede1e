"""From what beam search found to a document's distinct phrases, each with its probability if it has one."""

import math
from itertools import groupby

from trainkit.nn.search import Hypothesis
from trainkit.tasks.keyphrase.examples import SEPARATOR, SPECIAL
from trainkit.tasks.keyphrase.words import STOPS, Words, places, stems

NOT_IN_A_PHRASE = {*SPECIAL, *STOPS}


def likely(
    hypotheses: list[Hypothesis], words: list[str], source: Words, present: float, absent: float
) -> dict[Words, float | None]:
    """One2One: the best phrase, and all that reach their threshold. Forms of a phrase count together."""
    forms: dict[Words, Words] = {}
    chances: dict[Words, float] = {}
    for hypothesis in hypotheses:
        phrase = tuple(words[token] for token in hypothesis.tokens)
        if _is_phrase(phrase) and not hypothesis.cut:
            phrase = forms.setdefault(stems(phrase), phrase)
            chances[phrase] = chances.get(phrase, 0) + math.exp(hypothesis.score)
    source = stems(source)
    return {
        phrase: round(chance, 4)
        for rank, (phrase, chance) in enumerate(sorted(chances.items(), key=lambda pair: -pair[1]))
        if rank == 0 or chance >= (present if places(stems(phrase), source) else absent)
    }


def listed(hypothesis: Hypothesis, words: list[str]) -> dict[Words, float | None]:
    """One2Seq: the phrases of one sequence, in its order."""
    forms: dict[Words, Words] = {}
    for _, tokens in groupby(hypothesis.tokens, lambda token: token == SEPARATOR):
        if _is_phrase(phrase := tuple(words[token] for token in tokens)):
            forms.setdefault(stems(phrase), phrase)
    return dict.fromkeys(forms.values())


def _is_phrase(phrase: Words) -> bool:
    return bool(phrase) and NOT_IN_A_PHRASE.isdisjoint(phrase) and phrase.count("(") == phrase.count(")")
