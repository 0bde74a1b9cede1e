"""From a conversation to tokens, with each answer after the very text that inference puts before it.

Nothing here knows a template's markers or needs its tags. An answer is what the template writes beyond
its prompt, up to a stop token. Where a template rewrites earlier turns, a conversation becomes several
sequences, and the tree of prefixes computes what they share once.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
from tokenizers import Tokenizer, pre_tokenizers

from trainkit.nn.prefixes import Ids
from trainkit.tasks.chat.conversations import Conversation, Message
from trainkit.tasks.chat.sandbox import TemplateError, render

OPEN, CLOSE = "<think>", "</think>"
STAND_IN = "§ stand-in §"
BREAK = "\ufdd0"  # Unicode reserves it for a program's own use. It splits a control token in a user's text.
CHARACTERS_A_TOKEN = 32  # A text of more than this, times the limit, is not rendered further.


@dataclass
class Marked[T]:
    """Text or its tokens, and the start and end of each answer in it, with the number of its message."""

    content: T
    answers: list[tuple[int, int, int]] = field(default_factory=list)


class Format:
    """A tokenizer with its template. `stops` are the ids that the model is published to stop at."""

    def __init__(self, tokenizer: Any, date: str, stops: list[int]) -> None:
        self.tokenizer, self.template, self.date = tokenizer, tokenizer.chat_template, date
        self.backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.backend.no_truncation()
        self.backend.no_padding()
        steps = [pre_tokenizers.Split(BREAK, "removed"), self.backend.pre_tokenizer]
        self.backend.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
        self.added = {token.content: id for id, token in tokenizer.added_tokens_decoder.items()}
        self.variables = tokenizer.special_tokens_map

        chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": STAND_IN}]
        self.example = self._render(chat, None)
        if STAND_IN not in self.example:
            raise TemplateError("drops the assistant's answers")
        published = [id for id in (tokenizer.eos_token_id, *stops) if id is not None]
        self.stops = list(dict.fromkeys([*self._end_of_turn(published), *published]))
        if not self.stops:
            raise TemplateError("ends an answer with no token, and the tokenizer has no end token")
        self.stop_texts = tuple(self.backend.decode([id], False) for id in self.stops)
        self._stop = _any_of(self.stop_texts)

    def _end_of_turn(self, published: list[int]) -> list[int]:
        """The token that follows an answer, if any. Of several in a row, it is one that is known to stop."""
        after = self.backend.encode(self.example.partition(STAND_IN)[2].strip(), add_special_tokens=False).ids
        marks = {id for text, id in self.added.items() if not text.isspace()}
        closing = list(takewhile(marks.__contains__, after))
        return [id for id in closing if id in published][:1] or closing[:1]

    @cached_property
    def control_tokens(self) -> set[str]:
        """The special tokens that give a conversation its form."""
        special = (token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special)
        known = self.template + self.example + "".join(map(str, self.variables.values()))
        roles = re.compile("system|user|assistant|tool")  # A template may put these together from parts.
        found = {token for token in special if token in known or roles.search(token)}
        return found.union(self.stop_texts) - {OPEN, CLOSE}

    def prompt(self, conversation: Conversation) -> Ids:
        """The tokens that the next answer follows."""
        messages, tools = self._prepared(conversation)
        text = self._render(messages, tools, prompting=True)
        _check_kept(text, messages, tools)
        return np.array(self.backend.encode(text, add_special_tokens=False).ids, np.int32)

    def sequences(self, conversation: Conversation, limit: int) -> tuple[list[Marked[list[int]]], bool]:
        """Those that hold its answers, each within `limit` tokens, and whether that limit cut anything."""
        texts: list[Marked[str]] = []
        is_cut = False
        for number, prompt, answer in self._answers(conversation):
            if len(prompt) > limit * CHARACTERS_A_TOKEN:
                is_cut = True
                break
            if not texts or not prompt.startswith(texts[-1].content):
                texts.append(Marked(""))
            texts[-1].content = prompt + answer
            texts[-1].answers.append((len(prompt), len(prompt + answer), number))

        sequences = []
        for text in texts:
            encoding = self.backend.encode(text.content, add_special_tokens=False)
            starts, ends = np.array(encoding.offsets).T
            is_cut = is_cut or len(starts) > limit
            # A token that lies across the boundary belongs to the answer.
            spans = [
                (int((ends <= a).sum()), min(int((starts < b).sum()), limit), n) for a, b, n in text.answers
            ]
            if answers := [(max(start, 1), end, n) for start, end, n in spans if max(start, 1) < end]:
                sequences.append(Marked(encoding.ids[: answers[-1][1]], answers))
        return sequences, is_cut

    def _answers(self, conversation: Conversation) -> Iterator[tuple[int, str, str]]:
        """The number, prompt and text of each answer that is trained."""
        messages, tools = self._prepared(conversation)
        checked = 0
        for number, message in enumerate(messages):
            if number and is_trained(message):
                prompt = self._render(messages[:number], tools, prompting=True)
                _check_kept(prompt, messages[checked:number], None if checked else tools)
                checked = number + 1
                yield number, prompt, self._answer(messages[:number], message, tools, prompt)

    def _answer(self, before: list[Message], message: Message, tools: Any, prompt: str) -> str:
        whole = self._render([*before, message], tools)
        if whole.startswith(prompt):
            answer = whole[len(prompt) :]
        else:  # It starts where another answer would differ.
            other = self._render([*before, {"role": "assistant", "content": STAND_IN}], tools)
            differing = (place for place, (a, b) in enumerate(zip(whole, other, strict=False)) if a != b)
            answer = whole[next(differing, len(other)) :]
        stop = self._stop.search(answer)
        answer = answer[: stop.end()] if stop else answer.rstrip() + self.stop_texts[0]
        answer = _with_reasoning(prompt, answer, message)
        _check_kept(answer, [message], None)
        return answer

    def _render(self, messages: list[Message], tools: Any, prompting: bool = False) -> str:
        given = {"messages": messages, "tools": tools, "documents": None, "add_generation_prompt": prompting}
        return render(self.template, self.variables | given, self.date)

    def _prepared(self, conversation: Conversation) -> tuple[list[Message], Any]:
        messages = [self._tidied(m) if m["role"] == "assistant" else m for m in conversation["messages"]]
        return self._literal(messages), self._literal(conversation.get("tools"))

    def _tidied(self, answer: Message) -> Message:
        """Without an end token of its own, and with its reasoning where the template looks for it."""
        content = answer["content"]
        while content.rstrip().endswith(self.stop_texts):
            content = content[: list(self._stop.finditer(content))[-1].start()]
        reasoning, rest = split_reasoning(content)
        is_whole = content.lstrip().startswith(OPEN)
        reasoning = answer.get("reasoning_content", reasoning)
        answer = {key: value for key, value in answer.items() if key != "reasoning_content"}
        if reasoning is None:
            return answer | {"content": content}
        if self._reads_reasoning:
            return answer | {"content": rest, "reasoning_content": reasoning, "thinking": reasoning}
        return answer | {"content": content if is_whole else f"{OPEN}\n{reasoning}\n{CLOSE}\n\n{rest}"}

    @cached_property
    def _reads_reasoning(self) -> bool:
        answer = {"role": "assistant", "content": "Hi", "reasoning_content": STAND_IN, "thinking": STAND_IN}
        return STAND_IN in self._render([{"role": "user", "content": "Hello"}, answer], None)

    def _literal(self, value: Any) -> Any:
        """`<|im_end|>` in a message is ten characters, and ends no turn."""
        if isinstance(value, str):
            return self._control.sub(lambda found: found[0][0] + BREAK + found[0][1:], value)
        if isinstance(value, dict):
            return {self._literal(key): self._literal(item) for key, item in value.items()}
        return [self._literal(item) for item in value] if isinstance(value, list) else value

    @cached_property
    def _control(self) -> re.Pattern[str]:
        return _any_of(self.control_tokens)


def is_trained(message: Message) -> bool:
    says_something = message["content"].strip() or "tool_calls" in message
    return bool(message["role"] == "assistant" and message.get("weight") != 0 and says_something)


def split_reasoning(text: str) -> tuple[str | None, str]:
    """The reasoning that a text begins with, even if only its closing tag is there, and the rest."""
    reasoning, closed, rest = text.lstrip().removeprefix(OPEN).partition(CLOSE)
    if not closed or OPEN in reasoning:
        return None, text
    return reasoning.strip("\n"), rest.lstrip("\n")


def _with_reasoning(prompt: str, answer: str, message: Message) -> str:
    """Put back reasoning that the template strips, and close a block that the prompt opened."""
    is_open, reasoning = prompt.rstrip().endswith(OPEN), message.get("reasoning_content")
    if reasoning is None:
        reasoning = split_reasoning(message["content"])[0]
    if reasoning and prompt.rstrip().endswith(CLOSE):
        raise TemplateError("closes the reasoning before the answer starts")
    if is_open and answer.lstrip().startswith(OPEN):
        answer = answer.lstrip().removeprefix(OPEN).lstrip("\n")
    if CLOSE in answer or (not is_open and (not reasoning or reasoning.strip() in answer)):
        return answer
    return ("" if is_open else f"{OPEN}\n") + f"{reasoning or ''}\n{CLOSE}\n\n{answer.lstrip('\n')}"


def _check_kept(text: str, messages: list[Message], tools: Any) -> None:
    """A template may trim, quote or escape what it is given, so this looks for a plain word of each part."""
    parts = [("the tools", tool["function"]["name"]) for tool in tools or ()]
    for message in messages:
        parts.append((f"{message['role']} messages", split_reasoning(message["content"])[1]))
        for call in message.get("tool_calls", ()):
            parts.append(("tool calls", call["function"]["name"]))
            parts += [("a call's arguments", name) for name in call["function"]["arguments"]]
    for what, part in parts:
        word = max(re.findall(r"[^\W_]+", part), key=len, default="")
        if word not in text:
            raise TemplateError(f"drops {what}")


def _any_of(texts: Any) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))))
