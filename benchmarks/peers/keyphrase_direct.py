"""The keyphrase loss as papers write it: the whole extended distribution, at every place of a padded batch.

It runs the model's own layers, on padding too. The tests hold the real loss to it.
"""

from dataclasses import replace

import torch
from torch.nn import functional as F

from trainkit.nn.packing import Packing
from trainkit.tasks.keyphrase.batches import Texts, grid
from trainkit.tasks.keyphrase.examples import PAD, UNKNOWN


def padded(texts):
    """The same texts with a row for every place, real or not."""
    packing, every = texts.packing, torch.arange(texts.packing.mask.numel())
    real, rows = packing.mask.flatten(), packing.rows
    return Texts(
        texts.ids[rows],
        texts.features[rows],
        Packing(packing.mask, packing.positions[rows] * real, every, every, real, packing.bounds),
    )


def attention(layer, states, previous, memory):
    """Weights over all places of all texts, and the context that they give."""
    batch, texts = memory.found.shape
    ids, scale = memory.ids.view(batch, texts, -1), states.shape[2] ** -0.5
    scores = (
        torch.einsum("btw,brlw->btrl", layer.word_query(states), memory.states.view(*ids.shape, -1)) * scale
    )
    if layer.go_on:
        before = F.pad(ids, (1, -1), value=-1)
        scores = scores + layer.go_on(states)[..., None] * (before[:, None] == previous[..., None, None])
    weights = scores.masked_fill(ids[:, None] == PAD, -torch.inf).softmax(3)
    if layer.text_query:
        scores = torch.einsum("btw,brw->btr", layer.text_query(states), memory.vectors) * scale
        weights = weights * scores.masked_fill(~memory.found[:, None], -1e30).softmax(2)[..., None]
    return weights.flatten(2), weights.flatten(2) @ memory.states


def direct_loss(model, batch):
    decoder, targets, size = model.decoder, batch.targets, len(model.vocabulary)
    batch = replace(
        batch, sources=padded(batch.sources), references=batch.references and padded(batch.references)
    )
    memories = [memory.select(targets.owners) for memory in model.encode(batch)]  # a row for each sequence
    previous, ids = (grid(rows, targets.by_sequence) for rows in (targets.previous, targets.ids))
    inputs = decoder.inputs(model.embed(previous), previous, memories[0])
    states = decoder.gru.run(inputs, memories[0].vectors[:, 0])

    weights, context = attention(decoder.source, states, previous, memories[0])
    copies, closed = [weights], torch.zeros(len(ids), 1, 1 + len(memories), dtype=torch.bool)
    if decoder.references:
        weights, borrowed = attention(decoder.references, states, previous, memories[1])
        closed[:, 0, 2] = ~memories[1].found.any(1)
        share = decoder.blend(torch.cat([states, context, borrowed], 2)).sigmoid() * ~closed[..., 2:]
        context = (1 - share) * context + share * borrowed
        copies.append(weights)
    both = decoder.dropout(torch.cat([states, context], 2))
    probabilities = (decoder.hidden(both).tanh() @ model.output.weight.T).softmax(2)

    if decoder.switch:
        shares = decoder.switch(torch.cat([both, inputs], 2)).masked_fill(closed, -torch.inf).softmax(2)
        probabilities = F.pad(probabilities * shares[..., :1], (0, max(map(len, batch.extra_words))))
        for way, (memory, weights) in enumerate(zip(memories, copies, strict=True), 1):
            places = memory.ids[:, None].expand_as(weights)
            probabilities = probabilities.scatter_add(2, places, weights * shares[..., way, None])
    else:
        ids = ids.masked_fill(ids >= size, UNKNOWN)
    return -probabilities.gather(2, ids[..., None])[..., 0][targets.by_sequence.mask].log().sum()
