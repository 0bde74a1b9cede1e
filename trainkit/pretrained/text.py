"""Users' text under a pretrained tokenizer."""

import re
from typing import Any

from tokenizers import Regex, models, pre_tokenizers


def keep_literal(tokenizer: Any) -> None:
    """From now on, `</s>` in a text is four characters to this tokenizer, and not the end token."""
    tokenizer.split_special_tokens = True
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or not isinstance(backend.model, models.Unigram):
        return
    # A Unigram model holds them as ordinary pieces too, so each is cut after its first character.
    special = [token.content for token in backend.get_added_tokens_decoder().values() if token.special]
    starts = [f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special if len(token) > 1]
    if starts:
        cut = pre_tokenizers.Split(Regex("|".join(starts)), "merged_with_previous")
        steps = [cut] if backend.pre_tokenizer is None else [backend.pre_tokenizer, cut]
        backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
