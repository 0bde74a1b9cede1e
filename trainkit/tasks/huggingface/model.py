"""A pretrained encoder-decoder as a task."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationConfig

from trainkit.errors import InputError
from trainkit.nn.generation import TextToText
from trainkit.nn.loss import IGNORE
from trainkit.nn.packing import coarse
from trainkit.nn.scores import TextMetric
from trainkit.nn.search import Decoder
from trainkit.pretrained.kernels import FastKernels, cross_entropy
from trainkit.pretrained.tuning import FineTuning
from trainkit.settings import Probability
from trainkit.task import Loss
from trainkit.tasks.huggingface.data import Batch, PretrainedPairs
from trainkit.tasks.huggingface.decoding import Decoding, encode


class Pretrained(FineTuning, TextToText):
    def __init__(
        self,
        data: PretrainedPairs,
        assets: Path | None,
        name: str = "google-t5/t5-small",
        label_smoothing: Probability = 0.0,
        metrics: Sequence[TextMetric] = ("exact_match", "bleu", "chrf", "rouge"),
        **settings: Any,
    ) -> None:
        super().__init__(metrics=metrics, **settings)
        data.base.check_length("model.max_output_length", self.max_output_length or 0, "decoder")
        self.data, self.label_smoothing = data, label_smoothing
        self.open(data.base, assets, name)
        if len(data.tokenizer) > self.network.get_input_embeddings().num_embeddings:
            raise InputError(f"The tokenizer of {name} has more pieces than the model has embeddings.")
        # Others may draw on the host, as layer dropout does, which a recording would repeat for ever.
        self.capturable = data.config.model_type in ("t5", "mt5") and not self.gradient_checkpointing

    @override
    def forward(self, batch: Batch) -> Loss:
        assert batch.target is not None
        frame, real = self.data.frame, batch.target != IGNORE
        previous = F.pad(batch.target.where(real, frame.pad)[:, :-1], (1, 0), value=frame.start)

        # A CPU saves the work on padding. A GPU would lose more by stopping to count it.
        on_cpu = real.is_cpu
        kept = real.flatten() if on_cpu else slice(None)

        def flatten(head: nn.Module, states: tuple[Tensor]) -> Tensor:
            # Each position goes on as a sequence of one, through whatever the model does to logits.
            return states[0].movedim(-2, 1).flatten(0, 1)[kept].unsqueeze(-2)

        batch.encoded = None if torch.is_grad_enabled() or self.training else encode(self.network, batch)
        hook = self.network.get_output_embeddings().register_forward_pre_hook(flatten)
        with hook, FastKernels() if on_cpu else nullcontext():
            logits = self.network(
                input_ids=batch.source,
                attention_mask=batch.mask.long(),
                encoder_outputs=batch.encoded,
                decoder_input_ids=previous,
                use_cache=False,
            ).logits
        target, unknown = batch.target.flatten()[kept], self.data.unknown
        return cross_entropy(logits.squeeze(1), target, self.label_smoothing, unknown)

    @override
    def round_up(self, batch: Batch) -> Batch:
        def padded(x: Tensor, value: int) -> Tensor:
            return F.pad(x, (0, coarse(x.shape[1], 8) - x.shape[1], 0, coarse(len(x)) - len(x)), value=value)

        assert batch.target is not None
        mask = padded(batch.mask, False)
        mask[:, 0] = True  # A filler row must attend to something.
        source, target = padded(batch.source, self.data.frame.pad), padded(batch.target, IGNORE)
        return replace(batch, source=source, mask=mask, target=target)

    @override
    def begin(self, batch: Batch) -> tuple[Decoder, Tensor, int, int]:
        frame = self.data.frame
        start = batch.source.new_full((len(batch.texts),), frame.start)
        return Decoding(self.network, batch, frame.lead), start, frame.end, self.data.limits[1]

    @override
    def detokenize(self, tokens: list[int]) -> str:
        return self.data.detokenize(tokens)

    @override
    def export(self, folder: Path) -> None:
        super().export(folder)
        self._generation_config().save_pretrained(folder)

    def _generation_config(self) -> GenerationConfig:
        """The settings under which `generate` searches as `predict` does."""
        frame = self.data.frame
        return GenerationConfig(
            decoder_start_token_id=frame.start,
            forced_bos_token_id=frame.lead[0] if frame.lead else None,
            eos_token_id=frame.end,
            pad_token_id=frame.pad,
            max_new_tokens=self.max_output_length or self.data.limits[1],
            num_beams=self.beam,
            length_penalty=self.length_penalty if self.beam > 1 else None,
            no_repeat_ngram_size=self.no_repeat_ngram,
        )
