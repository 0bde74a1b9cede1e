"""speech_finetune on AN4, beside the Trainer and the pipeline of transformers."""

import argparse
import json
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import jiwer
import numpy as np
import soundfile

from harness import PEERS, TRAINKIT, logged, measure, print_table, run_parts

RATE = 16_000
PRECISIONS = {"fp32": [], "bf16": ["--bf16"]}


def rows_of(manifest):
    return [json.loads(line) for line in manifest.read_text().splitlines()]


class Race:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.data = options, scratch, scratch / "data"
        self.tuned = options.run
        self.data.mkdir()
        for split in ("train", "dev", "test"):
            rows = rows_of(options.data / f"{split}.jsonl")
            if options.clips:
                rows = rows[:: max(1, len(rows) // options.clips)][: options.clips]
            lines = (
                json.dumps(row | {"source": str(options.data.resolve() / row["source"])}) for row in rows
            )
            (self.data / f"{split}.jsonl").write_text("\n".join(lines))

    def train(self, model, *overrides):
        run = Path(tempfile.mkdtemp(dir=self.scratch))
        files = f"data.train={self.data}/train.jsonl", f"data.valid={self.data}/dev.jsonl"
        command = *TRAINKIT, "train", "+recipe=speech_finetune", f"model.name={model}", "trainer.device=cpu"
        measured = measure([*command, *files, *overrides, f"hydra.run.dir={run}"])
        return run, measured, json.loads((run / "result.json").read_text())

    def peer(self, *arguments):
        return measure([sys.executable, PEERS / "hf_speech.py", *arguments])

    def time_to_wer(self):
        """Whole processes, each with one validation. trainkit's run doubles until it is as good."""
        model, precision = self.options.whisper, self.options.precisions[-1]
        peer = self.peer(
            "whisper", model, self.data, f"--warmup={self.options.warmup}", *PRECISIONS[precision]
        )
        target = peer.report()["wer"]
        rows = [(f"Seq2SeqTrainer, {precision}, two epochs", f"{target:.3f}", f"{peer.seconds:.0f}", "1.00")]
        once = "data.language=en", "trainer.validate_first=false", "trainer.validate_every=100%"
        for steps in (20, 40, 80, 160, 320):
            _, ours, result = self.train(model, *once, f"trainer.max_steps={steps}")
            wer, share = result["valid"]["wer"], ours.seconds / peer.seconds
            rows.append((f"trainkit, {steps} steps", f"{wer:.3f}", f"{ours.seconds:.0f}", f"{share:.2f}"))
            if wer <= target:
                break
        print_table(["", "dev WER", "seconds", "share of the Trainer's time"], rows)

    def ctc_speed(self):
        """One epoch each, with its slow first steps."""
        audio = sum(soundfile.info(row["source"]).duration for row in rows_of(self.data / "train.jsonl"))
        once = "trainer.max_epochs=1", "trainer.log_every=100%", "trainer.validate_every=100%"
        once += "trainer.validate_first=false", "trainer.validate_examples=1", "data.tempo=0"
        rates = {}
        for precision in self.options.precisions:
            peer = self.peer("wav2vec2", self.options.ctc, self.data, *PRECISIONS[precision])
            rates[f"Trainer, {precision}"] = peer.report()["audio_per_second"], peer
            run, ours, _ = self.train(self.options.ctc, *once, f"trainer.precision={precision}")
            (row,) = logged(run)
            rates[f"trainkit, {precision}"] = audio * row["speed/steps_per_second"] / row["step"], ours
        base = next(iter(rates.values()))[0]
        rows = (
            (name, f"{rate:.1f}", f"{rate / base:.2f}x", f"{measured.peak_bytes / 1e9:.1f}")
            for name, (rate, measured) in rates.items()
        )
        print_table(["", "seconds of audio a second", "ratio", "peak GB"], rows)

    def quality(self):
        """The recipe's defaults."""
        self.tuned, ours, result = self.train(self.options.whisper, f"data.test={self.data}/test.jsonl")
        before, rows = logged(self.tuned, "valid")[0], []
        for name, scores in ("dev, untouched", before), ("dev", result["valid"]), ("test", result["test"]):
            rows.append((name, *(f"{scores[key]:.3f}" for key in ("wer", "normalised_wer", "cer"))))
        print_table([f"after {ours.seconds / 60:.1f} minutes", "WER", "normalised WER", "CER"], rows)

    def long_recording(self):
        """The test clips over and over, with half a second of faint noise after each. Whole processes."""
        if not self.tuned:
            self.quality()
        path, words, noise = self.scratch / "long.flac", [], np.random.default_rng(0)
        with soundfile.SoundFile(path, "w", RATE, 1) as file:
            for row in cycle(rows_of(self.data / "test.jsonl")):
                if file.frames >= 60 * self.options.minutes * RATE:
                    break
                file.write(
                    np.concatenate([soundfile.read(row["source"])[0], noise.normal(0, 3e-4, RATE // 2)])
                )
                words.append(row["target"])
        measure([*TRAINKIT, "export", self.tuned, export := self.scratch / "export"])
        heard = {}
        for precision in self.options.precisions:
            for chunk in self.options.chunks:
                peer = self.peer("pipeline", export, path, f"--chunk={chunk}", *PRECISIONS[precision])
                heard[f"pipeline, {precision}, chunks of {chunk} s"] = peer.report()["text"], peer
        ours = measure([*TRAINKIT, "predict", export, "--input", path])
        heard["trainkit"] = ours.output, ours
        base = next(iter(heard.values()))[1].seconds
        rows = (
            (
                *(name, f"{jiwer.wer(' '.join(words), text):.3f}", f"{measured.seconds:.0f}"),
                *(f"{base / measured.seconds:.2f}x", f"{measured.peak_bytes / 1e9:.1f}"),
            )
            for name, (text, measured) in heard.items()
        )
        print_table(["", "WER", "seconds", "ratio", "peak GB"], rows)


def main():
    parts = Race.time_to_wer, Race.ctc_speed, Race.quality, Race.long_recording
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder with train.jsonl, dev.jsonl and test.jsonl, at 16 kHz"
    )
    parser.add_argument("--whisper", default="openai/whisper-tiny")
    parser.add_argument("--ctc", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--warmup", type=int, default=500, help="the steps of Seq2SeqTrainer's warm-up")
    parser.add_argument("--run", type=Path, help="a trained run for --long-recording")
    parser.add_argument("--minutes", type=float, default=60, help="the length of the long recording")
    parser.add_argument("--chunks", nargs="+", type=int, default=[30], help="seconds, for the pipeline")
    parser.add_argument("--clips", type=int, help="so many of each split, for a trial")
    run_parts(parser, Race, parts)


if __name__ == "__main__":
    main()
