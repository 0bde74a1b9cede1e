"""The two programs of docs/porting.md."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from matplotlib.image import imread, imsave

import trainkit

from helpers import ROOT, cli, result

PAGE = (ROOT / "docs/porting.md").read_text()


@pytest.fixture(autouse=True)
def programs(in_empty_folder):
    for name, source in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(source)


def quoted(start):
    """The overrides that the page gives after these words."""
    return re.search(rf"`({re.escape(start)}[^`]*)`", PAGE)[1].split()


def test_the_autoencoder_learns_and_shows_its_pictures():
    Path("FOLDER/all").mkdir(parents=True)
    for number, colour in enumerate(np.random.default_rng(0).random((40, 3))):
        imsave(f"FOLDER/all/{number}.png", np.broadcast_to(colour, (16, 16, 3)))
    settings = *quoted("model._target_=autoencoder"), *quoted("optimizer=adam"), "trainer.max_steps=60"
    out = cli("train", *settings, "optimizer.lr=0.003", "trainer.validate_every=60", "hydra.run.dir=run").out
    assert result("run")["valid"]["loss"] < 1 / 12 and "tensor(" not in out  # the variance of a colour

    model = trainkit.load("run")
    valid = model.data.split("valid")
    images = torch.stack([image for image, _ in valid])
    codes = [record["output"] for record in model.predict(valid)]
    torch.testing.assert_close(torch.tensor(codes), model.task.encoder(images))
    assert imread("run/reports/valid-reconstructions.png").shape[:2] == (32, 4 * 16 + 3 * 2)


def test_the_custom_loss_trains_the_weights_that_the_trainer_does():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very"]
    tokenizer = transformers.BertTokenizer({word: place for place, word in enumerate(words)})
    tokenizer.save_pretrained("MODEL")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    no_chance = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(vocab_size=len(words), **sizes, **no_chance)
    theirs = transformers.BertForSequenceClassification(config)
    theirs.save_pretrained("MODEL")
    rows = [("very " * n + word, word) for n in range(4) for word in ("bad", "good", "good")]
    Path("FILE").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))

    def focal(outputs, labels, num_items_in_batch):
        right = outputs.logits.softmax(1)[range(len(labels)), labels]
        return -((1 - right) ** 2 * right.log()).sum() / num_items_in_batch

    arguments = transformers.TrainingArguments(
        max_steps=4, per_device_train_batch_size=6, gradient_accumulation_steps=2, use_cpu=True
    )
    examples = [{**tokenizer(text), "labels": int(label == "good")} for text, label in rows]
    transformers.Trainer(
        theirs, arguments, train_dataset=examples, processing_class=tokenizer, compute_loss_func=focal
    ).train()

    settings = *quoted("model._target_=focal"), *quoted("optimizer.lr=5e-5"), "data.valid=FILE"
    mapped = "trainer.max_steps=4", "data.batch_size=12", "trainer.micro_batches=2", "trainer.device=cpu"
    cli("train", *settings, *mapped, "trainer.monitor=null", "hydra.run.dir=run")
    ours = trainkit.load("run", "trainer.device=cpu")
    torch.testing.assert_close(ours.task.net.state_dict(), theirs.state_dict(), rtol=0, atol=2e-6)
    best = theirs(**tokenizer("very good", return_tensors="pt")).logits.argmax()
    assert ours.predict(["very good"]) == [{"output": ["bad", "good"][best]}]
