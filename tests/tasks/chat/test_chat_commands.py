import csv
import json
from pathlib import Path

import peft
import pyarrow
import pytest
import sacrebleu
import torch
import transformers
from omegaconf import OmegaConf
from pyarrow import parquet
from tiny_causal import CHATML, tiny_model, tiny_tokenizer

import trainkit
from trainkit.data.plan import BatchPlan
from trainkit.tasks.chat import scoring
from trainkit.tasks.chat.data import ChatData

from helpers import cli, metrics, refused, result, weights

PAIRS = {"Hi": "Hello", "2+2?": "4", "Sky?": "It is blue"}


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def user(text):
    return {"role": "user", "content": text}


def calling(text, **arguments):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    tools = [{"type": "function", "function": {"name": "f"}}]
    return {"messages": [user(text), {"role": "assistant", "tool_calls": [call]}], "tools": tools}


def arguments(rows=None, **model):
    write("rows.jsonl", rows or [{"prompt": prompt, "completion": text} for prompt, text in PAIRS.items()])
    files = "data.train=rows.jsonl", "data.valid=rows.jsonl"
    return "+recipe=chat", f"model.name={tiny_model('tiny', **model)}", *files, "model.max_output_length=70"


def overfit(*given, steps=70):
    settings = "optimizer.lr=0.02", "trainer.validate_every=100%", "trainer.log_every=100%"
    return cli("train", *given, *settings, f"trainer.max_steps={steps}", "hydra.run.dir=run")


def served(network, folder, messages, **options):
    """The answer of plain transformers, with its stop token."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", **options
    )
    settings = transformers.GenerationConfig.from_pretrained(folder)
    return tokenizer.decode(
        network.generate(**inputs, generation_config=settings)[0, inputs["input_ids"].shape[1] :]
    )


@pytest.mark.parametrize(
    ("kind", "template", "rank", "stop"),
    [
        ("llama", CHATML, 16, "<|im_end|>"),  # Its embeddings are tied.
        ("qwen3", CHATML, 16, "<|im_end|>"),
        ("gemma", CHATML, "null", "<|im_end|>"),
        ("gpt2", None, 16, "</s>"),  # which pads too
    ],
)
def test_an_overfitted_model_stops_by_itself_here_and_in_its_exports(kind, template, rank, stop):
    log = overfit(*arguments(kind=kind, template=template), f"model.lora_rank={rank}", "data.system=S")
    assert ("has no chat template" in log.out + log.err) == (template is None)
    assert result("run")["valid"]["exact_match"] == 1 and result("run")["valid"]["cut_outputs"] == 0
    model = trainkit.load("run", "trainer.precision=fp32")
    assert [record["output"] for record in model.predict(list(PAIRS))] == list(PAIRS.values())

    cli("export", "run", "merged")
    networks = {"merged": transformers.AutoModelForCausalLM.from_pretrained("merged")}
    if rank != "null":
        cli("export", "run", "adapter", "model.export_as=adapter")
        base = transformers.AutoModelForCausalLM.from_pretrained("tiny")
        networks["adapter"] = peft.PeftModel.from_pretrained(base, "adapter")
        assert all("lora_" in name or "trainable_tokens" in name for name in weights("run"))
    ids = torch.arange(250, 268)[None]
    for folder, network in networks.items():
        with torch.no_grad():
            torch.testing.assert_close(
                network(ids).logits, model.task.network(ids).logits, atol=1e-3, rtol=1e-3
            )
        assert served(network, folder, [user("Sky?")]) == f"It is blue{stop}"


def test_added_tokens_are_learned_under_lora_and_a_model_that_has_learned_needs_no_more():
    rows = [{"prompt": "Say it: <a>", "completion": "<b>!<a>"}]
    overfit(*arguments(rows, kind="qwen2"), "data.added_tokens=['<a>','<b>']")
    cli("export", "run", "merged")
    network = transformers.AutoModelForCausalLM.from_pretrained("merged")
    assert served(network, "merged", [user("Say it: <a>")]) == "<b>!<a><|im_end|>"
    assert len(transformers.AutoTokenizer.from_pretrained("merged").tokenize("<b>")) == 1

    write("plain.jsonl", [rows[0]])
    files = "data.train=plain.jsonl", "data.valid=plain.jsonl", "trainer.max_steps=1"
    log = cli("train", "+recipe=chat", "model.name=merged", *files, "hydra.run.dir=more")
    assert "does not write its chat tokens" not in log.out + log.err


def test_tool_calls_are_learned_scored_and_served():
    rows = [calling("a", x=1), calling("b", y="z")]
    log = overfit(*arguments(rows), "model.lora_rank=null", steps=120)
    assert "template drops the tools" in " ".join((log.out + log.err).split())
    assert result("run")["valid"]["tool_match"] == 1
    write("other.jsonl", [rows[0], calling("b", y="wrong")])
    assert json.loads(cli("evaluate", "run", "data.test=other.jsonl", "--json").out)["tool_match"] == 0.5

    cli("predict", "run", "--input", "rows.jsonl", "--output", "out.jsonl")
    record = json.loads(Path("out.jsonl").read_text().splitlines()[1])
    assert record["tool_calls"] == [{"name": "f", "arguments": {"y": "z"}}]
    cli("export", "run", "merged")
    network = transformers.AutoModelForCausalLM.from_pretrained("merged")
    assert served(network, "merged", [user("b")], tools=rows[1]["tools"]) == record["output"] + "<|im_end|>"


def test_calls_with_different_arguments_are_the_same_from_parquet():
    rows = [calling("a", x=1), calling("b", y="z")]
    write("rows.jsonl", rows)
    parquet.write_table(pyarrow.Table.from_pylist(rows), "rows.parquet")
    shown = []
    for file in map(Path, ("rows.jsonl", "rows.parquet")):
        data = ChatData(str(tiny_model("tiny")), train=file, valid=file)
        data.fit()
        shown.append([data.marked(example) for example in data.split("train")])
    assert shown[0] == shown[1] and '"arguments": {"y": "z"}}' in shown[1][1]
    prompt = data.encode([rows[0]])[0].turns[0].ids
    assert shown[0][0].startswith(data.decode(prompt.tolist()) + "⟦")  # `predict` passes the tools.


@pytest.mark.parametrize(("rank", "rate"), [(4, 5e-4), ("null", 5e-5)])
def test_the_rate_suits_what_trains(rank, rate):
    shown = cli("train", "+recipe=chat", f"model.lora_rank={rank}", "--cfg", "job", "--resolve").out
    assert OmegaConf.create(shown).optimizer.lr == rate


def test_rows_with_one_prompt_share_a_batch():
    write(
        "rows.jsonl", [{"prompt": "Q" * (9 * n), "completion": "A" * m} for n in (1, 2, 3) for m in (1, 90)]
    )
    data = ChatData(str(tiny_model("tiny")), train=Path("rows.jsonl"), valid=Path("rows.jsonl"), batch_size=2)
    data.fit()
    batches = BatchPlan.of(data.split("valid"), data).in_order()
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3], [4, 5]]


def test_bleu_takes_all_references_of_a_prompt_together():
    outputs = ["the cat sat on the mat", "a dog ran to the park"]
    streams = [["the cat sat on a rug", "a dog ran to a shop"], ["a cat is on the mat", "he ran to the park"]]
    answers = [scoring.Answer(n, outputs[n], stream[n], False) for stream in streams for n in (0, 1)]
    wanted = sacrebleu.corpus_bleu(outputs, streams).score
    assert scoring.scores(answers, ["bleu"], "13a", announce=False)["bleu"] == pytest.approx(wanted, abs=0.01)


def test_check_marks_the_trained_tokens():
    assert "⟦Hello<|im_end|>⟧" in cli("check", *arguments()).out


def test_a_conversation_is_remembered_and_samples_follow_the_seed():
    def dialogue(first, second):
        turns = [user(first), {"role": "assistant", "content": "Ok"}, user("Who?")]
        return {"messages": [*turns, {"role": "assistant", "content": second}]}

    overfit(*arguments([dialogue("a", "猫"), dialogue("b", "B")]), "model.lora_rank=null", steps=100)
    task = trainkit.load("run").task
    for first, second in (("a", "猫"), ("b", "B")):
        with torch.no_grad():
            answers = [list(filter(None, pieces)) for pieces in task.converse(iter([first, "Who?"]))]
        assert answers == [["O", "k"], [second]]  # The cat takes three tokens.

    Path("lines.txt").write_text("a\na\n")
    drawing = "predict", "run", "--input", "lines.txt", "model.temperature=5", "model.max_output_length=9"
    drawn = cli(*drawing).out
    assert drawn == cli(*drawing, "data.batch_size=1").out != cli(*drawing, "seed=1").out
    assert len(set(drawn.split("\n")[:2])) == 2


def test_rows_that_the_limit_leaves_no_answer_are_counted():
    rows = [{"prompt": "Q" * length, "completion": "A" * 20} for length in (1, 15, 60)]
    log = overfit(*arguments(rows), "data.max_length=45", "model.max_output_length=2", steps=1)
    said = " ".join((log.out + log.err).split())
    assert "1 of 3 train conversations reach data.max_length=45" in said and "line 3" in said
    assert "1 of 2 train conversations are cut" in said
    assert metrics("run", "train")[0]["loss"] > 0
    assert "All the train conversations" in refused("train", *arguments(rows), "data.max_length=5")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [user("Q")]}, "line 2: the conversation has no answer"),
        ({"messages": [user("Q"), {"role": "robot", "content": "A"}]}, "line 2: unknown role 'robot'"),
        ({"messages": [user([{"type": "image_url"}])]}, "line 2: a message has a part of type 'image_url'"),
        ({"messages": "Q"}, "line 2: broken JSON in messages"),
        ({"prompt": "Q", "reply": "A"}, "Set data.target"),
        ({"text": "Q"}, "line 2: found no sign of a column of messages"),
    ],
)
def test_a_bad_row_is_named(row, message):
    rows = [{"prompt": "Q", "completion": "A"}, row]
    assert message in " ".join(refused("train", *arguments(rows)).split())


def test_a_model_that_sees_ahead_is_refused():
    given = arguments()
    config = transformers.XLNetConfig(
        vocab_size=300, d_model=8, n_layer=1, n_head=1, d_inner=8, initializer_range=1.0
    )
    transformers.XLNetLMHeadModel(config).save_pretrained("tiny")
    tiny_tokenizer().save_pretrained("tiny")
    assert "lets a token see those after it" in refused("train", *given)


@pytest.mark.parametrize("above", ["", "Our FAQ\n\n", "sep=;\n", "Source;Help desk\nExported;today\n"])
def test_a_faq_under_a_title_trains_and_predicts_as_a_clean_one(above):
    Path("faq.csv").write_text(f"{above}Question;Answer\nHi;Hello\n;Nobody asked\nSky, or sea?;Blue\n")
    given = *arguments(), "data.train=faq.csv", "model.max_output_length=2"
    log = overfit(*given, steps=1)
    assert "2 train" in log.out and "1 of 3 train conversations have a blank prompt" in log.out + log.err
    cli("predict", "run", "--input", "faq.csv", "--output", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["Question"] for row in csv.DictReader(file)] == ["Hi", "", "Sky, or sea?"]
