"""Training, predicting and exporting, as a user does."""

import json
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from tiny_causal import tiny_model, tiny_tokenizer
from torch.nn import functional as F

import trainkit

from helpers import cli, refused, result, weights

RECIPE = ["train", "+recipe=language_model", "trainer.device=cpu", "trainer.precision=fp32"]
SMALL = ["model.layers=1", "model.width=32", "data.context=16", "data.batch_size=16"]
LINE = "Pack my  box\twith\n"
PROMPTS = ["Pack", "", "Pack my  box", LINE * 5 + "Pack my", "unseen 字"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scratch")
    (folder / "text.txt").write_text(LINE * 200)
    data = [f"data.train={folder / 'text.txt'}", "data.tokenizer=chars", "trainer.validate_every=100%"]
    cli(*RECIPE, *SMALL, *data, "trainer.max_steps=90", f"hydra.run.dir={folder / 'run'}")
    return folder / "run"


def outputs(run, prompts, *overrides):
    return [record["output"] for record in trainkit.load(run, *overrides).predict(prompts)]


def optimizer(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())["optimizer"]


def test_it_goes_on_with_what_it_learned_past_its_context(run):
    written = outputs(run, ["Pack", LINE * 5 + "Pack my"], "model.max_output_length=40")
    assert written == [(LINE * 9)[4:44], (LINE * 9)[7:47]]
    assert optimizer(run)["_target_"].endswith("Muon")


def test_only_an_alphabet_gets_a_table_of_ngrams(run):
    Path("text.txt").write_text(LINE * 20)
    cli(*RECIPE, *SMALL, "data.train=text.txt", "trainer.max_steps=1", "hydra.run.dir=subwords")
    assert weights(run)["ngrams.weight"].any() and "ngrams.weight" not in weights("subwords")


def test_a_batch_gives_what_each_input_gives_alone(run):
    model = trainkit.load(run, "model.max_output_length=20")
    assert model.predict(PROMPTS) == [model.predict([prompt])[0] for prompt in PROMPTS]


def test_sampling_is_seeded_whatever_the_batch(run):
    drawing = ["model.temperature=3", "model.max_output_length=20"]
    drawn = outputs(run, ["Pack"] * 9, *drawing)
    assert len(set(drawn)) == 9 and drawn == outputs(run, ["Pack"] * 9, *drawing, "data.batch_size=1")


def test_an_export_predicts_and_evaluates_as_its_run(run):
    cli("export", run, "export")
    short = "model.max_output_length=8"
    assert outputs("export", PROMPTS, short) == outputs(run, PROMPTS, short)
    Path("test.txt").write_text(LINE * 3)
    assert trainkit.evaluate("export", "data.test=test.txt") == trainkit.evaluate(run, "data.test=test.txt")


def test_init_from_keeps_the_vocabulary_and_the_weights(run):
    Path("more.txt").write_text(LINE * 99 + "and new letters")
    more = [f"init_from={run}", "data.train=more.txt", "optimizer.lr=1e-9", "trainer.max_steps=1"]
    cli(*RECIPE, *SMALL, *more, "hydra.run.dir=more")
    assert outputs("more", ["Pack"], "model.max_output_length=9") == [LINE[4:13]]


@pytest.mark.parametrize(
    ("kind", "rank", "rate"), [("llama", 4, 5e-4), ("gpt2", "null", 5e-5), ("soft_caps", "null", 5e-5)]
)
def test_transformers_opens_an_export_and_agrees(kind, rank, rate):
    Path("text.txt").write_text(LINE * 20)
    Path("valid.txt").write_text(valid := "A </s> box.")
    model = [f"model.name={tiny_model('tiny', kind)}", f"model.lora_rank={rank}", "model.max_output_length=6"]
    data = ["data.train=text.txt", "data.valid=valid.txt", "data.context=32"]
    cli(*RECIPE, *model, *data, "trainer.max_steps=2", "trainer.validate_every=2", "hydra.run.dir=run")
    assert optimizer("run")["_target_"].endswith("AdamW") and optimizer("run")["lr"] == rate
    cli("export", "run", "export")

    network = transformers.AutoModelForCausalLM.from_pretrained("export")
    tokenizer = transformers.AutoTokenizer.from_pretrained("export")
    ids = torch.tensor([*tokenizer(valid, split_special_tokens=True).input_ids, tokenizer.eos_token_id])
    loss, before = (
        F.cross_entropy(each(ids[None, :-1]).logits[0], ids[1:]).item()
        for each in (network, transformers.AutoModelForCausalLM.from_pretrained("tiny"))
    )
    assert result("run")["valid"]["loss"] == pytest.approx(loss, abs=1e-4) != before

    prompts, expected = ["Pack my", "A", ""], []
    for prompt in prompts:
        given = tokenizer(prompt, return_tensors="pt")
        new = network.generate(**given)[0, given.input_ids.shape[1] :]
        expected.append(tokenizer.decode(new, skip_special_tokens=True))
    assert outputs("run", prompts) == outputs("export", prompts) == expected


def test_a_pretrained_model_writes_past_its_positions():
    name = tiny_model("tiny", "gpt2")
    Path("text.txt").write_text(LINE * 20)
    arguments = [f"model.name={name}", "data.train=text.txt", "data.context=8", "trainer.max_steps=1"]
    cli(*RECIPE, *arguments, "hydra.run.dir=run")
    Path("long.jsonl").write_text("".join(json.dumps({"text": "x" * n}) + "\n" for n in (509, 600)))
    cli("predict", "run", "--input", "long.jsonl", "--output", "out.jsonl", "model.max_output_length=8")
    records = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [len(record["output"]) > 3 for record in records] == [True, True]


def test_a_model_that_is_not_causal_is_refused():
    transformers.BertConfig().save_pretrained("bert")
    tiny_tokenizer().save_pretrained("bert")
    assert "not a causal language model" in refused(*RECIPE, "model.name=bert")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.width=8", "has its own size"),
        ("data.tokenizer=chars", "has its own tokenizer"),
        ("data.context=999", "has only 512 positions"),
    ],
)
def test_keys_that_do_not_suit_a_pretrained_model_are_refused(override, message):
    assert message in refused(*RECIPE, f"model.name={tiny_model('tiny')}", override)


def test_lora_needs_a_pretrained_model():
    assert "needs a pretrained model" in refused(*RECIPE, "model.lora_rank=4")
