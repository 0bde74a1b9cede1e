import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tasks.huggingface.tiny import PIECES, tiny_model

from trainkit.errors import InputError
from trainkit.tasks.huggingface.data import PretrainedPairs


def fitted(folder, **settings):
    data = PretrainedPairs(str(folder), **settings)
    data.fit()
    return data


@pytest.fixture(scope="module")
def bart(tiny):
    return fitted(tiny("bart")), transformers.AutoTokenizer.from_pretrained(tiny("bart"))


@given(st.text("ab the{<ßü\n", max_size=20))
def test_ids_are_the_tokenizers_own_and_every_lost_character_is_counted(bart, text):
    data, tokenizer = bart
    ids = data.tokenize([text], "target")
    assert ids == tokenizer(text_target=[text]).input_ids
    assert data.tokenize([text], "source") == tokenizer([text]).input_ids
    assert data.unwritable([text], ids).total() == sum(map(text.strip().count, "{<ß\n"))


@pytest.mark.parametrize(("prefix", "whole"), [(None, "a"), ("do:", "do: a"), ("do: ", "do: a")])
def test_the_prefix_goes_before_sources_only(tiny, prefix, whole):
    data = fitted(tiny(), prefix=prefix)
    written = [data.detokenize(data.tokenize(["a"], side)[0]) for side in ("source", "target")]
    assert written == [whole, "a"]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "facebook/bart-large-cnn"])
@pytest.mark.parametrize("text", ["a </s> b", "<unk>", "x<pad><s></s>y <mask> <extra_id_0>"])
def test_special_tokens_in_a_text_stay_text(name, text):
    data = fitted(name)
    control = set(data.tokenizer.all_special_ids) - {data.unknown}
    for side in ("source", "target"):
        [ids] = data.tokenize([text], side)
        assert not control & set(ids[len(data.frame.lead) : -1])
        assert data.detokenize(ids) == (text.replace("<", "") if "t5" in name else text)


def multilingual(kind):
    tiny_model("base", "mbart")
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *PIECES[4:]]
    getattr(transformers, kind)(vocab=[(piece, -1.0) for piece in pieces]).save_pretrained("base")
    return "base"


@pytest.mark.parametrize("kind", ["MBartTokenizer", "MBart50Tokenizer"])
def test_the_decoder_is_given_the_language_as_mbart_expects(kind):
    data = fitted(multilingual(kind), source_language="en_XX", target_language="de_DE")
    tokenizer = getattr(transformers, kind).from_pretrained("base", src_lang="en_XX", tgt_lang="de_DE")
    expected = tokenizer("the", text_target="die", return_tensors="pt")
    shifted = transformers.models.mbart.modeling_mbart.shift_tokens_right(expected.labels, 1)[0].tolist()
    [target] = data.tokenize(["die"], "target")
    assert data.tokenize(["the"], "source") == expected.input_ids.tolist()
    assert tokenizer.convert_tokens_to_ids("de_DE") in [data.frame.start, *data.frame.lead]
    assert target[:-1] == shifted[1 : len(target)] and target[-1] == tokenizer.eos_token_id


@pytest.mark.parametrize(
    ("languages", "expected"),
    [
        ({}, "needs data.source_language"),
        ({"source_language": "en_XX", "target_language": "german"}, "german"),
    ],
)
def test_languages_are_never_guessed(languages, expected):
    with pytest.raises(InputError, match=expected):
        fitted(multilingual("MBart50Tokenizer"), **languages)
