"""The Hugging Face `Seq2SeqTrainer` on a new Transformer. Prints its real target tokens a second as JSON."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import sentencepiece
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

SIZES = {  # layers on each side, width, feed-forward width, heads, dropout
    "tiny": (4, 128, 256, 4, 0.3),
    "base": (6, 512, 2048, 8, 0.1),
}
END = 1
ON_GPU = torch.cuda.is_available()


def marian(size, pieces):
    """The same network as trainkit's, but for biases and the place of the norms. The last id is padding."""
    layers, width, feedforward, heads, dropout = SIZES[size]
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": feedforward}
    config = transformers.MarianConfig(
        **{f"{part}_{name}": value for part in ("encoder", "decoder") for name, value in sizes.items()},
        vocab_size=pieces + 1,
        d_model=width,
        dropout=dropout,
        activation_function="relu",
        pad_token_id=pieces,
        eos_token_id=END,
        decoder_start_token_id=END,
        scale_embedding=True,
    )
    return transformers.MarianMTModel(config)


class Meter(transformers.TrainerCallback):
    def __init__(self, warmup):
        self.warmup, self.tokens = warmup, 0

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.warmup:
            int(self.tokens)  # Reading it waits for a GPU.
            self.start, self.tokens = time.perf_counter(), 0
        if state.global_step == state.max_steps:
            self.rate = int(self.tokens) / (time.perf_counter() - self.start)


def throughput(model, examples, collate, steps, warmup, **settings):
    """Train with `Seq2SeqTrainingArguments(**settings)`, timing the steps after the warm-up."""
    meter = Meter(warmup)

    class Counting(transformers.Seq2SeqTrainer):
        def training_step(self, model, inputs, *rest):
            meter.tokens += (inputs["labels"] != -100).sum()
            return super().training_step(model, inputs, *rest)

    if (
        ON_GPU
    ):  # All that the Trainer offers for speed short of compiling, and trainkit's choice of attention.
        settings |= {"bf16": True, "dataloader_num_workers": 2, "logging_nan_inf_filter": False}
        torch.backends.cuda.enable_cudnn_sdp(False)
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
        arguments = transformers.Seq2SeqTrainingArguments(folder, max_steps=steps, **quiet, **settings)
        Counting(model, arguments, collate, examples, callbacks=[meter]).train()
    return meter.rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("vocabulary", help="a SentencePiece model")
    parser.add_argument("--size", choices=SIZES, required=True)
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
    pad, model = len(pieces), marian(options.size, len(pieces))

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
