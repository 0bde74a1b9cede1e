"""Made-up speech, for a recipe that is given none: words of vowels and hisses, in voices of any pitch."""

import json
from pathlib import Path

import numpy as np
import soundfile

from trainkit.data.cache import cached
from trainkit.tasks.speech.audio import Wave

RATE = 8000
FORMANTS = {"a": (800, 1250), "e": (500, 1900), "i": (280, 2400), "o": (480, 850), "u": (300, 750)}  # Hz
WORDS = ["ai", "au", "ia", "oi", "sea", "so", "sui", "us"]
SIZES = {"train": 200, "valid": 24, "test": 24}


def sample_folder() -> Path:
    """It holds a manifest for each split."""
    return cached("speech-sample-1", None, _write)


def say(text: str, random: np.random.Generator) -> Wave:
    pitch, tract = random.uniform(100, 220), random.uniform(0.92, 1.08)
    harmonics = np.arange(pitch, RATE / 2, pitch, dtype=np.float32)
    parts = []
    for letter in f" {text} ":
        time = np.arange(round(RATE * random.uniform(0.08, 0.14)), dtype=np.float32) / RATE
        if letter in FORMANTS:
            gains = sum(1 / (1 + ((harmonics - tract * peak) / 90) ** 2) for peak in FORMANTS[letter])
            part = (np.sin(2 * np.pi * time[:, None] * harmonics) * gains).sum(1)
        else:
            part = np.diff(random.normal(size=len(time) + 1)) * (0.3 if letter == "s" else 0)
        parts.append(part * np.hanning(len(time)) ** 0.3)
    wave = np.concatenate(parts)
    return (0.1 * wave + random.normal(0, 0.001, len(wave))).astype(np.float32)


def _write(folder: Path) -> None:
    random = np.random.default_rng(0)
    for split, size in SIZES.items():
        with (folder / f"{split}.jsonl").open("w") as manifest:
            for number in range(size):
                name, text = f"{split}-{number}.wav", " ".join(random.choice(WORDS, random.integers(1, 5)))
                soundfile.write(folder / name, say(text, random), RATE)
                print(json.dumps({"source": name, "target": text}), file=manifest)
