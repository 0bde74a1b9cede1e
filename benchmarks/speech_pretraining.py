"""What pre-training is worth: recognition from a tenth of the transcripts, with and without it."""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import TRAINKIT, logged, measure, print_table


def train(run, *settings):
    """A run that is there already is resumed, so the study can be stopped and taken up again."""
    start = ("resume", run) if run.exists() else ("train", *settings, f"hydra.run.dir={run}")
    measure([*TRAINKIT, *start])
    return json.loads((run / "result.json").read_text())


def write_tenth(data, path, seed):
    """Every tenth clip, so that it has every speaker. Each seed takes another tenth."""
    clips = map(json.loads, (data / "train.jsonl").read_text().splitlines()[seed::10])
    path.write_text("".join(json.dumps(c | {"source": str(data / c["source"])}) + "\n" for c in clips))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.jsonl, dev.jsonl and test.jsonl")
    parser.add_argument("out", type=Path, help="a folder for the runs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    options = parser.parse_args()
    data, out = options.data.resolve(), options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    valid, test = f"data.valid={data}/dev.jsonl", f"data.test={data}/test.jsonl"
    train(out / "pretrained", "+recipe=speech_pretrain", f"data.train={data}/train.jsonl", valid)
    last = logged(out / "pretrained")[-1]
    print(", ".join(f"{key} {last[key]:g}" for key in ("step", "target_std", "prediction_std")))

    starts = {"scratch": "null", "pretrained": out / "pretrained"}
    tenths = [write_tenth(data, out / f"tenth-{seed}.jsonl", seed) for seed in range(options.seeds)]

    def fine_tune(start, seed):
        settings = f"data.train={tenths[seed]}", valid, test, f"seed={seed}", f"init_from={starts[start]}"
        return train(out / f"{start}-{seed}", "+recipe=speech_ctc", *settings)["test"]["wer"]

    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = {
            start: [pool.submit(fine_tune, start, seed) for seed in range(options.seeds)] for start in starts
        }
    errors = {start: [job.result() for job in jobs[start]] for start in starts}
    means = {start: statistics.fmean(errors[start]) for start in starts}
    rows = [
        (start, ", ".join(f"{wer:.3f}" for wer in errors[start]), f"{means[start]:.3f}") for start in starts
    ]
    print_table(["start", "test WER of each seed", "mean"], rows)
    print(f"Pre-training leaves {1 - means['pretrained'] / means['scratch']:.0%} fewer errors.")


if __name__ == "__main__":
    main()
