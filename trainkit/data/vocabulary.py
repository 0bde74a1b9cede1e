"""Subword, character and word vocabularies, all learned and applied by SentencePiece."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

import sentencepiece
lazy from sentencepiece import sentencepiece_model_pb2

from trainkit.data.cache import chunks
from trainkit.errors import InputError

type Kind = Literal["subword", "chars", "words"]

UNKNOWN, END = 0, 1
"""The end token also starts the decoder."""

ALGORITHMS = {"subword": "bpe", "chars": "char", "words": "word"}
LONGEST = 4000  # characters of a text to learn from

# SentencePiece reserves these for the space, the unknown and the end of a text. Noncharacters stand in.
RESERVED, STAND_INS = "\u2581\u2585\0", "\ufdd0\ufdd1\ufdd2"
ESCAPE, UNESCAPE = str.maketrans(RESERVED, STAND_INS), str.maketrans(STAND_INS, RESERVED)
# It also cuts the names of its own tokens out of the texts that it learns from.
UNKNOWN_NAME, END_NAME = "<\ufdd3unk>", "<\ufdd3end>"
WORD = re.compile("\u2581[^\u2581]*|[^\u2581]+")


class Vocabulary:
    """A SentencePiece model that gives back the very text it was given, if it knows the characters."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._escapes = not set(STAND_INS).isdisjoint("".join(self._pieces()))

    def __len__(self) -> int:
        return len(self._processor)

    def _pieces(self) -> list[str]:
        return self._processor.id_to_piece(list(range(len(self))))

    def encode(self, texts: list[str], threads: int = 1) -> list[list[int]]:
        """Each text's ids, ending with the end token."""
        if self._escapes:
            texts = [text.translate(ESCAPE) for text in texts]
        rows = self._processor.encode(texts, add_eos=True, num_threads=threads)
        if self._processor.id_to_piece(UNKNOWN) != UNKNOWN_NAME:  # It was trained on merged unknowns.
            return rows
        return [
            self._unmerged(text) if UNKNOWN in ids else ids for text, ids in zip(texts, rows, strict=True)
        ]

    def _unmerged(self, text: str) -> list[int]:
        """SentencePiece makes one token of a run of unknown words or characters, which hides how many."""
        return [*(token for _, token in self._spelt(text)), END]

    def _spelt(self, text: str) -> Iterator[tuple[str, int]]:
        for piece in self._processor.encode(text, out_type=str):
            if (token := self._processor.piece_to_id(piece)) != UNKNOWN:
                yield piece, token
            else:
                yield from ((part, UNKNOWN) for part in (WORD.findall(piece) if self._has_words else piece))

    @cached_property
    def _has_words(self) -> bool:
        settings = sentencepiece_model_pb2.ModelProto.FromString(self.model).trainer_spec
        return settings.model_type == settings.WORD

    def decode(self, ids: Sequence[int]) -> str:
        text = self._processor.decode(list(ids))
        return text.translate(UNESCAPE) if self._escapes else text

    def unknown_parts(self, text: str) -> Iterator[str]:
        text = text.translate(ESCAPE) if self._escapes else text
        unknown = (piece for piece, token in self._spelt(text) if token == UNKNOWN)
        return (piece.lstrip("\u2581").translate(UNESCAPE) for piece in unknown)

    def extended(self, other: Vocabulary) -> Vocabulary:
        """With those pieces of `other` that it could not write. Ids stay, and so do those of known text."""
        own, more = (sentencepiece_model_pb2.ModelProto.FromString(each.model) for each in (self, other))
        known = set(self._pieces())
        for piece in more.pieces[END + 1 :]:
            parts = [piece.piece] if self._has_words else piece.piece
            if not known.issuperset(parts):
                own.pieces.append(piece)
        return self if len(own.pieces) == len(self) else Vocabulary(own.SerializeToString())


def are_single_words(texts: list[str]) -> bool:
    """Merging the letters of lone words only hides the spelling, which is what there is to learn from."""
    return sum(" " in text for text in texts) < len(texts) / 3 and sum(map(len, texts)) < 20 * len(texts)


def missing_characters(sample: list[str], texts: Iterable[str]) -> list[str]:
    """The characters of `texts` that `learn` would not meet in `sample`."""
    alphabet = "".join(set().union(*(text[:LONGEST] for text in sample)))
    other = re.compile(f"[^{re.escape(alphabet)}]")
    return sorted({found for chunk in chunks(texts, 4096) for found in other.findall("".join(chunk))})


def learn(texts: list[str], kind: Kind, size: int | None) -> bytes:
    """A SentencePiece model of at most `size` pieces, or else of a size that suits the texts."""
    texts = [text[:LONGEST].translate(ESCAPE) for text in texts]
    if kind == "words":  # The trainer would drop a final line break, which is part of the last word.
        texts = [f"{text} " if text.endswith(("\r", "\n")) else text for text in texts]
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
        unk_piece=UNKNOWN_NAME,
        eos_piece=END_NAME,
        unk_surface=" <unk>" if kind == "words" else "<unk>",
        minloglevel=2,
    )
    return model.getvalue()
