"""The manual's commands, run in order and in short form, on small files of the names that they use."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import soundfile

from helpers import RECIPES, ROOT, cli, quick, result

WORDS = ["red", "green", "blue", "sun", "moon", "star", "lake", "hill", "tree", "road", "bird"]
TEXTS = [f"{a} {b} {c}" for a in WORDS[:4] for b in WORDS[4:8] for c in WORDS[8:]]


def commands(page):
    """Those of a page that start trainkit here, each with what is piped into it."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    for words in (shlex.split(line, comments=True) for line in blocks.splitlines()):
        piped, words = (words[1], words[3:]) if words[:1] == ["echo"] else (TEXTS[0], words)
        if words[:1] == ["trainkit"] and "hydra/launcher=submitit_slurm" not in words:
            yield piped, words[1:]


# The benchmarks' commands need the public data.
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.stem != "benchmarks"]


def table(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def write_files():
    table("pairs.csv", "source target", [(text, text.upper()) for text in TEXTS])
    Path("chat.json").write_text(json.dumps([{"context": text, "response": text[::-1]} for text in TEXTS]))
    Path("corpus").mkdir()
    for name in ("train.en", "train.de", "val.en", "val.de"):
        Path("corpus", name).write_text("\n".join(TEXTS))
    for name in ("papers.csv", "new.csv"):
        table(name, "title abstract keywords", [(t, f"On the {t}.", t.replace(" ", ";")) for t in TEXTS])
    ids = ["0385002", "1462900", *WORDS]
    events = [(user, ids[(user + time) % len(ids)], time) for user in range(20) for time in range(6)]
    for name, user in {"events": "user_id", "films": "user_id", "books": "reader", "games": "player"}.items():
        table(f"{name}.csv", f"{user} item_id timestamp", events)
    for name in ("items", "film-items", "book-items", "game-items"):
        table(f"{name}.csv", "item_id title", zip(ids, TEXTS, strict=False))
    Path("recordings").mkdir()
    Path("shards").mkdir()
    clips = [f"recordings/{number}.wav" for number in range(24)]
    for number, name in enumerate([*clips, "meeting.mp3"]):
        soundfile.write(name, np.random.default_rng(number).normal(0, 0.1, 16_000), 16_000)
    for name in ("train.jsonl", "dev.jsonl", "test.jsonl", "shards/1.jsonl"):
        rows = (
            json.dumps({"source": clip, "target": text}) for clip, text in zip(clips, TEXTS, strict=False)
        )
        Path(name).write_text("\n".join(rows))
    for path in sorted(ROOT.glob("tests/small/*.py")):
        runpy.run_path(str(path)).get("write_files", lambda: None)()


def shortened(words, piped):
    """Later overrides win, so what must give way to the page's own goes first."""
    command, *rest = (_latest(word) for word in words)
    if command == "predict" and "--input" not in rest:
        Path("piped.txt").write_text(f"{piped}\n")
        return [command, *rest, "--input", "piped.txt"]
    if command == "resume":
        return [command, *rest, *["trainer.max_steps=4"] * any("max_epochs" in word for word in rest)]
    if command not in ("train", "check"):
        return [command, *rest]
    recipe = next(word for word in rest if word.startswith("+recipe=")).removeprefix("+recipe=")
    small = quick(recipe)[1:] if recipe in RECIPES else []
    if any(word.endswith("_base") for word in rest):  # a size for many GPUs
        rest = [word for word in rest if not word.startswith(("model=", "trainer.processes="))]
    if any(word.startswith("model=") for word in rest):
        small = [word for word in small if not word.startswith("model.")]
    small += ["data.encoder=hashed"] * recipe.startswith("recommend_")
    rest = [re.sub(r"(n_trials=|seed=0,)[\d,]+", r"\g<1>2", word) for word in rest]
    return [command, *small, *(w for w in rest if not w.startswith("model.name=")), "trainer.max_steps=2"]


def _latest(word):
    """RUN and SWEEP stand for the newest run of a recipe."""
    return str(max(Path(word).parent.iterdir())) if word.endswith(("/RUN", "/SWEEP")) else word


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_the_commands_of_a_page_work(page):
    write_files()
    if page.name == "README.md":  # in place of `make demo`
        cli(*shortened(["train", "+recipe=seq2seq"], ""))
    for piped, words in commands(page):
        cli(*shortened(words, piped))  # which asserts that it succeeds
    statuses = {result(file.parent)["status"] for file in Path().rglob("result.json")}
    assert statuses - {"pruned"} == (
        {"finished"} if any(words[0] == "train" for _, words in commands(page)) else set()
    )
