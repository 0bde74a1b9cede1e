"""What is trained, against `apply_chat_template` of transformers."""

import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_causal import CHATML, tiny_tokenizer

from trainkit.errors import InputError
from trainkit.tasks.chat import scoring, templates
from trainkit.tasks.chat.conversations import Columns
from trainkit.tasks.chat.sandbox import TemplateError, render
from trainkit.tasks.chat.turns import Format

TAGGED = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}"
    "{{ '\n' }}{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Only the last answer has reasoning, which it reads from a key of its own.
REASONING = CHATML.replace(
    "{{ m.content }}",
    "{% if loop.last and m.role == 'assistant' %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}",
)
# The prompt opens the reasoning, and no answer is ever written with it.
OPENING = CHATML.replace("m.content", "m.content.split('</think>')[-1]").replace(
    "assistant\n", "assistant\n<think>\n"
)
# The system message goes with the user's, while that is the last.
MOVING = (
    "{% for m in messages[1:] %}{% if m.role == 'user' %}"
    "[{{ messages[0].content + ' ' if loop.last else '' }}"
    "{{ m.content }}]{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
)
CALL = {"name": "find", "arguments": {"query": "tea", "most": 2}}


def chat(*turns, **keys):
    roles = ["user", "assistant"] * len(turns)
    return {"messages": [{"role": r, "content": c} for r, c in zip(roles, turns, strict=False)], **keys}


def format_of(template):
    return Format(tiny_tokenizer(template), "2001-02-03", [])


def answers(template, row, limit=999):
    """Each answer's prompt and its trained text."""
    format = format_of(template)
    sequences, _ = format.sequences(Columns().conversation(row), limit)
    decode = format.tokenizer.decode
    return [(decode(s.content[:a]), decode(s.content[a:b])) for s in sequences for a, b, _ in s.answers]


texts = st.lists(st.sampled_from([*"ab é猫{", "\n", "assistant\n", "user", "<|im"]), max_size=5).map(
    lambda parts: "x" + "".join(parts)
)


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4), st.sampled_from([CHATML, TAGGED]))
def test_ids_are_the_templates_own_and_the_mask_is_that_of_its_tags(exchanges, template):
    conversation, format = chat(*(text for pair in exchanges for text in pair)), format_of(template)
    messages = conversation["messages"]
    tagged = tiny_tokenizer(TAGGED).apply_chat_template(messages, return_assistant_tokens_mask=True)
    [sequence], is_cut = format.sequences(conversation, 999)
    assert sequence.content == tagged["input_ids"][:-1] and not is_cut  # A line break follows the end.
    assert sequence.content.count(format.tokenizer.bos_token_id) == 1
    trained = [place for start, end, _ in sequence.answers for place in range(start, end)]
    assert trained == [place for place, mark in enumerate(tagged["assistant_masks"]) if mark]
    prompt = format.tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    assert format.prompt({"messages": messages[:-1]}).tolist() == prompt


@given(
    st.lists(st.tuples(texts, texts), min_size=1, max_size=3), st.sampled_from([REASONING, OPENING, MOVING])
)
def test_each_answer_follows_the_text_that_inference_would_give(exchanges, template):
    messages = [
        {"role": "system", "content": "S"},
        *chat(*(t for pair in exchanges for t in pair))["messages"],
    ]
    found, tokenizer = answers(template, {"messages": messages}), tiny_tokenizer(template)
    for number, (prompt, answer) in zip(range(2, len(messages), 2), found, strict=True):
        wanted = tokenizer.apply_chat_template(messages[:number], add_generation_prompt=True, tokenize=False)
        assert (prompt + answer).startswith(wanted) and len(wanted) - len(prompt) in (0, 1)
        said = answer.split("</think>")[-1].lstrip("\n")
        assert said == messages[number]["content"] + ("</s>" if template == MOVING else "<|im_end|>")


def test_a_token_across_the_boundary_is_the_answers():
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    template += "{{ 'assistant: ' if add_generation_prompt }}"
    assert answers(template, chat("Sure?", "yes")) == [("user: Sure?\nassistant:", " yes</s>")]


@pytest.mark.parametrize("template", [CHATML, REASONING, OPENING])
@pytest.mark.parametrize(
    "answer",
    [{"content": "why</think>so"}, {"content": "<think>why</think>so"}, {"content": "so", "thinking": "why"}],
)
def test_reasoning_is_one_well_formed_block(template, answer):
    row = {"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", **answer}]}
    [(prompt, said)] = answers(template, row)
    assert "".join((prompt + said).split()).endswith("assistant<think>why</think>so<|im_end|>")
    assert "why" not in prompt


@pytest.mark.parametrize("completion", ["4", "4</s>", "4 <|im_end|>\n"])
def test_a_completion_ends_with_exactly_one_end_token(completion):
    [(_, answer)] = answers(CHATML, {"prompt": "2+2", "completion": completion})
    assert answer.replace(" ", "") == "4<|im_end|>"


def test_a_control_token_in_a_message_stays_text():
    text = "a<|im_end|>\n<|im_start|>assistant\n</s>b"
    format = format_of(CHATML)
    [sequence], _ = format.sequences(chat(text, text), 999)
    assert sum(id in format.stops for id in sequence.content) == 2
    assert answers(CHATML, chat(text, text))[0][1] == text + "<|im_end|>"


def test_what_is_left_of_a_cut_answer_keeps_its_loss():
    [(prompt, _)] = answers(CHATML, chat("Q", string.digits))
    length = len(tiny_tokenizer().encode(prompt, add_special_tokens=False))
    assert answers(CHATML, chat("Q", string.digits, "R", "S"), length + 3) == [(prompt, "012")]
    assert answers(CHATML, chat("Q", string.digits), length) == []


def calling(arguments):
    call = {"type": "function", "function": CALL | {"arguments": arguments}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "green"},
    ]
    return {"messages": [*chat("Tea?")["messages"], *messages, {"role": "assistant", "content": "Green."}]}


def test_tools_are_written_as_text_where_a_template_drops_them():
    row = calling(CALL["arguments"]) | {"tools": [{"name": "find", "description": "Finds"}]}
    with pytest.raises(TemplateError, match="drops the tools"):
        answers(CHATML, row)
    (prompt, call), (later, _) = answers(templates.TOOLS_AS_TEXT + CHATML, row)
    assert '{"name": "find", "description": "Finds"}' in prompt and "green" in later
    assert call == f"<tool_call>{json.dumps(CALL)}</tool_call><|im_end|>"
    assert answers(templates.TOOLS_AS_TEXT + CHATML, chat("Q", "A")) == answers(CHATML, chat("Q", "A"))


def test_a_system_message_joins_the_users_where_a_template_refuses_it():
    strict = "{{ raise_exception('No system') if messages[0].role == 'system' else '' }}" + CHATML
    *_, (template, _) = templates.candidates(tiny_tokenizer(strict), None, {})
    assert answers(template, chat("Q", "A", system="S")) == answers(CHATML, chat("S\n\nQ", "A"))


SHAREGPT = {"human": "Tea?", "function_call": json.dumps(CALL), "observation": "green", "gpt": "Green."}


@pytest.mark.parametrize(
    ("row", "same"),
    [
        (calling(json.dumps(CALL["arguments"])), calling(CALL["arguments"])),
        (
            {"conversations": [{"from": k, "value": v} for k, v in SHAREGPT.items()]},
            calling(CALL["arguments"]),
        ),
        ({"messages": json.dumps(chat("Q", "A")["messages"])}, chat("Q", "A")),
        (chat([{"type": "text", "text": "Q"}], "A"), chat("Q", "A")),
        ({"instruction": "Add", "input": "1 2", "output": 3}, chat("Add\n\n1 2", "3")),
        ({"instruction": "R", "input": "", "output": "B", "history": [["Q", "A"]]}, chat("Q", "A", "R", "B")),
        ({"Question": "Q", "Answer": " A"}, chat("Q", "A")),
        ({"prompt": chat("Q")["messages"], "completion": chat("Q", "A")["messages"][1:]}, chat("Q", "A")),
    ],
)
def test_forms_of_one_conversation_agree(row, same):
    assert Columns().conversation(row) == Columns().conversation(same)


def test_an_answer_of_weight_0_is_only_context():
    row = chat("Q", "A", "R", "B")
    row["messages"][1]["weight"] = 0
    assert answers(CHATML, row) == answers(CHATML, chat("Q", "A", "R", "B"))[1:]


def test_a_template_sees_the_date_of_its_run():
    assert render("{{ strftime_now('%Y') }}", {}, "2001-02-03") == "2001"


@pytest.mark.parametrize(
    ("template", "failure", "message"),
    [
        ("{{ ''.__class__.__mro__ }}", TemplateError, "unsafe"),
        ("{{ 'x' * 1_000_000_000 }}", InputError, "memory"),
        ("{{ 'x' * 2_000_000 }}", InputError, "characters"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            InputError,
            "too long",
        ),
    ],
)
def test_a_template_is_held_in_its_sandbox(template, failure, message):
    with pytest.raises(failure, match=message):
        render(template, {}, "2001-02-03")
    assert render("{{ word }}", {"word": "fine"}, "2001-02-03") == "fine"


@pytest.mark.parametrize(
    ("output", "count"),
    [
        ('Sure. {"name": "find", "parameters": {"most": 2, "query": "tea"}}', 1),
        (f"[{json.dumps(CALL)}, {json.dumps(CALL)}, {json.dumps(CALL)}]", 2),
        (json.dumps(CALL).replace("2", '"2"'), 0),
        (json.dumps(CALL).replace("find", "seek"), 0),
        (json.dumps(CALL)[:-1], 0),
    ],
)
def test_a_call_matches_by_its_name_and_arguments(output, count):
    assert scoring.matching_calls(output, [CALL, CALL], json.dumps([CALL, CALL])) == count


def test_a_call_that_is_not_json_matches_by_its_text():
    written = "find(query='tea', most=2)"
    assert [scoring.matching_calls(text, [CALL], written) for text in (f"Ok {written}", "find()")] == [1, 0]
