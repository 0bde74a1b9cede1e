"""SetFit on a few examples of each class. Prints its test accuracy as JSON."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [{"text": row["text"], "label": row["category"]} for row in csv.DictReader(file)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--iterations", type=int, default=20, help="pairs of each kind for each example")
    options = parser.parse_args()

    model, test = SetFitModel.from_pretrained(options.model, device="cpu"), read(options.test)
    with tempfile.TemporaryDirectory() as scratch:
        settings = TrainingArguments(
            scratch, batch_size=16, num_iterations=options.iterations, save_strategy="no", report_to="none"
        )
        Trainer(model, settings, train_dataset=Dataset.from_list(read(options.train))).train()
    guesses = model.predict([row["text"] for row in test])
    right = sum(guess == row["label"] for guess, row in zip(guesses, test, strict=True))
    print(json.dumps({"accuracy": float(right / len(test))}))


if __name__ == "__main__":
    main()
