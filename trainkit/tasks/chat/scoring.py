"""Scores of generated answers: text against its references, and tool calls against the right ones."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from trainkit.nn.scores import BleuTokenizer, TextMetric, text_scores

type Call = dict[str, Any]
"""`name` and `arguments`."""

CALL_START = re.compile(r'\{\s*"(?:name|arguments|parameters)"')


@dataclass
class Answer:
    prompt: int
    """A hash. Answers to one prompt count once, and any of their references is right."""
    output: str
    reference: str
    is_cut: bool
    calls: int = 0
    matched: int = 0


def calls_in(text: str) -> list[Call]:
    """The calls in JSON, as most templates write them, whatever surrounds them."""
    calls, end = [], 0
    for start in CALL_START.finditer(text):
        if start.start() < end:
            continue
        with suppress(ValueError, RecursionError):
            found, end = json.JSONDecoder().raw_decode(text, start.start())
            arguments = found.get("arguments", found.get("parameters"))
            if "name" in found and isinstance(arguments, dict):
                calls.append({"name": found["name"], "arguments": arguments})
    return calls


def matching_calls(output: str, wanted: list[Call], written: str) -> int:
    """How many of the wanted calls an output makes. `written` is those calls in the template's form."""
    if calls_in(written) != wanted:  # The form is not JSON, so only the same text is known to be right.
        return len(wanted) if " ".join(written.split()) in " ".join(output.split()) else 0
    made, count = calls_in(output), 0
    for call in wanted:
        if call in made:
            made.remove(call)
            count += 1
    return count


def scores(
    answers: list[Answer], metrics: Sequence[TextMetric], bleu_tokenizer: BleuTokenizer, announce: bool
) -> dict[str, float]:
    """Text is scored where the right answer is no call, unless all are."""
    outputs: dict[int, str] = {}
    references: dict[int, list[str]] = {}
    for answer in [answer for answer in answers if not answer.calls] or answers:
        outputs.setdefault(answer.prompt, answer.output)
        references.setdefault(answer.prompt, []).append(answer.reference)
    found = text_scores(list(outputs.values()), list(references.values()), metrics, bleu_tokenizer, announce)
    if calls := sum(answer.calls for answer in answers):
        found["tool_match"] = sum(answer.matched for answer in answers) / calls
    return found | {"cut_outputs": sum(answer.is_cut for answer in answers)}
