"""A transformers network as a `Decoder`, so that trainkit's beam search can drive it."""

import math
from typing import Any

import torch
from torch import Tensor

from trainkit.pretrained.kernels import FastKernels
from trainkit.tasks.huggingface.data import Batch


def encode(network: Any, batch: Batch) -> Any:
    with FastKernels():
        return network.get_encoder()(input_ids=batch.source, attention_mask=batch.mask.long())


class Decoding:
    def __init__(self, network: Any, batch: Batch, lead: list[int]) -> None:
        self.network, self.mask, self.forced = network, batch.mask.long(), iter(lead)
        self.cache: Any = None
        self.encoded, batch.encoded = batch.encoded or encode(network, batch), None

    def step(self, tokens: Tensor) -> Tensor:
        with FastKernels():
            output = self.network(
                encoder_outputs=self.encoded,
                attention_mask=self.mask,
                decoder_input_ids=tokens[:, None],
                cache=self.cache,
                use_cache=True,
            )
        self.cache = output.cache
        options = output.logits[:, -1].log_softmax(1, dtype=torch.float32)
        if (token := next(self.forced, None)) is not None:
            options.fill_(-math.inf)[:, token] = 0
        return options

    def select(self, rows: Tensor, examples: Tensor | None) -> None:
        self.cache.self_attention_cache.reorder_cache(rows)
        # Beams only trade places within their example, whose source they share. A long one is costly to copy.
        if examples is not None or len(rows) != len(self.mask):
            self.cache.cross_attention_cache.reorder_cache(rows)
            self.encoded.last_hidden_state, self.mask = self.encoded.last_hidden_state[rows], self.mask[rows]
