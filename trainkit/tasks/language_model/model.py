"""Learning to continue text, with a GPT of our own or with a pretrained model."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, override

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from trainkit.data.corpus import text_hash
from trainkit.errors import InputError
from trainkit.nn.sampling import Sampling
from trainkit.nn.sums import summed
from trainkit.settings import Probability
from trainkit.task import Loss, Record, Task
from trainkit.tasks.language_model.data import Batch, Prompt, TextData
from trainkit.tasks.language_model.gpt import GPT
lazy from trainkit.tasks.language_model.pretrained import Pretrained

LAYERS, WIDTH, HEAD_WIDTH = 2, 96, 32
NGRAMS = 2**14  # for an alphabet: those of subwords are so rare that they would be learned by heart
SHOWN = 24  # tokens of a held-out window that a sample starts from, and that it adds


class LanguageModel(Task):
    """It holds either kind of model, so that training from scratch does not need transformers."""

    fixed = ("heads", "lora_rank", "lora_alpha", "lora_targets")
    bf16_on_cpu = "always"

    model: GPT | Pretrained

    def __init__(
        self,
        data: TextData,
        assets: Path | None,
        name: str | None = None,
        layers: PositiveInt | None = None,
        width: PositiveInt | None = None,
        heads: PositiveInt | None = None,
        feedforward: PositiveInt | None = None,
        ngrams: NonNegativeInt | None = None,
        dropout: Probability | None = None,
        gradient_checkpointing: bool = False,
        lora_rank: PositiveInt | None = None,
        lora_alpha: PositiveFloat | None = None,
        lora_targets: list[str] | None = None,
        export_as: Literal["merged", "adapter"] = "merged",
        max_output_length: PositiveInt = 200,
        temperature: NonNegativeFloat = 0.0,
        top_k: PositiveInt | None = None,
        top_p: Annotated[float, Field(gt=0, le=1)] = 1.0,
    ) -> None:
        super().__init__()
        self.data, self.dropout, self.seed = data, dropout, torch.initial_seed()
        self.max_output_length, self.sampling = max_output_length, Sampling(temperature, top_k, top_p)
        shape = {
            "layers": layers,
            "width": width,
            "heads": heads,
            "feedforward": feedforward,
            "ngrams": ngrams,
        }
        tuning = {
            "gradient_checkpointing": gradient_checkpointing,
            "lora_rank": lora_rank,
            "lora_alpha": lora_alpha,
            "lora_targets": lora_targets,
        }
        if bool(name) != bool(data.model):
            raise InputError("Whether a model is pretrained is settled when its run starts, by model.name.")
        if name:
            _refuse(shape, f"is for a model from scratch, and {name} has its own size")
            tokenizer = data.pretrained
            self.model = Pretrained(
                tokenizer.base, assets, name, dropout=dropout, export_as=export_as, **tuning
            )
            self.stops, self.positions = tokenizer.stops, tokenizer.positions
        else:
            _refuse(tuning | {"export_as": export_as != "merged"}, "needs a pretrained model, as model.name")
            width = width or WIDTH
            heads = heads or max(1, width // HEAD_WIDTH)
            if ngrams is None:
                ngrams = NGRAMS if data.has_alphabet else 0
            self.model = GPT(
                data.tokenizer.size, layers or LAYERS, width, heads, feedforward or 4 * width, ngrams
            )
            self.stops, self.positions = [data.tokenizer.end], data.context
            self.capturable = True

    @override
    def forward(self, batch: Batch) -> Loss:
        if isinstance(self.model, GPT):
            self._regularise(self.model)
        return summed([self.model(part) for part in batch.parts])

    def _regularise(self, gpt: GPT) -> None:
        """The more passes over the text, the more dropout. The table of n-grams is first to need it."""
        assert self.data.batch_size
        seen = self.clock.total_steps * self.data.batch_size * self.data.context
        passes = seen / self.data.learned["tokens"]
        usual = min(0.3, 0.06 * math.log2(max(1, passes / 3)))
        gpt.set_dropout(usual if self.dropout is None else self.dropout)
        if gpt.ngrams:
            gpt.ngrams.skipped = 0.0 if self.dropout == 0 else min(0.7, 0.18 * math.log2(max(1, passes)))

    @override
    def predict(self, batch: Batch | list[Prompt]) -> list[Record]:
        if isinstance(batch, Batch):
            return self._samples(batch.ids.tolist())
        seeds = [f"{self.seed} {prompt.number} {prompt.ids}" for prompt in batch]
        written = self._write([prompt.ids for prompt in batch], self.max_output_length, seeds)
        return [
            {"input": prompt.text, "output": self._text_after(prompt.ids, ids)}
            for prompt, ids in zip(batch, written, strict=True)
        ]

    def _samples(self, windows: list[list[int]]) -> list[Record]:
        """The start of each window, with what follows it and what the model would write."""
        size = min(SHOWN, self.data.context // 2)
        starts = [window[:size] for window in windows]
        written = self._write(starts, size, [f"{self.seed} {start}" for start in starts])
        return [
            {
                "input": self.data.tokenizer.decode(start),
                "target": self._text_after(start, window[size : 2 * size]),
                "output": self._text_after(start, ids),
            }
            for start, window, ids in zip(starts, windows, written, strict=True)
        ]

    def _write(self, prompts: list[list[int]], limit: int, seeds: list[str]) -> list[list[int]]:
        """The new tokens of each prompt. A text that fills the model's positions goes on from its end."""
        written: list[list[int]] = [[] for _ in prompts]
        going = list(range(len(prompts)))
        while going:
            texts = [self._visible(prompts[number] + written[number]) for number in going]
            limits = [limit - len(written[number]) for number in going]
            if self.positions:
                limits = [min(most, self.positions - len(t)) for most, t in zip(limits, texts, strict=True)]
            draws = [text_hash(f"{seeds[number]} {len(written[number])}") for number in going]
            more = self.model.generate(list(map(np.array, texts)), limits, self.stops, self.sampling, draws)
            for number, ids in zip(going, more, strict=True):
                written[number] += ids
            going = [n for n in going if len(written[n]) < limit and written[n][-1] not in self.stops]
        return written

    def _visible(self, ids: list[int]) -> list[int]:
        if not self.positions or len(ids) < self.positions:
            return ids
        lead = self.data.tokenizer.lead
        return lead + ids[len(lead) - self.positions * 3 // 4 :]

    def _text_after(self, before: list[int], ids: list[int]) -> str:
        """Decoded alone, it could lose its first space."""
        end = next((place for place, id in enumerate(ids) if id in self.stops), len(ids))
        decode = self.data.tokenizer.decode
        return decode(before + ids[:end])[len(decode(before)) :]

    @override
    def state_dict(self, **options: Any) -> Any:
        """Under the model's own names, which transformers needs in an export."""
        return self.model.state_dict(**options)

    @override
    def initialise(self) -> None:
        if not isinstance(self.model, GPT):
            self.model.initialise()

    @override
    def save(self, assets: Path) -> None:
        if not isinstance(self.model, GPT):
            self.model.save(assets)

    @override
    def export(self, folder: Path) -> None:
        if not isinstance(self.model, GPT):
            self.model.export(folder)
            config = self.model.generation_config(self.stops, self.sampling, self.max_output_length)
            config.save_pretrained(folder)


def _refuse(settings: dict[str, Any], why: str) -> None:
    for key, value in settings.items():
        if value:
            raise InputError(f"model.{key} {why}.")
