"""What survey.py runs. An untrained model never ends an output, so outputs are given a fixed length."""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np

RANDOM = np.random.default_rng(0)
WORDS = ["".join(RANDOM.choice(list("abcdefghijklmnoprstu"), n)) for n in RANDOM.integers(3, 10, 60_000)]


@dataclass
class Case:
    settings: list[str]
    lines: list[str]
    """For `predict`, repeated until there are `count`."""
    count: int = 0


def texts(count, shortest, longest):
    """Words by Zipf's law."""
    lengths = RANDOM.integers(shortest, longest + 1, count)
    ranks = (len(WORDS) ** RANDOM.random(lengths.sum())).astype(int) - 1
    return [" ".join(WORDS[rank] for rank in text) for text in np.split(ranks, lengths.cumsum()[:-1])]


def table(path, **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path.name


def splits(folder, train, make):
    sizes = {"train": train, "valid": 32}
    return [f"data.{name}={table(folder / f'{name}.jsonl', **make(size))}" for name, size in sizes.items()]


def sample(recipe, line, count, *settings):
    return lambda folder: Case([f"+recipe={recipe}", *settings], [line], count)


def long_pairs(recipe, count, settings, folder):
    files = splits(folder, 10_000, lambda n: {"source": texts(n, 60, 150), "target": texts(n, 60, 100)})
    return Case(
        [f"+recipe={recipe}", *files, "model.max_output_length=64", *settings], texts(64, 60, 150), count
    )


def long_histories(recipe, count, settings, folder):
    users, items = np.arange(2000).repeat(250), (50_000 ** RANDOM.random(500_000)).astype(int)
    rows = "".join(
        f"{user},{item},{time}\n" for time, (user, item) in enumerate(zip(users, items, strict=True))
    )
    (folder / "events.csv").write_text(f"user_id,item_id,timestamp\n{rows}")
    table(folder / "items.jsonl", item_id=range(50_000), title=texts(50_000, 3, 8))
    files = "data.train=events.csv", "data.items=items.jsonl", "data.max_length=200"
    lines = [" ".join(map(str, history)) for history in items.reshape(2000, -1)]
    return Case([f"+recipe={recipe}", *files, *settings], lines, count)


def long_documents(folder):
    def make(n):
        titles = texts(n, 5, 12)
        return {"title": titles, "abstract": texts(n, 200, 380), "keywords": [t.split()[:4] for t in titles]}

    return Case(["+recipe=keyphrase", *splits(folder, 10_000, make)], texts(64, 200, 380), 500)


def long_clips(recipe, count, folder):
    import soundfile

    paths = [str(folder / f"{number}.flac") for number in range(40)]
    for path in paths:
        soundfile.write(path, RANDOM.normal(0, 0.1, (25 * 44_100, 2)), 44_100)
    sizes = {"train": slice(32), "valid": slice(32, None)}
    columns = {
        name: {"source": paths[part], "target": texts(len(paths[part]), 20, 30)}
        for name, part in sizes.items()
    }
    files = [f"data.{name}={table(folder / f'{name}.jsonl', **rows)}" for name, rows in columns.items()]
    return Case([f"+recipe={recipe}", *files], paths if count else [], count)


SHORT, HASHED = "model.max_output_length=8", ["data.encoder=hashed"]
WIDE = ["data.vocab_size=32000", "model.width=512", "model.feedforward=2048", "model.heads=8"]
CASES = {
    "seq2seq": sample("seq2seq", "moonshot", 100_000, SHORT, "trainer.validate_examples=200"),
    "translation": sample("translation", "the red dog sees a cat", 1000, SHORT),
    "translation-large": partial(long_pairs, "translation", 64, WIDE),
    "hf_seq2seq": sample("hf_seq2seq", "the red dog sees a cat", 100, SHORT, "trainer.validate_examples=16"),
    "hf_seq2seq-large": partial(long_pairs, "hf_seq2seq", 8, ["trainer.validate_examples=4"]),
    "keyphrase": sample("keyphrase", "Sparse graphs. We study sparse graphs.", 1000),
    "keyphrase-large": long_documents,
    "recommend": sample("recommend", "F001 F002 F003", 100_000),
    "recommend-large": partial(long_histories, "recommend", 10_000, []),
    "recommend_pretrain": sample("recommend_pretrain", "books/B001 books/B002", 10_000),
    "recommend_transfer": sample("recommend_transfer", "F001 F002 F003", 10_000),
    "recommend_transfer-large": partial(long_histories, "recommend_transfer", 1000, HASHED),
    "speech_pretrain": lambda folder: Case(["+recipe=speech_pretrain"], []),
    "speech_pretrain-large": partial(long_clips, "speech_pretrain", 0),
    "speech_ctc": lambda folder: Case(["+recipe=speech_ctc"], []),
    "speech_ctc-large": partial(long_clips, "speech_ctc", 40),
}
