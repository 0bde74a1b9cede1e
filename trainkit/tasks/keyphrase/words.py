"""From text to lower-case words and their stems, and back to phrases as they were written."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, Literal

import regex

from trainkit.errors import require
from trainkit.nn.scripts import UNSPACED

type Words = tuple[str, ...]
type Tokenizer = Literal["unicode", "kp20k"]

UNKNOWN_WORD = "<unk>"
STOPS = ".,;:?!。，、；：？！।॥،؛؟۔"  # noqa: RUF001

LETTERS = rf"(?:[a-z0-9]++|(?!{UNSPACED})\w)++"  # Here, \w includes vowel signs and joiners.
# As in the KP20k corpus, hyphens, slashes and quote marks only separate words, and <digit> is one.
TOKENS: dict[Tokenizer, Any] = {
    "kp20k": re.compile(r"<digit>|\d+(?:\.\d+)+|[\w\u0300-\u036f]+[+#]*|[.,;:?!()]"),
    "unicode": regex.compile(
        rf"""<digit> | \d+(?:\.\d+)+
        | (?:[a-zA-Z]\.){{2,}}(?!\w)                                   # U.S.
        | (?:\.(?=[a-zA-Z]))? {LETTERS} (?:&{LETTERS})* (?:[+#]+\d*)?  # .NET, R&D, C++17
        | {UNSPACED}
        | [{STOPS}()\[\]{{}}&%@#*\p{{Sm}}\p{{Sc}}\p{{So}}]\p{{M}}*""",
        regex.VERBOSE,
    ),
}
UNSPACED_GAP = regex.compile(rf"(?<={UNSPACED}|ー) (?={UNSPACED}|ー)")


@cache
def _stemmer() -> Any:
    return require("nltk.stem.porter", "keyphrase").PorterStemmer()  # NLTK takes a second to import.


@lru_cache(maxsize=2**18)
def stem(word: str) -> str:
    return _stemmer().stem(word)


def _folded(text: str, tokenizer: Tokenizer) -> str:
    return text.lower() if tokenizer == "kp20k" else unicodedata.normalize("NFC", text.lower())


def words(text: str, tokenizer: Tokenizer) -> Words:
    return tuple(TOKENS[tokenizer].findall(_folded(text, tokenizer)))


def joined(phrase: Words, tokenizer: Tokenizer) -> str:
    """For a phrase that no text spells."""
    text = " ".join(phrase)
    return text if tokenizer == "kp20k" else UNSPACED_GAP.sub("", text)


def stems(some: Iterable[str]) -> Words:
    return tuple(map(stem, some))


def places(phrase: Words, text: Words) -> list[int]:
    """Where the phrase starts in the text."""
    if not phrase or phrase[0] not in text:
        return []
    return [i for i, word in enumerate(text) if word == phrase[0] and text[i : i + len(phrase)] == phrase]


class Spelling:
    """Gives phrases the capitals and hyphens that they have in some texts."""

    def __init__(self, texts: Iterable[str], tokenizer: Tokenizer) -> None:
        self.text, self.tokenizer = " ; ".join(texts), tokenizer
        self.tokens = list(TOKENS[tokenizer].finditer(self.text))
        self.stems = stems(_folded(token[0], tokenizer) for token in self.tokens)

    def __call__(self, phrase: Words) -> str | None:
        found = (
            " ".join(self.text[self.tokens[i].start() : self.tokens[i + len(phrase) - 1].end()].split())
            for i in places(stems(phrase), self.stems)
        )
        # The very words if they occur, and without the capitals that only a title gave them.
        return min(
            found,
            key=lambda text: (words(text, self.tokenizer) != phrase, sum(map(str.isupper, text)), len(text)),
            default=None,
        )
