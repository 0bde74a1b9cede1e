"""CTC training on AN4: trainkit beside SpeechBrain, in seconds of audio trained a second."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

import soundfile

from harness import PEERS, TRAINKIT, alternate, logged, measure, print_table, spread


def ours(data, scratch, optimizer):
    """One epoch, which holds every clip once. Its first steps, which are the slowest, are timed too."""
    run = Path(tempfile.mkdtemp(dir=scratch))
    measured = measure(
        [
            *(*TRAINKIT, "train", "+recipe=speech_ctc", f"optimizer={optimizer}", f"hydra.run.dir={run}"),
            *(f"data.train={data}/train.jsonl", f"data.valid={data}/dev.jsonl", "trainer.max_epochs=1"),
            *("trainer.log_every=100%", "trainer.validate_every=100%", "trainer.device=cpu"),
        ]
    )
    (row,) = logged(run)
    clips = map(json.loads, (data / "train.jsonl").read_text().splitlines())
    audio = sum(soundfile.info(data / clip["source"]).duration for clip in clips)
    steps_per_second = row["speed/steps_per_second"]
    waiting = row["speed/data_ms"] / 1000 * steps_per_second
    return {
        "rate": audio * steps_per_second / row["step"],
        "measured": measured,
        "waiting": waiting,
        "run": run,
    }


def theirs(python, like, front):
    measured = measure([python, PEERS / "speechbrain_ctc.py", like, "--front", front])
    return {"rate": measured.report()["audio_per_second"], "measured": measured}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.jsonl and dev.jsonl, at 16 kHz")
    parser.add_argument("python", help="the interpreter of an environment with speechbrain")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train = partial(ours, options.data.resolve(), scratch)
        peer = partial(theirs, options.python, train("muon")["run"])  # which also fills the cache
        rivals = {
            "SpeechBrain, 1-D front end": partial(peer, "1d"),
            "SpeechBrain, 2-D front end": partial(peer, "2d"),
            "trainkit, AdamW": partial(train, "adamw"),
            "trainkit, Muon": partial(train, "muon"),
        }
        results = alternate(rivals, options.repeats)
    rates = {name: [run["rate"] for run in runs] for name, runs in results.items()}
    base = statistics.median(rates["SpeechBrain, 1-D front end"])
    rows = [
        (
            *(name, spread(rates[name]), f"{statistics.median(rates[name]) / base:.2f}x"),
            spread((run["measured"].peak_bytes / 1e9 for run in runs), 2),
            spread((100 * run["waiting"] for run in runs), 1) if "waiting" in runs[0] else "",
        )
        for name, runs in results.items()
    ]
    print_table(["", "seconds of audio a second", "ratio", "peak GB", "waiting for data, %"], rows)


if __name__ == "__main__":
    main()
