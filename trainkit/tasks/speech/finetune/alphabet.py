"""A CTC model's inputs: transcripts in an alphabet that grows to hold them, and each clip's features."""

import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import override

import numpy as np
import torch
from torch import Tensor
from transformers import Wav2Vec2CTCTokenizer

from trainkit.errors import InputError, plural
from trainkit.tasks.speech.audio import Wave
from trainkit.tasks.speech.finetune.family import Codec, Lesson
from trainkit.tasks.speech.utterances import least_rows

log = logging.getLogger(__name__)

USUAL_STEP = 0.02  # seconds in a row, for a model that does not say
SHORTEST = 0.1  # seconds. Less is padded, as convolutions need something to work on.


@dataclass
class Sounds:
    inputs: list[dict[str, Tensor]]  # the network's arguments for each clip, as a batch of one
    real: Tensor  # (batch, rows)


@dataclass
class Batch:
    sounds: Sounds
    targets: Tensor  # the ids of the clips, end to end
    target_lengths: tuple[int, ...]


class CtcCodec(Codec):
    misfit = "are too short for their transcripts"

    @property
    def is_by_character(self) -> bool:
        return self.base.has_tokenizer and isinstance(self.base.tokenizer, Wav2Vec2CTCTokenizer)

    @property
    def size(self) -> int:
        """Of the output layer."""
        return int(self.learned.get("units", self.base.config.vocab_size))

    @cached_property
    def spellings(self) -> list[str]:
        """What each unit writes."""
        tokenizer = self.base.tokenizer
        tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(list(range(self.size)))]
        if not self.is_by_character:
            return [token.replace("▁", " ") for token in tokens]
        mark, written = tokenizer.word_delimiter_token, tokenizer.replace_word_delimiter_char
        tokens = [written if token == mark else token for token in tokens]
        return [token.lower() for token in tokens] if tokenizer.do_lower_case else tokens

    @cached_property
    def _units(self) -> dict[str, int]:
        return {spelling: unit for unit, spelling in enumerate(self.spellings)}

    @override
    def fit(self, texts: list[str], waves: list[Wave], language: str | None) -> None:
        if language:
            log.info("A CTC model is not told its language, so data.language has no effect.")
        if self.base.has_tokenizer and all(map(self.can_spell, texts)):
            return
        if self.base.inherited:
            raise InputError(
                "These transcripts have characters that the model of init_from cannot write. "
                "Export that run, and give the export as model.name."
            )
        self._grow(set().union(*texts) | {" "})

    def _grow(self, needed: set[str]) -> None:
        """Units keep their ids, and so their weights. If only their case is wrong, they take the other."""
        units, pad, unknown = ["<pad>", "<unk>"], "<pad>", "<unk>"
        missing = needed
        sources: list[int | None] = []
        if self.is_by_character and len(self._units) == self.size:
            units, tokenizer = self.spellings, self.base.tokenizer
            pad, unknown = tokenizer.pad_token, tokenizer.unk_token
            missing = needed - set(units)
            for is_cased in (str.isupper, str.islower):
                if not any(map(is_cased, needed)):
                    swapped = (u.swapcase() if is_cased(u) and len(u.swapcase()) == 1 else u for u in units)
                    units = [old if new in units else new for old, new in zip(units, swapped, strict=True)]
            sources = list(range(len(units)))
        added = sorted(needed - set(units))
        if sources:  # A capital starts as its small letter, and the other way round.
            sources += [units.index(new.swapcase()) if new.swapcase() in units else None for new in added]
        units = units + added
        self.learned |= {"units": len(units), "sources": sources}
        self._keep(units, pad, unknown)
        shown = "".join(sorted(missing - {" "}))
        log.info(
            f"The transcripts have {plural(len(shown), 'character')} that the model cannot write "
            f"({shown[:40]}), so it gets a new output layer."
        )

    def _keep(self, units: list[str], pad: str, unknown: str) -> None:
        # transformers' mark for a space is always `|`. If transcripts need that, a space is a plain unit.
        space, mark_writes = (" ", "|") if "|" in units else ("|", " ")
        vocabulary = {space if unit == " " else unit: number for number, unit in enumerate(units)}
        with TemporaryDirectory() as scratch:
            Path(scratch, "vocab.json").write_text(json.dumps(vocabulary))
            tokenizer = Wav2Vec2CTCTokenizer(
                Path(scratch, "vocab.json"),
                bos_token=None,
                eos_token=None,
                unk_token=unknown,
                pad_token=pad,
                replace_word_delimiter_char=mark_writes,
                clean_up_tokenization_spaces=False,
            )
        self.base.keep(tokenizer)
        for stale in ("spellings", "_units"):
            vars(self).pop(stale, None)

    @override
    def encode(self, text: str) -> list[int]:
        tokenizer = self.base.tokenizer
        if self.is_by_character:  # The tokenizer would take a `<pad>` in the text for the blank.
            unknown = min(tokenizer.unk_token_id, self.size - 1)
            return [self._units.get(character, unknown) for character in text]
        return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def decode(self, ids: list[int]) -> str:
        """Of ids whose repeats are already merged."""
        return str(self.base.tokenizer.decode(ids, group_tokens=False))

    @override
    def can_spell(self, text: str) -> bool:
        if self.is_by_character:
            return set(text) <= self._units.keys()
        return self.decode(self.encode(text)) == text

    def rows(self, samples: int) -> int:
        """The length of the network's output."""
        config, length = self.base.config, max(samples, round(SHORTEST * self.rate))
        if not hasattr(config, "conv_stride"):
            return int(length / self.rate / USUAL_STEP)
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            length = (length - kernel) // stride + 1
        for _ in range(config.num_adapter_layers if getattr(config, "add_adapter", False) else 0):
            length = (length - 1) // config.adapter_stride + 1
        return length

    @override
    def fits(self, samples: int, ids: list[int]) -> bool:
        return self.rows(samples) >= least_rows(ids)

    def sounds(self, waves: list[Wave]) -> Sounds:
        inputs = []
        with torch.autocast("cpu", enabled=False):  # `predict` comes here within the model's precision.
            for wave in waves:
                padded = np.pad(wave, (0, max(0, round(SHORTEST * self.rate) - len(wave))))
                inputs.append(
                    dict(self.base.preprocessor(padded, sampling_rate=self.rate, return_tensors="pt"))
                )
        lengths = torch.tensor([self.rows(len(wave)) for wave in waves])
        return Sounds(inputs, torch.arange(int(lengths.max())) < lengths[:, None])

    @override
    def collate(self, lessons: list[Lesson]) -> Batch:
        return Batch(
            self.sounds([lesson.wave for lesson in lessons]),
            torch.tensor([unit for lesson in lessons for unit in lesson.ids], dtype=torch.int64),
            tuple(len(lesson.ids) for lesson in lessons),
        )

    @override
    def report(self) -> dict[str, str]:
        return {"vocabulary": plural(self.size, "unit")}
