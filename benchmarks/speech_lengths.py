"""Very short and very long audio, both made from AN4: single words at 8 kHz, and an hour in one file."""

import argparse
import json
import tempfile
from pathlib import Path

import jiwer
import numpy as np
import soundfile
import soxr

from harness import TRAINKIT, measure, print_table

RATE, FRAME = 16_000, 160


def clips(manifest):
    for clip in map(json.loads, manifest.read_text().splitlines()):
        yield soundfile.read(manifest.parent / clip["source"], dtype="float32")[0], clip["target"]


def bursts(wave):
    """The stretches of at least 0.2 s whose level is within 22 dB of the loudest, with 50 ms on each side."""
    power = np.convolve(wave[: len(wave) // FRAME * FRAME].reshape(-1, FRAME).var(1), np.ones(5), "same")
    edges = np.flatnonzero(np.diff(power > power.max() / 160, prepend=False, append=False)).reshape(-1, 2)
    return [wave[max(0, start - 5) * FRAME : (end + 5) * FRAME] for start, end in edges if end - start >= 20]


def words(data, scratch):
    """Train with the defaults on the clips that fall into as many bursts as they have words."""
    splits = {"train": "train", "valid": "dev", "test": "test"}
    for split, name in splits.items():
        rows = ["source,target"]
        for wave, text in clips(data / f"{name}.jsonl"):
            if len(parts := bursts(wave)) == len(text.split()):
                for part, word in zip(parts, text.split(), strict=True):
                    soundfile.write(
                        scratch / f"{split}{len(rows)}.wav", soxr.resample(part, RATE, 8000), 8000
                    )
                    rows.append(f"{split}{len(rows)}.wav,{word}")
        (scratch / f"{split}.csv").write_text("\n".join(rows))
        print(f"{len(rows) - 1} {split} words")
    files = [f"data.{split}={scratch}/{split}.csv" for split in splits]
    measure([*TRAINKIT, "train", "+recipe=speech_ctc", *files, f"hydra.run.dir={scratch}/run"])
    print((scratch / "run" / "result.json").read_text())


def hour(data, scratch, run):
    """Transcribe the test clips joined end to end, once and then over and over."""
    waves, texts = zip(*clips(data / "test.jsonl"), strict=True)
    joined, rows = np.concatenate(waves), []
    for copies in (1, -(-3600 * RATE // len(joined))):
        soundfile.write(scratch / "long.flac", np.tile(joined, copies), RATE)
        done = measure([*TRAINKIT, "predict", run, "--input", scratch / "long.flac"])
        wer = jiwer.wer(" ".join(texts * copies), done.output)
        minutes = copies * len(joined) / RATE / 60
        rows.append((f"{minutes:.0f}", f"{wer:.3f}", f"{done.seconds:.1f}", f"{done.peak_bytes / 1e6:.0f}"))
    print_table(["minutes", "WER", "whole process, s", "peak MB"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.jsonl, dev.jsonl and test.jsonl")
    parser.add_argument("--run", type=Path, help="transcribe an hour with this; without it, train on words")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.run:
            hour(options.data, Path(scratch), options.run)
        else:
            words(options.data, Path(scratch))


if __name__ == "__main__":
    main()
