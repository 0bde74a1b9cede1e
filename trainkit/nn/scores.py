"""Corpus-level scores of generated text against one or more references."""

import logging
from collections.abc import Callable, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import Literal

from rapidfuzz.distance import Levenshtein
lazy from sacrebleu import BLEU, CHRF

from trainkit.errors import require

log = logging.getLogger(__name__)

type TextMetric = Literal["exact_match", "wer", "cer", "bleu", "chrf", "rouge"]
type BleuTokenizer = Literal["13a", "none", "intl", "zh", "char"]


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


def text_scores(
    outputs: list[str],
    references: list[list[str]],
    metrics: Sequence[TextMetric],
    bleu_tokenizer: BleuTokenizer = "13a",
    announce: bool = False,
) -> dict[str, float]:
    """With `announce`, BLEU's signature is logged."""
    scores = {}
    if "exact_match" in metrics:
        scores["exact_match"] = fmean(
            output in options for output, options in zip(outputs, references, strict=True)
        )
    if "wer" in metrics:
        scores["wer"] = error_rate(outputs, references, str.split)
    if "cer" in metrics:
        scores["cer"] = error_rate(outputs, references, str)
    if {"bleu", "chrf"} & set(metrics):
        streams = list(zip_longest(*references))
        if "bleu" in metrics:
            bleu = BLEU(tokenize=bleu_tokenizer, force=True)
            scores["bleu"] = bleu.corpus_score(outputs, streams).score
            if announce:
                log.info(f"BLEU signature: {bleu.get_signature()}")
        if "chrf" in metrics:
            scores["chrf"] = CHRF().corpus_score(outputs, streams).score
    if "rouge" in metrics:
        scores |= rouge(outputs, references)
    return scores


def rouge(outputs: list[str], references: list[list[str]]) -> dict[str, float]:
    """Mean F1 with stemming, each against the reference that scores best."""
    names = ["rouge1", "rouge2", "rougeL"]
    scorer = require("rouge_score.rouge_scorer", "hf").RougeScorer(names, use_stemmer=True)
    each = [scorer.score_multi(options, output) for output, options in zip(outputs, references, strict=True)]
    return {name: 100 * fmean(scores[name].fmeasure for scores in each) for name in names}
