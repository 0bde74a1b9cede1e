"""The recipe as users run it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tasks.huggingface.tiny import tiny_model
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

from trainkit.engine.learner import Learner

from helpers import assert_same_run, cli, metrics, refused, result, weights

TEXTS = ["The dog sees the old cat.", "The man", "The teacher loves the tired horse and the bird."]
LORA = "model.lora_rank=2"


def arguments(model, run, *overrides):
    return [
        *("train", "+recipe=hf_seq2seq", f"model.name={model}", f"hydra.run.dir={run}", "trainer.device=cpu"),
        *("trainer.max_steps=4", "trainer.log_every=1", "trainer.validate_every=100%", "optimizer.lr=0.02"),
        *("trainer.validate_examples=4", "model.max_output_length=8", "data.batch_size=8", *overrides),
    ]


def own_data(rows=None):
    rows = rows or [
        {"context": f"The {a} sees the {b}.", "response": f"Der {b} und der {a}"}
        for a in ("dog", "cat", "bird", "horse", "man")
        for b in ("Hund", "Katze", "Pferd", "Kind")
    ]
    Path("chat.json").write_text(json.dumps(rows))
    return "data.train=chat.json", "data.valid=chat.json", "data.source=context", "data.target=response"


def predict(directory, *overrides):
    Path("inputs.txt").write_text("\n".join(TEXTS))
    cli("predict", directory, "--input", "inputs.txt", "--output", "outputs.jsonl", *overrides)
    return [json.loads(line) for line in Path("outputs.jsonl").read_text().splitlines()]


def crash(monkeypatch, step, command):
    apply = Learner.apply
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "apply", lambda self, now: 1 / 0 if now == step else apply(self, now))
        cli(*command)


def test_the_sample_is_learned_and_scored(tiny):
    shown = cli(*arguments(tiny(), "run", "trainer.max_steps=30"))
    losses = [row["loss"] for row in metrics("run", "train")]
    assert losses[-1] < losses[0] - 1
    assert {"perplexity", "bleu", "chrf", "rouge1", "rouge2", "rougeL"} <= result("run")["test"].keys()
    assert "sample" in shown.out + shown.err


@pytest.mark.parametrize("overrides", [[], [LORA], ["model.gradient_checkpointing=true"]])
@pytest.mark.parametrize("save_every", [2, 100], ids=["after a checkpoint", "before any checkpoint"])
def test_resume_is_exact(tiny, monkeypatch, overrides, save_every):
    overrides = *overrides, *own_data(), f"trainer.save_every={save_every}"
    cli(*arguments(tiny("flan"), "whole", *overrides))
    crash(monkeypatch, 4, arguments(tiny("flan"), "broken", *overrides))
    cli("resume", "broken")
    assert_same_run("whole", "broken")


def test_starting_over_from_changed_weights_is_refused(monkeypatch):
    crash(monkeypatch, 1, arguments(tiny_model("base"), "run"))
    shutil.rmtree("run/checkpoints", ignore_errors=True)
    tiny_model("base", seed=1)
    assert "have changed since this run began" in refused("resume", "run")


@pytest.mark.parametrize("kind", ["t5", "flan", "bart"])
@pytest.mark.parametrize("overrides", [[], [LORA]])
def test_an_export_opens_in_transformers_and_in_trainkit_without_its_base(kind, overrides):
    cli(*arguments(tiny_model("base", kind), "run", *own_data(), "data.prefix=do:", *overrides))
    if not overrides:  # Only adapters need their base.
        shutil.rmtree("base")
    records, scores = predict("run"), cli("evaluate", "run", "--json").out
    cli("export", "run", "first")
    shutil.rmtree("base", ignore_errors=True)
    cli("export", "first", "export")
    shutil.rmtree("run")
    assert predict("export") == records
    assert cli("evaluate", "export", "--json").out == scores

    model, report = AutoModelForSeq2SeqLM.from_pretrained("export", output_loading_info=True)
    tokenizer = AutoTokenizer.from_pretrained("export")
    assert not any(report.values())
    for text, record in zip(TEXTS, records, strict=True):
        inputs = tokenizer(f"do: {text}", return_tensors="pt")
        found = model.generate(**inputs, return_dict_in_generate=True, output_scores=True)
        assert tokenizer.decode(found.sequences[0], skip_special_tokens=True).strip() == record["output"]
        assert found.sequences_scores.item() == pytest.approx(record["score"], abs=1e-4)


@pytest.mark.parametrize("overrides", [[], [LORA]])
def test_training_goes_on_from_an_export_and_a_changed_base_has_no_say(overrides):
    still = *own_data(), "optimizer.lr=1e-12"
    cli(*arguments(tiny_model("base"), "run", *own_data(), *overrides))
    cli("export", "run", "export")
    tiny_model("base", seed=1)
    cli(*arguments("base", "continued", *still, *overrides, "init_from=export"))
    cli(*arguments("export", "as-base", *still))
    for run in ("continued", "as-base"):
        assert result(run)["valid"]["loss"] == pytest.approx(result("run")["valid"]["loss"], abs=1e-4)


def test_the_base_of_adapters_may_move_but_not_change():
    cli(*arguments(tiny_model("base"), "run", *own_data(), LORA))
    records = predict("run")
    assert [path.name for path in Path("run/model").rglob("*.safetensors")] == ["model.safetensors"]
    shutil.move("base", "moved")
    assert "give model.name" in refused("evaluate", "run")
    assert predict("run", "model.name=moved") == records
    tiny_model("base", seed=1)
    assert "have changed since this run began" in refused("evaluate", "run")
    assert "have changed since this run began" in refused("evaluate", "run", "model.name=./base")


def test_init_from_names_the_settings_that_it_needs(tiny):
    cli(*arguments(tiny(), "run", *own_data(), LORA, "model.lora_targets=[q,v]"))
    message = refused(*arguments(tiny("flan"), "next", "init_from=run"))
    assert f"Add model.name={tiny()} model.lora_rank=2 model.lora_targets=[q,v]," in message


def test_lora_trains_and_stores_only_the_chosen_adapters(tiny):
    cli(*arguments(tiny(), "run", *own_data(), LORA, "model.lora_targets=[q,EncDecAttention.v]"))
    cli("export", "run", "export")
    assert {name.split(".")[-3] for name in weights("run")} == {"lora_A", "lora_B"}
    [checkpoint] = Path("run/checkpoints").glob("*/model.safetensors")
    assert load_file(checkpoint).keys() == weights("run").keys()

    before, after = load_file(tiny() / "model.safetensors"), load_file("export/model.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.endswith((".q.weight", "EncDecAttention.v.weight"))}


def test_cut_texts_and_unwritable_characters_are_counted(tiny):
    rows = [{"context": "a" * n, "response": "x{y} <b {"} for n in (3, 5, 30, 40)]
    shown = cli(*arguments(tiny(), "run", *own_data(rows), "data.max_source_length=16"))
    text = shown.out + shown.err
    assert "2 of 4 train pairs" in text and "4 train, 4 valid" in text
    assert "'{' (8), '}' (4), '<' (4)" in text


def test_any_of_several_references_is_a_right_answer(tiny):
    cli(*arguments(tiny(), "run", *own_data(), "trainer.max_steps=30"))
    rows = [{"context": r["input"], "response": ["zzz", r["output"]]} for r in predict("run")]
    Path("test.json").write_text(json.dumps(rows))
    scores = json.loads(cli("evaluate", "run", "data.test=test.json", "--json").out)
    assert (scores["exact_match"], scores["rouge1"]) == (1, 100)


def test_the_real_t5_small_translates_and_learns():
    rows = [{"context": "The house is wonderful.", "response": "Das Haus ist wunderbar."}]
    overrides = *own_data(rows), "data.prefix=translate English to German:", "optimizer.lr=1e-4", LORA
    cli(*arguments("google-t5/t5-small", "run", *overrides, "trainer.max_steps=1"))
    assert result("run")["valid"]["exact_match"] == 1

    base = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    batch = AutoTokenizer.from_pretrained("google-t5/t5-small")(
        "translate English to German: The house is wonderful.",
        text_target="Das Haus ist wunderbar.",
        return_tensors="pt",
    )
    assert 0 < base(**batch).loss.item() - result("run")["valid"]["loss"] < 0.05


@pytest.mark.filterwarnings("ignore:'pin_memory'")
def test_the_weights_are_those_that_seq2seq_trainer_reaches(tiny):
    """With all pairs in one batch and no dropout, nothing is left to chance."""
    settings = "model.dropout=0", "data.batch_size=20", "scheduler=constant", "scheduler.warmup=0"
    cli(*arguments(tiny(), "run", *own_data(), *settings, "optimizer.weight_decay=0", "optimizer.lr=0.003"))

    model = AutoModelForSeq2SeqLM.from_pretrained(tiny(), dropout_rate=0.0)
    tokenizer = AutoTokenizer.from_pretrained(tiny())
    rows = json.loads(Path("chat.json").read_text())
    pairs = [tokenizer(row["context"], text_target=row["response"]) for row in rows]
    settings = {"learning_rate": 0.003, "adam_beta2": 0.98, "lr_scheduler_type": "constant", "use_cpu": True}
    settings = Seq2SeqTrainingArguments("peer", max_steps=4, per_device_train_batch_size=20, **settings)
    Seq2SeqTrainer(model, settings, DataCollatorForSeq2Seq(tokenizer), pairs).train()
    torch.testing.assert_close(weights("run"), dict(model.named_parameters()), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "overrides", [["trainer.strategy=fsdp"], [LORA, "model.gradient_checkpointing=true"]]
)
def test_two_processes_learn_what_one_does(tiny, overrides):
    overrides = *overrides, *own_data(), "model.dropout=0", "optimizer=sgd"
    cli(*arguments(tiny(), "one", *overrides))
    cli(*arguments(tiny(), "two", *overrides, "trainer.processes=2"))
    torch.testing.assert_close(weights("two"), weights("one"), rtol=0, atol=1e-5)
