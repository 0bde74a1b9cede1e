"""What counts as a word, in writing systems that the usual scorers were not made for."""

import unicodedata
from collections.abc import Iterable

lazy import regex

# The scripts that put no spaces between words. Each character, with its marks, stands for a word.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]\p{M}*"
LETTER, LATIN, HAN = r"\p{L}", r"\p{Latin}", r"\p{Han}"
WORD = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\u200c\u200d]*"  # Vowel signs and joiners lie within Indic words.
SENTENCE_END = r"""\n|(?<=[.!?…]["'”’»)]*)\s|(?<=[。！？।؟۔።])"""  # noqa: RUF001


def count(pattern: str, texts: Iterable[str]) -> int:
    return sum(len(regex.findall(pattern, text)) for text in texts)


def is_unspaced(texts: list[str]) -> bool:
    """Whether an example's texts are in such a script, and do not merely quote a name from one."""
    characters = count(UNSPACED, texts)
    return characters > 0 and 2 * characters >= count(WORD, map(spaced, texts))


def spaced(text: str) -> str:
    return regex.sub(UNSPACED, r" \g<0> ", text)


def words(text: str) -> list[str]:
    """In lower case, without punctuation."""
    return regex.findall(WORD, spaced(unicodedata.normalize("NFC", text.lower())))


def sentences(text: str) -> list[str]:
    return regex.split(SENTENCE_END, text)
