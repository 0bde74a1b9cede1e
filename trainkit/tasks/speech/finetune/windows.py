"""Whisper's inputs: its prefix and tokens, and windows of 30 s without most of their silence.

A short clip leaves most of its window silent, and those rows differ only in their positions. So a few of
them stand for all, each counting in attention as often as the rows that it replaces. The network computes
nearly what it would from the whole window, which is what other programs will give it.
"""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
import torch
from torch import Tensor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from trainkit.errors import InputError, suggest
from trainkit.nn.scripts import is_unspaced
from trainkit.pretrained.loading import read_generation
from trainkit.pretrained.networks import Plan
from trainkit.pretrained.origin import Origin
from trainkit.tasks.speech.audio import FRAME_RATE, Wave
from trainkit.tasks.speech.finetune.family import Codec, Lesson

log = logging.getLogger(__name__)

STRIDE = 2  # frames in one of the encoder's rows
MARGIN = 40  # silent rows after a clip that are all kept: the decoder looks there to see that it has ended
STAND_INS = 32  # for the other silent rows


@dataclass
class Windows:
    features: Tensor  # (batch, bands, frames), which end in silence unless they fill the window
    sources: Tensor  # (batch, rows) each row's place in the convolved features
    positions: Tensor  # (batch, rows) and in the window
    bias: Tensor | None  # (batch, 1, 1, rows) the logarithm of the number of rows that each stands for


@dataclass
class Batch:
    windows: Windows
    previous: Tensor  # (batch, tokens) the prefix, and then the transcript
    places: Tensor  # (targets,) the cells of `previous`, flattened, whose next token has a loss
    targets: Tensor  # (targets,)


class WhisperCodec(Codec):
    misfit = "have a longer transcript than the model can write"
    passes = 2  # It never has a new output layer to learn.

    @property
    @override
    def window(self) -> int:
        return int(self.base.preprocessor.n_samples * FRAME_RATE // self.rate)

    @cached_property
    def generation(self) -> Any:
        """The published settings."""
        return read_generation(self.base.folder)

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return dict(self.base.tokenizer.get_vocab())

    @cached_property
    def languages(self) -> dict[str, int]:
        """The token of each language's code. A model for English alone has none."""
        if not getattr(self.generation, "is_multilingual", self.base.config.vocab_size != 51_864):
            return {}
        return {
            code: self.vocabulary[f"<|{code}|>"] for code in LANGUAGES if f"<|{code}|>" in self.vocabulary
        }

    @cached_property
    def prefix(self) -> list[int]:
        language = self.learned["language"]
        names = ["startoftranscript", *([language, "transcribe"] if language else []), "notimestamps"]
        return [self.vocabulary[f"<|{name}|>"] for name in names]

    @property
    def end(self) -> int:
        return int(self.base.tokenizer.eos_token_id)

    @property
    def limit(self) -> int:
        """The most tokens after the prefix, with the end."""
        return int(self.base.config.max_target_positions) - len(self.prefix)

    @override
    def fit(self, texts: list[str], waves: list[Wave], language: str | None) -> None:
        if language:
            self.learned["language"] = self._code(language)
        elif "language" not in self.learned:
            self.learned["language"] = self._detected(waves) if self.languages else None
        # Whisper is published with a ban on brackets, colons and the like, which transcripts may well have.
        used, first = set(), set()
        for ids in map(self.encode, texts):
            used.update(ids)
            first.add(ids[0])
        for key, wanted in ("suppress_tokens", used), ("begin_suppress_tokens", first):
            banned = self.learned.get(key, getattr(self.generation, key, None) or [])
            self.learned[key] = [token for token in banned if token not in wanted]

    def _code(self, language: str) -> str | None:
        name = language.lower().replace("_", "-")
        code = TO_LANGUAGE_CODE.get(name, name.partition("-")[0])
        if code in self.languages:
            return str(code)
        if self.languages:
            known = [name for code in self.languages for name in (code, LANGUAGES[code])]
            raise InputError(
                f"{self.base.name} does not know data.language={language}. "
                f"For a new language, name a related one. {suggest(name, known)}"
            )
        if code != "en":
            raise InputError(f"{self.base.name} knows only English, but data.language={language}.")
        return None

    @torch.no_grad()
    def _detected(self, waves: list[Wave]) -> str:
        """Once and for all, since a guess for each clip would give training and its users other prefixes."""
        base = self.base
        network, _ = Plan(base.auto_class, base.config).loaded(Origin.of(base.origin or base.name).files())
        start, votes = torch.tensor([[self.vocabulary["<|startoftranscript|>"]]]), torch.zeros(())
        for wave in waves:
            features = self.windows([wave], is_exact=True).features
            logits = network.eval()(input_features=features, decoder_input_ids=start).logits
            votes = votes + logits[0, 0, list(self.languages.values())].softmax(0)
        code = list(self.languages)[int(votes.argmax())]
        log.info(f"The language sounds like {LANGUAGES[code].title()}. If it is not, set data.language.")
        return code

    @override
    def encode(self, text: str) -> list[int]:
        """After a space, as Whisper was trained to write."""
        spelt = text if is_unspaced([text]) or not text else f" {text}"
        return list(self.base.tokenizer.encode(spelt, add_special_tokens=False, split_special_tokens=True))

    def decode(self, ids: list[int]) -> str:
        words = [token for token in ids if token < self.end]  # The rest are languages, times and so on.
        return str(self.base.tokenizer.decode(words, clean_up_tokenization_spaces=False))

    @override
    def fits(self, samples: int, ids: list[int]) -> bool:
        return samples <= self.base.preprocessor.n_samples and len(ids) < self.limit

    def windows(self, waves: list[Wave], is_exact: bool, chances: list[float] | None = None) -> Windows:
        extractor, total = self.base.preprocessor, self.base.config.max_source_positions
        hop = STRIDE * extractor.hop_length
        kept = [total if is_exact else min(total, len(wave) // hop + MARGIN) for wave in waves]
        with torch.autocast("cpu", enabled=False):  # `predict` comes here within the model's precision.
            features = extractor(
                waves, sampling_rate=self.rate, max_length=max(kept) * hop, return_tensors="pt"
            )

        counts = [min(STAND_INS, total - rows) for rows in kept]
        shape = len(waves), max(rows + count for rows, count in zip(kept, counts, strict=True))
        positions, weights = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        for index, (rows, count) in enumerate(zip(kept, counts, strict=True)):
            edges = np.concatenate([np.arange(rows), np.linspace(rows, total, count + 1).round()])
            widths, chance = np.diff(edges), chances[index] if chances else 0.5
            positions[index, : len(widths)] = edges[:-1] + np.floor(widths * chance)
            weights[index, : len(widths)] = widths
        ends = np.array(kept)[:, None]
        # The last row of the features sees their edge, so the one before it gives the silence.
        sources = np.where(ends < total, np.minimum(positions, ends - 2), positions)
        bias = None if min(kept) == total else torch.from_numpy(weights).log()[:, None, None]
        return Windows(
            features["input_features"], torch.from_numpy(sources), torch.from_numpy(positions), bias
        )

    @override
    def collate(self, lessons: list[Lesson]) -> Batch:
        """The end is also the padding, so what has a loss is told by its place."""
        skipped = len(self.prefix) - 1
        previous = np.full(
            (len(lessons), len(self.prefix) + max(len(each.ids) for each in lessons)), self.end
        )
        real = np.zeros(previous.shape, bool)
        for index, lesson in enumerate(lessons):
            tokens = self.prefix + lesson.ids
            previous[index, : len(tokens)], real[index, skipped : len(tokens)] = tokens, True
        return Batch(
            self.windows([each.wave for each in lessons], False, [each.chance for each in lessons]),
            torch.from_numpy(previous),
            torch.from_numpy(np.flatnonzero(real)),
            torch.tensor([token for lesson in lessons for token in (*lesson.ids, self.end)]),
        )

    @override
    def report(self) -> dict[str, str]:
        return {"prefix": "".join(self.base.tokenizer.convert_ids_to_tokens(self.prefix))}
