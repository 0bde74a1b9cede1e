"""`trainkit new`: a model, its recipe and a sample table, to be edited into one's own."""

import importlib.util
import itertools
import keyword
from pathlib import Path

from trainkit.errors import InputError
from trainkit.files import write_text

STARTER = Path(__file__).parent.parent / "starter"

THINGS = ("the film", "this book", "our room", "the soup", "her talk", "that game")
DEGREES = ("was", "was really", "seemed", "turned out", "is always")
VERDICTS = {"good": ("great", "lovely", "superb", "fun"), "bad": ("awful", "dull", "poor", "a mess")}


def write_starter(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(f"{name!r} cannot name a Python module. Use letters, digits and underscores.")
    verdicts = [(word, label) for label, words in VERDICTS.items() for word in words]
    rows = (
        f"{a} {b} {word},{label}\n" for a, b, (word, label) in itertools.product(THINGS, DEGREES, verdicts)
    )
    files = {
        Path(f"{name}.py"): (STARTER / "model.py.txt").read_text(),
        Path("recipes", f"{name}.yaml"): (STARTER / "recipe.yaml.txt").read_text().replace("NAME", name),
        Path(f"{name}.csv"): "text,label\n" + "".join(rows),
    }
    if taken := [path for path in files if path.exists()]:
        raise InputError(f"{taken[0]} exists already. Choose another name.")
    if importlib.util.find_spec(name):
        raise InputError(f"An installed module is called {name}, and would hide yours. Choose another name.")
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        write_text(path, text)
    print(f"Wrote {name}.py, recipes/{name}.yaml and a made-up sample, {name}.csv. Next:")
    print(f"  trainkit check +recipe={name}\n  trainkit train +recipe={name}")
