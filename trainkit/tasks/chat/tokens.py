"""Which tokens a model has yet to learn. Under adapters, their embeddings must train too."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from trainkit.pretrained.precision import WideProducts
from trainkit.tasks.chat.corpus import Tokenized
from trainkit.tasks.chat.turns import Format

CONTEXT = 128  # tokens
TRIES = 3


def new_tokens(format: Format, corpus: Tokenized, size: int, added: list[str]) -> list[int]:
    """Those that have no embedding, and those in the data that someone added to the published vocabulary."""
    tokenizer, used = format.tokenizer, corpus.used_tokens()
    new = set(range(size, len(tokenizer)))
    for text, id in format.added.items():
        is_known = id < tokenizer.vocab_size or text in format.control_tokens or text in format.template
        if text in added or (id in used and not is_known and not text.isspace()):
            new.add(id)
    return sorted(new)


@torch.no_grad()
def unused_tokens(format: Format, corpus: Tokenized, network: Any) -> list[int]:
    """All the chat tokens in the data, if the network would never write one that an answer needs.

    A base model often has rows for them that were never trained.
    """
    chat = {id for text, id in format.added.items() if not text.isspace()} & corpus.used_tokens()
    least = max(1e-3, 10 / len(format.tokenizer))
    tries: Counter[int] = Counter()
    written = set()
    for row in range(0, len(corpus.lengths), len(corpus.lengths) // 200 + 1):
        for turn in corpus.example(row).turns:
            for place in turn.start + np.flatnonzero(np.isin(turn.ids[turn.start :], list(chat))):
                token = int(turn.ids[place])
                if token not in written and tries[token] < TRIES:
                    tries[token] += 1
                    context = torch.tensor(turn.ids[max(0, place - CONTEXT) : place]).long()
                    with WideProducts():
                        logits = network(input_ids=context[None], use_cache=False).logits[0, -1]
                    if logits.float().softmax(0)[token] >= least:
                        written.add(token)
    return sorted(chat) if tries.keys() - written else []
