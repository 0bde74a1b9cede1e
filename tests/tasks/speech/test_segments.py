from itertools import groupby, pairwise

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainkit.tasks.speech.scores import error_rates, normalised
from trainkit.tasks.speech.segments import Heard, PathReader
from trainkit.tasks.speech.utterances import Utterance


def read(path, start=0, step=0.1):
    spellings = ["_", " ", "l", "o", "你", "好"]
    reader = PathReader(0, spellings, lambda units: "".join(spellings[unit] for unit in units))
    return reader.read([spellings.index(letter) for letter in path], start, step * len(path))


def test_double_letters_survive_and_a_pause_ends_a_segment_only_between_words():
    text, segments = read("___ll_l_________o _________oo___", start=10)
    assert text == "llo o"
    assert segments == [
        {"start": 10.1, "end": 11.9, "text": "llo"},
        {"start": 12.5, "end": 13.1, "text": "o"},
    ]


def test_a_script_without_spaces_has_segments_too():
    assert [segment["text"] for segment in read("你好________好")[1]] == ["你好", "好"]


@given(st.text("_ lo", max_size=200), st.floats(0.02, 0.5))
def test_segments_hold_every_word_once_and_never_overlap(path, step):
    text, segments = read(path, 5, step)
    words = "".join(letter for letter, _ in groupby(path)).replace("_", "").split()
    assert text.split() == [word for segment in segments for word in segment["text"].split()] == words
    times = [5, *(segment[key] for segment in segments for key in ("start", "end")), 5.001 + step * len(path)]
    assert all(earlier <= later for earlier, later in pairwise(times))


@pytest.mark.parametrize(("parts", "whole"), [([" so ", "", "us"], "so us"), (["你好。", "好"], "你好。好")])
def test_pieces_are_joined_as_their_script_joins_words(parts, whole):
    heard = Heard()
    for part in parts:
        heard.add(part, [])
    assert heard.record(Utterance("a", None), 8000)["output"] == whole


def test_normalising_keeps_vowel_signs():
    assert normalised("नमस्ते, दुनिया।") == "नमस्ते दुनिया"
    assert normalised("你好。世界!") == "你好世界"


def test_raw_and_normalised_rates_are_those_of_jiwer():
    targets, outputs = ["Don't go, Éva!", "किताब पढ़ो।"], ["dont go éva", "कताब पढ़ो"]
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    records = [{"target": target, "output": output} for target, output in zip(targets, outputs, strict=True)]
    assert error_rates(records) == pytest.approx(
        {
            "wer": jiwer.wer(targets, outputs),
            "cer": jiwer.cer(targets, outputs),
            "normalised_wer": jiwer.wer(plain(targets), plain(outputs)),
            "normalised_cer": jiwer.cer(plain(targets), plain(outputs)),
        }
    )
