"""The Hugging Face `Seq2SeqTrainer` on Transformer-Tiny. Prints its real target tokens a second as JSON."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import sentencepiece
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence


class Meter(transformers.TrainerCallback):
    def __init__(self, warmup):
        self.warmup, self.tokens = warmup, 0

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.warmup:
            self.start, self.tokens = time.perf_counter(), 0
        self.end = time.perf_counter()


def throughput(model, examples, collate, steps, warmup, **settings):
    """Train with `Seq2SeqTrainingArguments(**settings)`, timing the steps after the warm-up."""
    meter = Meter(warmup)

    class Counting(transformers.Seq2SeqTrainer):
        def training_step(self, model, inputs, *rest):
            meter.tokens += int((inputs["labels"] != -100).sum())
            return super().training_step(model, inputs, *rest)

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        arguments = transformers.Seq2SeqTrainingArguments(folder, max_steps=steps, **quiet, **settings)
        Counting(model, arguments, collate, examples, callbacks=[meter]).train()
    return meter.tokens / (meter.end - meter.start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("vocabulary", help="a SentencePiece model")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--warmup", type=int, required=True)
    parser.add_argument("--grouped", action="store_true")
    options = parser.parse_args()

    pieces = sentencepiece.SentencePieceProcessor(options.vocabulary)
    sides = [
        pieces.encode(p.read_text().splitlines(), add_eos=True) for p in (options.source, options.target)
    ]
    examples = [{"input_ids": source, "labels": target} for source, target in zip(*sides, strict=True)]
    pad, end = len(pieces), pieces.eos_id()
    sizes = {"layers": 4, "attention_heads": 4, "ffn_dim": 256}
    config = transformers.MarianConfig(
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
        vocab_size=pad + 1,
        d_model=128,
        dropout=0.3,
        activation_function="relu",
        pad_token_id=pad,
        eos_token_id=end,
        decoder_start_token_id=end,
        scale_embedding=True,
    )
    model = transformers.MarianMTModel(config)

    def collate(batch):
        def padded(key, value):
            return pad_sequence([torch.tensor(example[key]) for example in batch], True, value)

        ids, labels = padded("input_ids", pad), padded("labels", -100)
        previous = model.prepare_decoder_input_ids_from_labels(labels)
        return {
            "input_ids": ids,
            "attention_mask": ids != pad,
            "labels": labels,
            "decoder_input_ids": previous,
        }

    rate = throughput(
        *(model, examples, collate, options.steps, options.warmup),
        per_device_train_batch_size=options.batch_size,
        label_smoothing_factor=0.1,
        train_sampling_strategy="group_by_length" if options.grouped else "random",
    )
    print(json.dumps({"tokens_per_second": rate}))


if __name__ == "__main__":
    main()
