from pathlib import Path


def overrides():
    return [
        "model.layers=2",
        "model.width=16",
        "model.ngrams=64",
        "data.context=32",
        "data.batch_size=16",
        "model.max_output_length=8",
    ]


def write_files():
    Path("plays.txt").write_text(
        "".join(f"Scene {number}: enter {number % 7} players.\n" for number in range(99))
    )
