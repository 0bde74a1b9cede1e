from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from trainkit.data.vocabulary import END, UNKNOWN, Vocabulary, learn

KINDS = ["subword", "chars", "words"]
parts = st.sampled_from([*"ab \t\n\rÉﬁ½日\u2581\u2585\0", "  ", "<unk>", "</s>"])
texts = st.tuples(st.lists(parts, max_size=5).map("".join), st.lists(parts, max_size=5).map("".join)).map(
    "x".join
)


@given(st.lists(texts, min_size=1, max_size=6), st.sampled_from(KINDS))
def test_a_vocabulary_gives_back_its_texts(texts, kind):
    vocabulary = Vocabulary(learn(texts, kind, None))
    assert list(map(vocabulary.decode, vocabulary.encode(texts))) == texts


@pytest.mark.parametrize("kind", KINDS)
def test_an_extension_writes_new_text_and_leaves_the_old_as_it_was(kind):
    before, after = ["the cat sat", "the hat"], ["the γάτα \u2581\nsat", "γάτα <unk>"]
    old, new = (Vocabulary(learn(each, kind, None)) for each in (before, after))
    both = old.extended(new)
    assert both.encode(before) == old.encode(before)
    assert list(map(both.decode, both.encode(after))) == after
    assert old.extended(old) is old


@pytest.mark.parametrize(("kind", "text"), [("words", "x yy zzz"), ("chars", "xyz")])
def test_unknowns_are_counted_one_by_one(kind, text):
    assert Vocabulary(learn(["a b"], kind, None)).encode([text]) == [[UNKNOWN] * 3 + [END]]


def test_a_stored_vocabulary_encodes_as_sentencepiece_does():
    model = (Path(__file__).parents[1] / "fixtures/format-1/model/assets/target.model").read_bytes()
    texts = ["a ☃☃☃ b", "a\u2581b"]
    assert Vocabulary(model).encode(texts) == SentencePieceProcessor(model_proto=model).encode(
        texts, add_eos=True
    )
