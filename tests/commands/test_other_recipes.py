"""Data that was meant for another recipe is refused, with that recipe's name."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from helpers import quick, refused

TABLES = {
    "chat": {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]},
    "recommend": {"user_id": "7", "item_id": "book", "timestamp": "1"},
    "keyphrase": {"title": "Bees", "abstract": "They fly.", "keywords": "bee"},
    "seq2seq": {"source": "red", "target": "rot"},
    "classify_text": {"Text": "It is late", "Label": "delivery"},
    "speech_finetune": {"source": "a.wav", "target": "yes"},
}


def data_for(recipe):
    soundfile.write("a.wav", np.zeros(8000), 16_000)
    if recipe in TABLES:
        Path("rows.jsonl").write_text(f"{json.dumps(TABLES[recipe])}\n" * 40)
        return "rows.jsonl"
    if recipe == "language_model":
        Path("book.txt").write_text("It was a dark night.\n" * 40)
        return "book.txt"
    Path("photos/cat").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save("photos/cat/1.JPG")
    return "photos"


@pytest.mark.parametrize(
    ("given_to", "meant_for"),
    [
        *(("seq2seq", recipe) for recipe in ("chat", "recommend", "classify_text", "classify_images")),
        *(("recommend", recipe) for recipe in ("keyphrase", "seq2seq", "language_model", "speech_finetune")),
        *(("classify_text", recipe) for recipe in ("chat", "classify_images")),
        ("classify_images", "classify_text"),
        ("keyphrase", "classify_text"),
        ("speech_ctc", "classify_images"),
        ("language_model", "chat"),
        ("chat", "classify_text"),
    ],
)
def test_the_right_recipe_is_named(given_to, meant_for):
    assert f"use +recipe={meant_for}" in refused(
        "train", *quick(given_to), f"data.train={data_for(meant_for)}"
    )


def test_the_names_of_recordings_are_not_learned_as_text():
    rows = (json.dumps({"source": "a.wav" if n == 0 else f"{n}.wav", "target": "yes"}) for n in range(60))
    data_for("speech_finetune")
    Path("rows.jsonl").write_text("\n".join(rows))
    assert "use +recipe=speech_finetune" in refused("train", "+recipe=seq2seq", "data.train=rows.jsonl")


def test_a_recipe_is_not_told_to_leave_its_own_data():
    message = refused("train", "+recipe=recommend", f"data.train={data_for('recommend')}", "data.time=when")
    assert "'when'" in message and "+recipe=" not in message


def test_a_table_of_bare_texts_is_for_a_language_model():
    Path("rows.jsonl").write_text('{"text": "It was a dark night."}\n' * 40)
    assert "use +recipe=language_model" in refused("train", *quick("chat"), "data.train=rows.jsonl")
