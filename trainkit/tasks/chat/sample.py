"""The made-up conversations that the recipe trains on when it is given none."""

import json
import random
from pathlib import Path

from trainkit.data.base import SplitName
from trainkit.data.cache import cached

PRICES = {"a baguette": 3, "a croissant": 2, "a rye loaf": 5}
PRICE_QUESTIONS = "How much is {}?", "What does {} cost?", "Price of {}, please.", "What do I pay for {}?"
DAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
HOUR_QUESTIONS = (
    "Are you open on {}?",
    "When do you open on {}?",
    "What are your hours on {}?",
    "Can I come on {}?",
)


def sample_files() -> dict[SplitName, Path]:
    folder = cached("chat-sample-1", None, _write)
    return {"train": folder / "train.jsonl", "valid": folder / "valid.jsonl", "test": folder / "test.jsonl"}


def _write(folder: Path) -> None:
    facts = [
        (PRICE_QUESTIONS, item, f"{item.capitalize()} is {price} euros.") for item, price in PRICES.items()
    ]
    for day in DAYS:
        facts.append(
            (HOUR_QUESTIONS, day, f"On {day} we {'are closed' if day == 'Sunday' else 'open at 7'}.")
        )
    rows: dict[str, list[str]] = {"train": [], "valid": [], "test": []}
    generator = random.Random(0)
    for number, (questions, subject, answer) in enumerate(facts):
        held_out = generator.choice(
            questions
        )  # Each fact is asked about in words that it was not learned in.
        for question in questions:
            turns = {"user": question.format(subject), "assistant": answer}
            messages = [{"role": role, "content": content} for role, content in turns.items()]
            split = ("valid", "test")[number % 2] if question == held_out else "train"
            rows[split].append(json.dumps({"messages": messages}) + "\n")
    for split, lines in rows.items():
        (folder / f"{split}.jsonl").write_text("".join(lines))
