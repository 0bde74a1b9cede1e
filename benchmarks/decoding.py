"""Beam-5 decoding beside Hugging Face `generate`, in sentences a second.

Both models are untrained and of one size, and neither may end a sentence before it has `--length` tokens.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import torch
import transformers
from peers.hf_trainer import SIZES, marian
from torch.nn.utils.rnn import pad_sequence

from trainkit.engine.device import Device
from trainkit.engine.host import keep_freed_memory
from trainkit.nn.search import beam_search
from trainkit.settings import Trainer
from trainkit.tasks.seq2seq.data import TextPairs
from trainkit.tasks.seq2seq.model import Transformer

from harness import alternate, print_table, spread

BEAM = 5


def ours(model, device, length, examples):
    decoder, start, _, _ = model.begin(device.move(model.data.collate(examples)))
    found = beam_search(decoder, start, -1, length, BEAM)  # No token is the end.
    return [hypotheses[0].tokens for hypotheses in found]


def theirs(model, device, length, examples):
    pad = model.config.pad_token_id
    ids = device.move(pad_sequence([torch.tensor(e.source, dtype=torch.long) for e in examples], True, pad))
    limits = {"min_new_tokens": length, "max_new_tokens": length}
    return model.generate(ids, attention_mask=ids != pad, num_beams=BEAM, **limits)[:, 1:].tolist()


def rate(decode, model, device, length, batches):
    start = time.perf_counter()
    with torch.no_grad(), device.autocast():
        outputs = [output for batch in batches for output in decode(model, device, length, batch)]
    assert {len(output) for output in outputs} == {length}
    return len(outputs) / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.en, train.de and val.en")
    parser.add_argument("--size", choices=SIZES, default="tiny")
    parser.add_argument("--sentences", type=int, default=256)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--length", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    keep_freed_memory()
    device = Device.choose(Trainer())
    data = TextPairs(vocab_size=8000, train=options.data.resolve() / "train", source="en", target="de")
    data.fit()
    lines = (options.data / "val.en").read_text().splitlines()[: options.sentences]
    encoded = data.encode(sorted(lines, key=len))
    examples = [encoded[index] for index in range(len(encoded))]
    batches = [examples[i : i + options.batch_size] for i in range(0, len(examples), options.batch_size)]
    layers, width, feedforward, heads, _ = SIZES[options.size]
    models = {
        "generate": (theirs, marian(options.size, data.size)),
        "trainkit": (ours, Transformer(data, layers, layers, width, feedforward, heads)),
    }
    rivals = {
        name: partial(rate, decode, model.to(device.place).eval(), device, options.length, batches)
        for name, (decode, model) in models.items()
    }
    rates = {name: runs[1:] for name, runs in alternate(rivals, 1 + options.repeats).items()}  # One warms up.
    base = statistics.median(rates["generate"])
    rows = [(name, spread(runs, 1), f"{statistics.median(runs) / base:.2f}x") for name, runs in rates.items()]
    print_table([str(device), "sentences a second", "ratio"], rows)


if __name__ == "__main__":
    main()
