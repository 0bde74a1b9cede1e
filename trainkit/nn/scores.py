"""Corpus-level scores of generated text against one or more references.

How text is split follows from the references alone, so that all models on a split are measured alike.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, zip_longest
from statistics import fmean
from types import SimpleNamespace
from typing import Literal

from rapidfuzz.distance import Levenshtein
lazy from sacrebleu import BLEU, CHRF

from trainkit.errors import require
from trainkit.nn.scripts import HAN, LATIN, LETTER, UNSPACED, count, is_unspaced, sentences, spaced, words

log = logging.getLogger(__name__)

type TextMetric = Literal["exact_match", "wer", "cer", "bleu", "chrf", "rouge"]
type BleuTokenizer = Literal["auto", "13a", "none", "intl", "zh", "char"]

MOSTLY_ENGLISH_LETTERS = 0.85  # German and French have about 0.97 of their letters in a-z, Vietnamese 0.7.


def text_scores(
    outputs: list[str],
    references: list[list[str]],
    metrics: Sequence[TextMetric],
    bleu_tokenizer: BleuTokenizer = "auto",
    announce: bool = False,
) -> dict[str, float]:
    """With `announce`, BLEU's signature is logged."""
    scores = {}
    if "exact_match" in metrics:
        scores["exact_match"] = fmean(
            output in options for output, options in zip(outputs, references, strict=True)
        )
    if "wer" in metrics:
        scores["wer"] = error_rate(*_with_spaces(outputs, references), str.split)
    if "cer" in metrics:
        scores["cer"] = error_rate(outputs, references, str)
    if "bleu" in metrics:
        scores["bleu"] = bleu(outputs, references, bleu_tokenizer, announce)
    if "chrf" in metrics:
        scores["chrf"] = CHRF().corpus_score(outputs, list(zip_longest(*references))).score
    if "rouge" in metrics:
        scores |= rouge(outputs, references)
    return scores


def error_rate(
    outputs: list[str], references: list[list[str]], units: Callable[[str], Sequence[str]]
) -> float:
    """All edits over all reference length, each output set against its nearest reference."""
    edits = length = 0
    for output, options in zip(outputs, references, strict=True):
        pairs = ((Levenshtein.distance(units(output), parts), len(parts)) for parts in map(units, options))
        distance, size = min(pairs, key=lambda pair: pair[0])
        edits, length = edits + distance, length + size
    return edits / max(1, length)


def bleu(outputs: list[str], references: list[list[str]], tokenizer: BleuTokenizer, announce: bool) -> float:
    if tokenizer == "auto":
        tokenizer = _bleu_tokenizer(references)
        if tokenizer == "13a":  # A mix of languages may still have some examples without spaces.
            outputs, references = _with_spaces(outputs, references)
    tokenize = BLEU(tokenize=tokenizer).tokenizer
    order = _longest_ngram(4, (len(tokenize(text).split()) for text in chain(*references)))
    metric = BLEU(tokenize=tokenizer, max_ngram_order=order, force=True)
    score = metric.corpus_score(outputs, list(zip_longest(*references))).score
    if announce:
        shortened = f", with n-grams up to {order} since the targets are short" if order < 4 else ""
        log.info(f"BLEU signature: {metric.get_signature()}{shortened}")
    return score


def rouge(outputs: list[str], references: list[list[str]]) -> dict[str, float]:
    """Mean F1 with English stemming, each against the reference that scores best."""
    library = require("rouge_score.rouge_scorer", "hf")
    usual = library.tokenizers.DefaultTokenizer(use_stemmer=True).tokenize
    stem = cache(usual)

    def any_script(text: str) -> list[str]:
        return [part for word in words(text) for part in (stem(word) if word.isascii() else [word])]

    texts = list(chain(*references))
    bigram = f"rouge{_longest_ngram(2, (len(words(text)) for text in texts))}"
    kinds = {"rouge1": "rouge1", "rouge2": bigram, "rougeL": "rougeL", "rougeLsum": "rougeLsum"}
    published, general = (
        library.RougeScorer(list(kinds.values()), tokenizer=SimpleNamespace(tokenize=cache(tokenize)))
        for tokenize in (usual, any_script)
    )
    # The usual tokenizer drops every letter outside a-z. It stays where that costs little, since
    # published figures come from it.
    english_letters = count("[a-zA-Z]", texts) >= MOSTLY_ENGLISH_LETTERS * count(LETTER, texts)
    each = []
    for output, options in zip(outputs, references, strict=True):
        latin = 2 * count(LATIN, options) > count(LETTER, options)
        scorer = published if english_letters and latin else general
        output, *options = ("\n".join(sentences(text)) for text in (output, *options))
        each.append(scorer.score_multi(options, output))
    return {name: 100 * fmean(scores[kind].fmeasure for scores in each) for name, kind in kinds.items()}


def _with_spaces(outputs: list[str], references: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """The characters are set apart in the examples whose script has no spaces."""
    outputs, references = list(outputs), list(references)
    for index, options in enumerate(references):
        if is_unspaced(options):
            outputs[index], references[index] = spaced(outputs[index]), list(map(spaced, options))
    return outputs, references


def _bleu_tokenizer(references: list[list[str]]) -> BleuTokenizer:
    if 2 * sum(map(is_unspaced, references)) <= len(references):
        return "13a"
    chinese = count(HAN, chain(*references)) > 0.95 * count(UNSPACED, chain(*references))
    return "zh" if chinese else "char"


def _longest_ngram(usual: int, lengths: Iterable[int]) -> int:
    """Shorter than usual if under a tenth of the references have one, as perfect output could score 0."""
    longest_first = sorted(lengths, reverse=True)
    return max(1, min(usual, longest_first[(len(longest_first) - 1) // 10]))
