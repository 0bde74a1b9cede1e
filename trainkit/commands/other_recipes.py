"""Telling which recipe some files were meant for, when they are given to another."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from mimetypes import guess_file_type
from pathlib import Path

from trainkit.config.typed import Part
from trainkit.data.paths import matches
from trainkit.data.tables import is_table, read_rows, table_format
from trainkit.errors import InputError

LOOKED_AT = 200  # of the entries below a folder


@dataclass(frozen=True)
class Content:
    description: str
    recipes: tuple[str, ...]
    readers: tuple[str, ...]
    """The starts of the names of the modules that read it, below `trainkit.tasks`."""


MEDIA = {
    "audio": Content("recordings", ("speech_finetune", "speech_ctc"), ("speech",)),
    "image": Content("pictures", ("classify_images",), ("classify.images",)),
}
CONVERSATIONS = Content("conversations", ("chat",), ("chat",))
PLAIN = Content("plain text", ("language_model",), ("language_model",))
PAIRS = Content("pairs of text", ("seq2seq", "hf_seq2seq", "chat"), ("seq2seq", "huggingface", "chat"))
LABELLED = Content("labelled texts", ("classify_text",), ("classify.texts",))
HEADERS = {
    MEDIA["image"]: ["image label"],
    MEDIA["audio"]: ["audio text", "audio sentence", "audio_filepath"],
    CONVERSATIONS: [
        "messages",
        "conversations",
        "instruction output",
        "prompt completion",
        "question answer",
    ],
    Content("a log of events", ("recommend",), ("recommend",)): ["user_id item_id", "user item"],
    Content("documents with keyphrases", ("keyphrase",), ("keyphrase",)): ["abstract keywords"],
    PAIRS: ["source target"],
    LABELLED: ["text label", "text labels", "text category", "sentence label"],
    PLAIN: ["text"],
}


@contextmanager
def naming_the_right_recipe(data: Part) -> Iterator[None]:
    """Around the fitting of a new run's data."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}{_advice(data)}") from None
    # A recipe for text reads a listing of files without complaint, and would learn their names.
    column = data.values.get("source") or data.values.get("text") or "source"
    if isinstance(column, str) and (advice := _advice(data, column.lower())):
        raise InputError(f"The column {column!r} holds the names of files, not texts.{advice}")


def _advice(data: Part, column: str | None = None) -> str:
    """With a column, only if that names pictures or recordings."""
    module = data.cls.__module__
    named = data.paths().get("train") if module.startswith("trainkit.tasks.") else None
    content = None
    if named:
        with suppress(InputError, OSError):
            path = next(iter(matches(named[0])), named[0])
            content = _named_by(_first_row(path).get(column), path) if column else _content(path)
    if content is None or module.removeprefix("trainkit.tasks.").startswith(content.readers):
        return ""
    recipes = " or ".join(f"+recipe={name}" for name in content.recipes)
    return f"\ndata.train looks like {content.description}. For that, use {recipes}."


def _content(path: Path) -> Content | None:
    if path.is_dir():
        return next(filter(None, map(_medium, islice(path.rglob("*"), LOOKED_AT))), None)
    if not is_table(path):
        return PLAIN if table_format(path) in (".txt", ".md") else _medium(path)
    row = _first_row(path)
    known = (content for content, forms in HEADERS.items() if any(row.keys() >= {*f.split()} for f in forms))
    return next(filter(None, chain((_named_by(cell, path) for cell in row.values()), known)), None)


def _named_by(cell: object, table: Path) -> Content | None:
    if isinstance(cell, str) and (medium := _medium(Path(cell))) and (table.parent / cell).is_file():
        return medium
    return None


def _first_row(path: Path) -> dict[str, object]:
    return next(read_rows(path), {}) if is_table(path) else {}


def _medium(path: Path) -> Content | None:
    return MEDIA.get((guess_file_type(path)[0] or "").partition("/")[0])
