"""Subword, character and word vocabularies, all learned and applied by SentencePiece."""

import io
import math
from typing import Literal

import sentencepiece

from trainkit.errors import InputError

type Kind = Literal["subword", "chars", "words"]

UNKNOWN, END = 0, 1
"""The end token also starts the decoder."""

ALGORITHMS = {"subword": "bpe", "chars": "char", "words": "word"}
LONGEST = 4000  # characters of a text to learn from


def are_single_words(texts: list[str]) -> bool:
    """Merging the letters of lone words only hides the spelling, which is what there is to learn from."""
    return sum(" " in text for text in texts) < len(texts) / 3 and sum(map(len, texts)) < 20 * len(texts)


def learn(texts: list[str], kind: Kind, size: int | None) -> bytes:
    """A SentencePiece model of at most `size` pieces, or else of a size that suits the texts."""
    texts = [text[:LONGEST] for text in texts]
    alphabet = set().union(*texts)
    if size is None:
        words = sum(map(len, texts)) / 6
        size = len(alphabet) + 3 + min(16_000, round(8 * math.sqrt(words))) if kind == "subword" else 50_000
    elif kind == "subword" and size < len(alphabet | {" "}) + 2:
        raise InputError(f"data.vocab_size={size} cannot even hold the {len(alphabet)} different characters.")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type=ALGORITHMS[kind],
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        max_sentence_length=4 * LONGEST,
        # Text comes back as it went in: no Unicode normalisation, no spaces merged.
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        user_defined_symbols=sorted(alphabet & set("\t\r\n")) if kind != "words" else [],
        add_dummy_prefix=kind != "chars",
        unk_id=UNKNOWN,
        eos_id=END,
        bos_id=-1,
        unk_surface=" <unk>" if kind == "words" else "<unk>",
        minloglevel=2,
    )
    return model.getvalue()
