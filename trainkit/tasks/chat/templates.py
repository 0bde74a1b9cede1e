"""The templates to try for a model, from its own to a plain one. Each is whole, so an export can hold it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainkit.data.text import open_text
from trainkit.errors import InputError

PLAIN = r"""{{- bos_token if bos_token and bos_token != eos_token else '' }}
{%- for message in messages %}
    {{- message['role'] | capitalize + ':\n' + message['content'] }}
    {{- eos_token + '\n' if message['role'] == 'assistant' else '\n\n' }}
{%- endfor %}
{{- 'Assistant:\n' if add_generation_prompt else '' }}"""
"""For a model without a template. It needs no token that the model has not learned."""

TOOLS_AS_TEXT = r"""{%- set as_text = namespace(messages=[], text='') %}
{%- if tools %}
    {%- set as_text.text = 'You can call these tools:' %}
    {%- for tool in tools %}
        {%- set as_text.text = as_text.text + '\n' + tool.get('function', tool) | tojson %}
    {%- endfor %}
    {%- if messages[0]['role'] == 'system' %}
        {%- set as_text.text = messages[0]['content'] + '\n\n' + as_text.text %}
        {%- set messages = messages[1:] %}
    {%- endif %}
    {%- set as_text.messages = [{'role': 'system', 'content': as_text.text}] %}
{%- endif %}
{%- for message in messages %}
    {%- set role = 'user' if message['role'] == 'tool' else message['role'] %}
    {%- set as_text.text = message['content'] or '' %}
    {%- if message['role'] == 'tool' %}
        {%- set as_text.text = '<tool_response>' + as_text.text + '</tool_response>' %}
    {%- endif %}
    {%- for call in message['tool_calls'] or [] %}
        {%- set function = call.get('function', call) %}
        {%- set given = function['arguments'] if function['arguments'] is string else function['arguments'] | tojson %}
        {%- set written = '{"name": ' + function['name'] | tojson + ', "arguments": ' + given + '}' %}
        {%- set as_text.text = as_text.text + ('\n' if as_text.text else '') + '<tool_call>' + written + '</tool_call>' %}
    {%- endfor %}
    {%- if role != 'assistant' and as_text.messages and as_text.messages[-1]['role'] == role %}
        {%- set as_text.text = as_text.messages[-1]['content'] + '\n' + as_text.text %}
        {%- set as_text.messages = as_text.messages[:-1] %}
    {%- endif %}
    {%- set as_text.messages = as_text.messages + [{'role': role, 'content': as_text.text}] %}
{%- endfor %}
{%- set messages, tools = as_text.messages, none -%}
"""  # noqa: E501
"""Put before a template, this leaves it only plain turns of the system, the user and the assistant."""

SYSTEM_AS_TEXT = r"""{%- set as_user = namespace(messages=[]) %}
{%- for message in messages %}
    {%- if message['role'] == 'assistant' %}
        {%- set as_user.messages = as_user.messages + [message] %}
    {%- elif as_user.messages and as_user.messages[-1]['role'] == 'user' %}
        {%- set joined = as_user.messages[-1]['content'] + '\n\n' + message['content'] %}
        {%- set as_user.messages = as_user.messages[:-1] + [{'role': 'user', 'content': joined}] %}
    {%- else %}
        {%- set as_user.messages = as_user.messages + [{'role': 'user', 'content': message['content']}] %}
    {%- endif %}
{%- endfor %}
{%- set messages = as_user.messages -%}
"""


def candidates(
    tokenizer: Any, choice: str | Path | None, options: dict[str, Any]
) -> Iterator[tuple[str, str]]:
    """Each template with its description, given `data.template` and `data.template_options`."""
    for template, name in _forms(tokenizer, choice):
        yield _with_options(template, options), name
        if "enable_thinking" in template and "enable_thinking" not in options:
            yield (
                _with_options(template, options | {"enable_thinking": True}),
                f"{name}, with enable_thinking",
            )


def _forms(tokenizer: Any, choice: str | Path | None) -> Iterator[tuple[str, str]]:
    own = tokenizer.chat_template
    if choice == "plain" or not (choice or own):
        yield TOOLS_AS_TEXT + PLAIN, "trainkit's plain template"
        return
    name = "the model's own template"
    if choice:
        if not Path(choice).is_file():
            raise InputError(f"data.template is `plain` or a Jinja file, and there is no file {choice}.")
        with open_text(Path(choice), "utf-8") as file:
            own, name = file.read(), Path(choice).name
    if isinstance(own, dict):
        yield from ((own[key], f"{name}, {key}") for key in ("default", "tool_use") if key in own)
        own = own.get("default") or next(iter(own.values()))
    else:
        yield own, name
    yield TOOLS_AS_TEXT + own, f"a built-in template that puts tools and calls as text in {name}"
    yield (
        TOOLS_AS_TEXT + SYSTEM_AS_TEXT + own,
        f"a built-in template that puts system messages, tools and calls as text in {name}",
    )


def _with_options(template: str, options: dict[str, Any]) -> str:
    """The template with these variables set, unless its caller sets them."""
    lines = (f"{{%- set {key} = {key} | default({_literal(value)}) -%}}\n" for key, value in options.items())
    return "".join(lines) + template


def with_system(template: str, system: str) -> str:
    """The template with this system message for conversations that have none."""
    return (
        "{%- if messages[0]['role'] != 'system' %}\n"
        f"    {{%- set messages = [{{'role': 'system', 'content': {_literal(system)}}}] + messages %}}\n"
        "{%- endif -%}\n"
    ) + template


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
