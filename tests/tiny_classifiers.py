"""Tiny random encoders and image networks, and small data sets for them."""

import csv
import json
import random
import string
from pathlib import Path

import torch
import transformers

TOPICS = {"fruit": "abcd", "tool": "klmn", "town": "wxyz"}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TEXT_SIZES = {"distilbert": {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16}}


def tiny_encoder(folder, kind="bert"):
    """It spells every word, letter by letter."""
    tokens = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    tokens += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer(vocab={token: place for place, token in enumerate(tokens)})
    if kind != "bert":
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    sizes = TEXT_SIZES.get(kind, SIZES) | {"vocab_size": len(tokens), "pad_token_id": 1}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.2, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder).absolute()


def table(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return name


def json_lines(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def topic_rows(count, seed=0):
    """Texts with their topics, which their letters give away."""
    chance, names = random.Random(seed), list(TOPICS)
    labels = [names[number % len(names)] for number in range(count)]
    return [(" ".join(chance.choices(TOPICS[label], k=chance.randint(4, 9))), label) for label in labels]
