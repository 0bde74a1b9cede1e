from pathlib import Path

from tiny_causal import tiny_model


def overrides():
    return [f"model.name={tiny_model('tiny')}", "model.max_output_length=6"]


def write_files():
    rows = (f"What is {number} + 1?,It is {number + 1}.\n" for number in range(24))
    Path("faq.csv").write_text("question,answer\n" + "".join(rows))
