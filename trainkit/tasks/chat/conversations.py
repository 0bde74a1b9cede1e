"""Rows in the forms that people keep conversations in, as one form: the one that chat templates read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from trainkit.data.entries import fold
from trainkit.data.tables import Column, read_records, read_table
from trainkit.errors import InputError

type Message = dict[str, Any]
"""`role` and `content`. An answer may have `tool_calls`, `reasoning_content`, and a `weight` of 0."""


class Conversation(TypedDict):
    messages: list[Message]
    tools: NotRequired[list[dict[str, Any]]]


ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
}
DIALOGUES = "messages", "conversations", "conversation"
PROMPTS = "instruction", "prompt", "question", "source", "input"
ANSWERS = "completion", "output", "response", "answer", "target"
DETAILS = "input", "context"  # They follow an instruction.


@dataclass(frozen=True)
class Columns:
    """The keys of these names. With neither, the usual headers are recognised."""

    source: Column | None = None
    target: Column | None = None

    def rows(self, path: Path, encoding: str, for_prediction: bool = False) -> Iterator[tuple[int, Any]]:
        """Each row with its line number."""
        chosen = {"data.source": self.source, "data.target": self.target}
        if not any(isinstance(column, int) for column in chosen.values()):
            required = [self.source] if isinstance(self.source, str) and not for_prediction else []
            is_header = self.has_prompts if for_prediction else self.has_answers
            return read_records(
                path, required, encoding, blanks=for_prediction, verbatim=True, is_header=is_header
            )
        columns = {key: column for key, column in chosen.items() if column is not None}
        optional = ["data.target"] if for_prediction else []
        table = read_table(path, columns, optional=optional, encoding=encoding, blanks=for_prediction)
        names = [str(column).lower() for column in columns.values()]
        return ((line, dict(zip(names, cells, strict=True))) for line, cells in table)

    def has_prompts(self, header: list[str]) -> int:
        """With answers too it counts double, so that `Source;Help desk` above a table is not its header."""
        return self._has(header, self.source, PROMPTS) + self.has_answers(header)

    def has_answers(self, header: list[str]) -> bool:
        return self._has(header, self.source, PROMPTS) and self._has(header, self.target, ANSWERS)

    @staticmethod
    def _has(header: list[str], chosen: Column | None, usual: tuple[str, ...]) -> bool:
        return _find(dict.fromkeys(map(fold, header)), chosen, DIALOGUES + usual) is not None

    def conversation(self, row: dict[str, Any], needs_answer: bool = True) -> Conversation:
        row = {str(key).lower(): value for key, value in row.items()}
        dialogue = next((name for name in DIALOGUES if row.get(name) is not None), None)
        source = _find(row, self.source, [dialogue] if dialogue else PROMPTS)
        target = _find(row, self.target, ANSWERS)
        if source is None:
            raise _lacking(row, "data.source", self.source, "a column of messages or prompts")
        if source in DIALOGUES or (target is None and _holds_messages(row[source])):
            messages = _messages(_parsed(row[source], source))
            if self.target is not None and target is not None:
                messages += _turns(row[target], "assistant")
        elif target is None and needs_answer:
            raise _lacking(row, "data.target", self.target, "a column of answers")
        else:
            messages = _pair(row, source, target)

        if (system := _text(row.get("system"))) and not (messages and messages[0]["role"] == "system"):
            messages.insert(0, {"role": "system", "content": system})
        conversation = Conversation(messages=messages)
        if tools := _parsed(row.get("tools") or row.get("functions") or [], "tools"):
            conversation["tools"] = [_tool(tool) for tool in _listed(tools)]
        return conversation


def _find(row: dict[str, Any], chosen: Column | None, usual: Any) -> str | None:
    names = usual if chosen is None else [str(chosen).strip().lower()]
    present = [name for name in names if name in row]
    return next((name for name in present if row[name] is not None), present[0] if present else None)


def _lacking(row: dict[str, Any], key: str, chosen: Column | None, wanted: str) -> InputError:
    found = ", ".join(repr(name[:40]) for name in list(row)[:20])
    problem = f"found no sign of {wanted}" if chosen is None else f"no column {chosen!r}"
    return InputError(f"{problem}. The columns found are {found}. Set {key} to one of them.")


def _pair(row: dict[str, Any], source: str, target: str | None) -> list[Message]:
    """A prompt and its completion, or one of Alpaca's rows."""
    messages = _turns(row[source], "user")
    if source == "instruction":
        details = [_text(row.get(name)) for name in DETAILS if name != target]
        messages[-1]["content"] = "\n\n".join(filter(None, [messages[-1]["content"], *details]))
        earlier = _listed(_parsed(row.get("history") or [], "history"))
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in earlier):
            raise InputError("history must be a list of [prompt, answer] pairs.")
        messages[:0] = [m for ask, say in earlier for m in (*_turns(ask, "user"), *_turns(say, "assistant"))]
    else:  # Answers within a prompt are only context.
        messages = [m | {"weight": 0} if m["role"] == "assistant" else m for m in messages]
    answers = [] if target is None else _turns(row[target], "assistant")
    if not (any(message["content"] for message in messages) or _text(row.get("system"))):
        answers = [answer | {"weight": 0} for answer in answers]  # Nothing was asked.
    return messages + answers


def _holds_messages(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def _turns(cell: Any, role: str) -> list[Message]:
    if _holds_messages(cell):
        return _messages(cell)
    text = json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, dict | list) else _text(cell)
    return [{"role": role, "content": text}]


def _messages(turns: Any) -> list[Message]:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError(f"expected a list of messages with a role and content, not {str(turns)[:60]!r}.")
    return [_message(turn) for turn in turns]


def _message(turn: dict[str, Any]) -> Message:
    given = str(turn.get("role") or turn.get("from")).strip().lower()
    if given not in ROLES:
        raise InputError(f"unknown role {given[:40]!r}. The roles are system, user, assistant and tool.")
    content = next((turn[key] for key in ("content", "value", "text") if turn.get(key) is not None), "")
    calls = turn.get("tool_calls") or turn.get("function_call")
    if given == "function_call":  # ShareGPT's
        content, calls = "", content
    message: Message = {"role": ROLES[given], "content": _content(content, ROLES[given])}
    message |= {key: str(turn[key]) for key in ("name", "tool_call_id") if turn.get(key)}
    if message["role"] == "assistant":
        if calls:
            message["tool_calls"] = [_call(call) for call in _listed(_parsed(calls, "a tool call"))]
        if reasoning := turn.get("reasoning_content") or turn.get("thinking") or turn.get("reasoning"):
            message["reasoning_content"] = str(reasoning)
        if turn.get("weight") == 0:
            message["weight"] = 0
    return message


def _content(value: Any, role: str) -> str:
    parts = value if isinstance(value, list) else []
    kinds = [part.get("type") if isinstance(part, dict) else None for part in parts]
    if kinds and all(kind in ("text", "input_text", "output_text") for kind in kinds):
        return "".join(str(part.get("text") or "") for part in parts)
    if role != "tool" and (other := next((kind for kind in kinds if kind not in (None, "text")), None)):
        raise InputError(f"a message has a part of type {other!r}, and only text can be trained on.")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _call(call: Any) -> dict[str, Any]:
    function = _function(call, "a tool call")
    arguments = _parsed(function.get("arguments") or function.get("parameters") or {}, "a call's arguments")
    if not isinstance(arguments, dict):
        raise InputError(f"a call's arguments must be an object, not {str(arguments)[:60]!r}.")
    identity = {"id": str(call["id"])} if call.get("id") else {}
    return identity | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _tool(tool: Any) -> dict[str, Any]:
    function = _function(tool := _parsed(tool, "a tool"), "a tool")
    return tool if "function" in tool else {"type": "function", "function": function}


def _function(item: Any, what: str) -> dict[str, Any]:
    function = item.get("function", item) if isinstance(item, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f"{what} needs a name: {str(item)[:60]!r}.")
    return function


def _parsed(value: Any, what: str) -> Any:
    """A table's cell holds JSON as text, and so do the arguments in OpenAI's form."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise InputError(f"broken JSON in {what} ({error}): {value[:60]!r}.") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return json.dumps(cell)
    # Space before the first word only separates. A first line of code keeps its indentation.
    text = "" if cell is None else str(cell).rstrip()
    return text.lstrip("\r\n") if text.startswith(("  ", "\t")) and "\n" in text else text.lstrip()
