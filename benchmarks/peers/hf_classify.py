"""Text classification with transformers alone, set up as its guides advise. Prints its results as JSON."""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

import torch
import transformers


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Stopwatch(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *arguments, **options):
        self.ends.append(time.perf_counter())


def train(options):
    """Examples a second in the second half of the steps, with batches grouped by length."""
    rows, tokenizer = read(options.table), transformers.AutoTokenizer.from_pretrained(options.model)
    names = sorted({row["category"] for row in rows})
    examples = [
        {**tokenizer(row["text"], truncation=True), "labels": names.index(row["category"])} for row in rows
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        options.model, num_labels=len(names)
    )
    with tempfile.TemporaryDirectory() as scratch:
        settings = transformers.TrainingArguments(
            scratch,
            max_steps=options.steps,
            per_device_train_batch_size=32,
            train_sampling_strategy="group_by_length",
            use_cpu=True,
            bf16=options.bf16,
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
        )
        watch = Stopwatch()
        transformers.Trainer(
            model, settings, train_dataset=examples, processing_class=tokenizer, callbacks=[watch]
        ).train()
    half = options.steps // 2
    return {"examples_per_second": 32 * (options.steps - half) / (watch.ends[-1] - watch.ends[half - 1])}


def pipeline(options):
    dtype = torch.bfloat16 if options.bf16 else torch.float32
    classify = transformers.pipeline("text-classification", options.model, device="cpu", dtype=dtype)
    texts = [row["text"] for row in read(options.table)]
    order = range(len(texts))
    if options.sort:
        order = sorted(order, key=lambda place: len(texts[place]))
    found = classify([texts[place] for place in order], batch_size=32, truncation=True)
    labels = {place: each["label"] for place, each in zip(order, found, strict=True)}
    return {"labels": [labels[place] for place in range(len(texts))]}


def main():
    jobs = {job.__name__: job for job in (train, pipeline)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("model")
    parser.add_argument("table", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--sort", action="store_true", help="give the pipeline its texts by length")
    options = parser.parse_args()
    print(json.dumps(jobs[options.job](options)))


if __name__ == "__main__":
    main()
