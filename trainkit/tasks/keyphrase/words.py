"""From text to lower-case words and their stems, and back to phrases as they were written."""

import re
from collections.abc import Iterable
from functools import lru_cache

from nltk.stem.porter import PorterStemmer

type Words = tuple[str, ...]

# As in the KP20k corpus, hyphens, slashes and quote marks only separate words, and <digit> is one.
TOKEN = re.compile(r"<digit>|\d+(?:\.\d+)+|[\w\u0300-\u036f]+[+#]*|[.,;:?!()]")
UNKNOWN_WORD = "<unk>"

stem = lru_cache(maxsize=2**18)(PorterStemmer().stem)


def words(text: str) -> Words:
    return tuple(TOKEN.findall(text.lower()))


def stems(some: Iterable[str]) -> Words:
    return tuple(map(stem, some))


def places(phrase: Words, text: Words) -> list[int]:
    """Where the phrase starts in the text."""
    if not phrase or phrase[0] not in text:
        return []
    return [i for i, word in enumerate(text) if word == phrase[0] and text[i : i + len(phrase)] == phrase]


class Spelling:
    """Gives phrases the capitals and hyphens that they have in some texts."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.text = " ; ".join(texts)
        self.tokens = list(TOKEN.finditer(self.text))
        self.stems = stems(token[0].lower() for token in self.tokens)

    def __call__(self, phrase: Words) -> str:
        found = (
            " ".join(self.text[self.tokens[i].start() : self.tokens[i + len(phrase) - 1].end()].split())
            for i in places(stems(phrase), self.stems)
        )
        # The very words if they occur, and without the capitals that only a title gave them.
        return min(
            found,
            key=lambda text: (words(text) != phrase, sum(map(str.isupper, text)), len(text)),
            default=" ".join(phrase),
        )
