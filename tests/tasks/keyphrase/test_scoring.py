"""Worked cases of the literature's convention, and phrases as they were written."""

import math

import pytest

from trainkit.nn.search import Hypothesis
from trainkit.tasks.keyphrase.choosing import likely, listed
from trainkit.tasks.keyphrase.documents import Document
from trainkit.tasks.keyphrase.examples import SPECIAL
from trainkit.tasks.keyphrase.scoring import Keyphrases, precision_and_recall
from trainkit.tasks.keyphrase.tfidf import TfIdf
from trainkit.tasks.keyphrase.words import Spelling, words

SOURCE = "b c d f g h j neural networks"


def scored(gold, predicted):
    return precision_and_recall(
        *(tuple(SOURCE.split()),), *([tuple(p.split()) for p in some] for some in (gold, predicted))
    )


@pytest.mark.parametrize(
    ("gold", "predicted", "at_5", "at_m"),
    [
        ("bcd", "bcd", [0.6, 1], [1, 1]),
        ("bcd", "bcdfgh", [0.6, 1], [0.5, 1]),
        ("bj", "cdfghb", [0, 0], [1 / 6, 0.5]),
        ("b", "vwxyzb", [0.2, 1], [1, 1]),  # Absent phrases leave the list before it is cut.
        ("b", "", [0, 0], [0, 0]),
        ("x", "b", [0, 0], [0, 0]),
        (["neural network", "Neural Networks"], ["neural networks", "neural network"], [0.2, 1], [1, 1]),
    ],
)
def test_present_phrases(gold, predicted, at_5, at_m):
    assert scored(gold, predicted)[:2] == [at_5, at_m]


def test_absent_phrases_are_those_not_contiguous_and_invalid_ones_are_dropped():
    assert scored(["b d", "x", "b c"], ["b d", "y", "", "x ,", ". x", "<unk> x"])[2:] == [
        [0.2, 0.5],
        [0.5, 0.5],
    ]


def test_f1_is_of_the_means_over_all_documents():
    task = Keyphrases()
    cases = [(["b"], "bcdf"), (["b", "c"], "b"), (["x"], "")]
    records = [
        task.record(Document("", "", SOURCE, gold), dict.fromkeys((word,) for word in predicted))
        for gold, predicted in cases
    ]
    precision, recall = (1 / 4 + 1 + 0) / 3, (1 + 1 / 2 + 0) / 3
    assert task.score(records)["present_f1@m"] == pytest.approx(2 / (1 / precision + 1 / recall))
    assert task.score(records)["absent_f1@m"] == 0


def test_no_phrase_spans_the_title_and_the_abstract():
    record = Keyphrases().record(Document("", "Deep", "learning", []), {("deep", "learning"): None})
    assert record["phrases"] == [{"phrase": "deep learning", "present": False, "score": None}]


@pytest.mark.parametrize(
    "written", ["peer-to-peer", "XML", "C++", "Web 2.0", "neural networks", "computing", "computers", "Gödel"]
)
def test_phrases_come_out_as_written(written):
    texts = [
        "Neural Networks in C++",
        "Gödel's peer-to-peer XML, neural\nnetworks, computers, computing, Web 2.0.",
    ]
    assert all(Spelling(texts, kind)(words(written, kind)) == written for kind in ("unicode", "kp20k"))


def test_thresholds_apply_to_the_pooled_forms_of_a_phrase():
    vocabulary = ["<unk>", "trees", "tree", "leaf", "forest", "wood", "."]
    chances = {0: 0.3, 6: 0.2, 3: 0.09, 1: 0.08, 2: 0.07, 4: 0.03, 5: 0.01}
    hypotheses = [Hypothesis([word], math.log(chance), False) for word, chance in chances.items()]
    source = words("A tree has a leaf.", "unicode")
    assert likely(hypotheses, vocabulary, source, 0.1, 0.02) == {("trees",): 0.15, ("forest",): 0.03}
    assert likely(hypotheses[-1:], vocabulary, source, 0.1, 0.02) == {("wood",): 0.01}


def test_a_sequence_is_split_into_distinct_whole_phrases():
    vocabulary = [*SPECIAL, "oak", "tree", "trees", "("]
    tokens = [
        vocabulary.index(word)
        for word in "oak tree | | oak trees | <unk> oak | oak ( | tree".replace("|", "<phrase>").split()
    ]
    assert list(listed(Hypothesis(tokens, 0, False), vocabulary)) == [("oak", "tree"), ("tree",)]


def test_tfidf_is_count_times_inverse_document_frequency(fitted, table):
    rows = [(f"Systems {number}", "of caches" if number < 2 else "", ["k"]) for number in range(9)]
    data = fitted(table(rows), table(rows[:1], "valid.jsonl"))
    ranked = TfIdf(data, top_k=3).ranked(Document("", "Systems for the cache", "Caches, zebras.", []))
    assert [phrase for phrase, _ in ranked] == [("cache",), ("zebras",), ("systems",)]
    assert [score for _, score in ranked] == pytest.approx([2 * math.log(5), math.log(10), math.log(10 / 9)])
