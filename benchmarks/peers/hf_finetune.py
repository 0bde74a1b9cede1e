"""The Hugging Face `Seq2SeqTrainer` fine-tuning a pretrained model on pairs. Prints its results as JSON."""

import argparse
import json
import random
from pathlib import Path

import torch
import transformers
from hf_trainer import throughput
from transformers.trainer_pt_utils import LengthGroupedSampler

# Those of the hf_seq2seq recipe, without a warm-up of the rate.
SETTINGS = {"learning_rate": 3e-4, "adam_beta2": 0.98, "weight_decay": 0.01}


def read(path, tokenizer, prefix):
    rows = [json.loads(line) for line in path.read_text().split("\n") if line]
    sources = tokenizer([f"{prefix} {row['source']}" for row in rows], truncation=True, max_length=512)
    targets = tokenizer(text_target=[row["target"] for row in rows], truncation=True, max_length=128)
    pairs = zip(sources.input_ids, targets.input_ids, strict=True)
    return [{"input_ids": source, "labels": target} for source, target in pairs]


def draw(examples, size, steps, grouped):
    """Batches at random from a whole epoch. The first of a grouped epoch are its longest, and slowest."""
    lengths = [len(example["input_ids"]) for example in examples]
    order = list(LengthGroupedSampler(size, lengths=lengths) if grouped else torch.randperm(len(examples)))
    starts = random.sample(range(0, len(order) - size + 1, size), steps)
    return [examples[index] for start in starts for index in order[start : start + size]]


def count(examples, *keys):
    return sum(len(example[key]) for example in examples for key in keys)


@torch.no_grad()
def loss_per_token(model, examples, collate):
    total = sum(
        model.eval()(**collate([one]).to(model.device)).loss.item() * len(one["labels"]) for one in examples
    )
    return total / count(examples, "labels")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("train", type=Path, help="JSON lines with source and target")
    parser.add_argument("--valid", type=Path)
    parser.add_argument("--prefix", required=True)
    for name in ("--batch-size", "--steps", "--warmup", "--seed"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--grouped", action="store_true")
    options = parser.parse_args()

    transformers.set_seed(options.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model)
    collate = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    examples = read(options.train, tokenizer, options.prefix)
    examples = draw(examples, options.batch_size, options.steps, options.grouped)
    rate = throughput(
        *(model, examples, collate, options.steps, options.warmup),
        per_device_train_batch_size=options.batch_size,
        train_sampling_strategy="sequential",
        seed=options.seed,
        **SETTINGS,
    )
    timed = examples[options.warmup * options.batch_size :]
    results = {"tokens_per_second": rate * count(timed, "input_ids", "labels") / count(timed, "labels")}
    if options.valid:
        results["loss"] = loss_per_token(model, read(options.valid, tokenizer, options.prefix), collate)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
