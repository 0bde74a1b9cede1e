"""Classifying by the mean of a text's tokens, in a network that transformers opens as an ordinary BERT.

A BERT's head reads only the first token, which in a sentence encoder holds far less than the mean. An export
therefore gets one more layer, which attends evenly and so computes the mean. Training takes a short cut
to the same numbers.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BRIDGES = {
    "bert": "bert.pooler.dense",
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), "classifier.dense"),
}
"""For each kind of network, the layer whose tanh lies between the first token and the head."""

DOMINANCE = 64  # the mean's weight beside the first token, which the residual connection adds
GAIN = 0.25  # keeps the tanh nearly straight


def can_pool(config: Any) -> bool:
    return config.model_type in BRIDGES and not config.is_decoder


def bridge(network: Any) -> nn.Linear:
    return network.get_submodule(BRIDGES[network.config.model_type])


def pooled(states: Tensor, mask: Tensor) -> Tensor:
    """From (batch, time, width) to (batch, width)."""
    mean = (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return torch.tanh(GAIN * F.layer_norm(DOMINANCE * mean + states[:, 0], mean.shape[1:]))


@torch.no_grad()
def add_pooling_layer(network: Any) -> None:
    layers, config = network.base_model.encoder.layer, network.config
    layer, identity = type(layers[0])(config), torch.eye(config.hidden_size)
    for parameter in (*layer.parameters(), bridge(network).bias):
        parameter.zero_()
    layer.attention.self.value.weight.copy_(identity)
    layer.attention.output.dense.weight.copy_(DOMINANCE * identity)
    layer.attention.output.LayerNorm.weight.fill_(1)
    layer.output.LayerNorm.weight.fill_(1)
    bridge(network).weight.copy_(GAIN * identity)
    layers.append(layer)
    config.num_hidden_layers += 1
