"""Tiny random encoders and image networks, and small data sets for them."""

import csv
import json
import random
import string
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
lazy import timm

TOPICS = {"fruit": "abcd", "tool": "klmn", "town": "wxyz"}
COLOURS = {"blue": (0, 0, 160), "green": (0, 160, 0), "red": (160, 0, 0)}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TEXT_SIZES = {"distilbert": {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16}}


def tiny_encoder(folder, kind="bert"):
    """It spells every word, letter by letter."""
    tokens = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    tokens += [f"##{letter}" for letter in string.ascii_lowercase]
    tokenizer = transformers.BertTokenizer(vocab={token: place for place, token in enumerate(tokens)})
    if kind != "bert":
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    sizes = TEXT_SIZES.get(kind, SIZES) | {
        "vocab_size": len(tokens),
        "pad_token_id": 1,
        "max_position_embeddings": 64,
    }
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


def tiny_vision(folder, kind="dinov2"):
    torch.manual_seed(0)
    if kind == "timm":
        arguments = {"channels": [8, 8, 8, 8], "layers": [1, 1, 1, 1]}
        network = timm.create_model("resnet18", **arguments)
        network.pretrained_cfg["input_size"] = 3, 32, 32
        timm.models._hub.save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    else:
        config = transformers.AutoConfig.for_model(kind, image_size=28, patch_size=14, **SIZES)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 28, "width": 28}}
        transformers.BitImageProcessor(**sizes).save_pretrained(folder)
    return Path(folder).absolute()


def class_folders(root, count, seed=0):
    """Noise in each class's colour."""
    chance = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        Path(root, name).mkdir(parents=True)
        for number in range(count):
            pixels = colour + chance.integers(0, 90, (40, 56, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(Path(root, name, f"{number}.png"))
    return Path(root)
