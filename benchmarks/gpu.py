"""The GPU's tests, then training beside the Hugging Face Trainer in bf16, as one table.

The text is generated and the weights are random, so this needs no network. A part that fails, or that
runs out of time, is noted in the table, and the rest go on.
"""

import argparse
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import hf_seq2seq
import numpy as np
import torch
import transformers
import translation
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from harness import alternate, spread, table

ROOT = Path(__file__).resolve().parent.parent
WORDS = 32_000
SECONDS = 130  # for each of the four parts


def write_corpus(folder, mean_length):
    """Words as frequent as Zipf's law has them, in sentences whose lengths spread as real ones do."""
    chance = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(
        list(dict.fromkeys("".join(word) for word in chance.choice(letters, (2 * WORDS, 5))))[:WORDS]
    )
    shares = 1 / np.arange(1, WORDS + 1) ** 1.3
    for name, count in (("train", 40_000), ("val", 16)):
        source = chance.lognormal(np.log(mean_length), 0.35, count)
        for side, lengths in (("en", source), ("de", source * chance.lognormal(0, 0.15, count))):
            ends = np.ceil(lengths).astype(int).cumsum()
            text = words[chance.choice(WORDS, ends[-1], p=shares / shares.sum())]
            (folder / f"{name}.{side}").write_text(
                "".join(f"{' '.join(s)}\n" for s in np.split(text, ends[:-1]))
            )
    return words.tolist()


def write_t5(folder, words):
    vocabulary = {word: place for place, word in enumerate(["<pad>", "</s>", "<unk>", *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(folder)
    config = transformers.T5Config(decoder_start_token_id=0)  # whose defaults are t5-small's
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)


def transformer(size, mean_length, tokens, folder):
    write_corpus(folder, mean_length)
    race = translation.Race(
        Namespace(data=folder, size=size, tokens=tokens, steps=150, own_steps=800), folder
    )
    return lambda: race.trainer("--grouped")[0], lambda: race.ours("optimizer=adamw")[0]


def t5(folder):
    write_t5(folder / "t5", write_corpus(folder, 20))
    options = Namespace(
        set="multi30k", data=folder, model=str(folder / "t5"), validate=2, steps=100, own_steps=600
    )
    race = hf_seq2seq.Race(options, folder)
    return lambda: race.theirs(0, "--grouped")[0]["tokens_per_second"], lambda: race.ours(0)[0][
        "tokens_per_second"
    ]


def compare(prepare, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = alternate(dict(enumerate(prepare(Path(scratch)))), repeats).values()
    digits = spread if repeats > 1 else lambda rates: f"{rates[0]:,.0f}"
    return digits(theirs), digits(ours), f"{statistics.median(ours) / statistics.median(theirs):.1f}x"


def tests(repeats):
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--numprocesses=8", "--tb=short"]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout
    print(output)
    return "", "", output.splitlines()[-1]


PARTS = {
    "tests": ("CUDA tests", tests),
    "tiny": (
        "Transformer-Tiny, 4,096 tokens a batch",
        partial(compare, partial(transformer, "tiny", 12, 4096)),
    ),
    "base": (
        "Transformer-Base, 8,192 tokens a batch",
        partial(compare, partial(transformer, "base", 22, 8192)),
    ),
    "t5": ("t5-small, 32 pairs a batch", partial(compare, t5)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("outputs/gpu.md"))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU here.")
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("out of time"))
    rows = []
    for title, part in map(PARTS.get, options.parts):
        start = time.monotonic()
        signal.alarm(SECONDS * options.repeats)
        try:
            cells = part(options.repeats)
        except (Exception, SystemExit) as error:
            print(error, file=sys.stderr)
            cells = "", "", f"failed: {str(error).strip().splitlines()[-1]}"
        signal.alarm(0)
        rows.append((title, *cells, round(time.monotonic() - start)))
    header = (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}",
        "Trainer, tokens/s",
        "trainkit",
        "result",
    )
    text = "\n".join(table((*header, "seconds"), rows))
    options.output.parent.mkdir(exist_ok=True)
    options.output.write_text(f"{text}\n")
    print(text)


if __name__ == "__main__":
    main()
