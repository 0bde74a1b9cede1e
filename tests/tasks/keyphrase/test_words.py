"""Phrases in any script come back as they were written, and only the right ones score."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainkit.tasks.keyphrase.choosing import NOT_IN_A_PHRASE
from trainkit.tasks.keyphrase.documents import Document, Layout
from trainkit.tasks.keyphrase.examples import SPECIAL, UNKNOWN
from trainkit.tasks.keyphrase.model import Generator
from trainkit.tasks.keyphrase.scoring import Keyphrases
from trainkit.tasks.keyphrase.words import Spelling, words

WRITTEN = [
    *(".NET", "ASP.NET", "Node.js", "R&D", "C++17", "C#", "U.S. policy", "search & rescue", "#MeToo", "100%"),
    *(
        "<peos> marker",
        "<unk>",
        "<phrase>",
        "[CLS] token",
        "हिन्दी भाषा",
        "ภาษาไทย",
        "深度学习",
        "データベース",
    ),
]


def record(text, answer, guess):
    document = Document("", "", text, [answer], "unicode")
    return Keyphrases().record(document, {document.words(guess): None})


@pytest.mark.parametrize("written", WRITTEN)
def test_a_phrase_can_be_written_and_comes_back_as_in_the_text(written):
    assert NOT_IN_A_PHRASE.isdisjoint(words(written, "unicode"))
    found = record(f"We study {written}, at length.", written, written)
    assert found["output"] == written
    assert Keyphrases().score([found])["present_f1@m"] == 1


def test_a_phrase_is_present_in_a_text_without_spaces():
    assert record("我们研究深度学习的方法。", "学习", "深度学习")["phrases"][0]["present"]


@pytest.mark.parametrize(
    ("answer", "guess"), [("काम", "कीम"), (".NET", "net"), ("R&D", "r d"), ("深度", "深")]
)
def test_another_phrase_is_not_right(answer, guess):
    assert Keyphrases().score([record("Other things.", answer, guess)])["absent_f1@m"] == 0


def test_the_unknown_word_is_never_right():
    document = Document("", "", "Other things.", ["<unk>"], "unicode")
    found = Keyphrases().record(document, {(SPECIAL[UNKNOWN],): None})
    assert Keyphrases().score([found])["absent_f1@m"] == 0


def test_accents_match_however_they_are_encoded():
    assert record(unicodedata.normalize("NFD", "On Gödel."), "Gödel", "gödel")["phrases"][0]["present"]


@pytest.mark.parametrize("written", WRITTEN)
def test_a_common_phrase_is_spelt_without_any_text_that_has_it(fitted, table, written):
    data = fitted(table([(f"Paper {n}", "Text.", [written]) for n in range(12)]), references=0)
    document = Document("", "New", "Text.", [], "unicode")
    assert (
        Generator(data, width=8, embedding=8).record(document, {document.words(written): 1})["output"]
        == written
    )


def test_long_phrases_are_learned_where_characters_are_tokens(fitted, table):
    data = fitted(table([(f"第{n}章", "機械学習の話。", ["ニューラルネットワーク"]) for n in range(12)]))
    assert [len(target) for target in data.split("train")[0].targets] == [12]


def test_chinese_keywords_are_split_at_their_own_marks(table):
    path = table([("题", "文", "深度学习；网络"), ("题", "文", "深度学习、网络")])  # noqa: RUF001
    assert [document.phrases for document in Layout(tokenizer="unicode").read(path)] == [
        ["深度学习", "网络"]
    ] * 2


@given(st.text(max_size=40))
def test_any_text_has_words_that_are_not_special_and_can_be_looked_up(text):
    spelling = Spelling([text], "unicode")
    for word in words(text, "unicode"):
        assert word not in SPECIAL
        assert (spelling((word,)) or "") in text
