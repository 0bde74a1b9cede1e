"""Answers to a file of prompts from an export, by trainkit or by `generate`. Prints its results as JSON."""

import argparse
import json
import time
from itertools import batched
from pathlib import Path

import torch
import transformers

import trainkit


def with_trainkit(options):
    model = trainkit.load(options.export, f"trainer.precision={options.precision}")
    return lambda prompts: [record["output"] for record in model.predict(prompts)]


def with_generate(options):
    """On the merged weights, in batches of near-equal length."""
    dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
    network = transformers.AutoModelForCausalLM.from_pretrained(options.export, dtype=dtype)
    network.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.export, padding_side="left")

    def answer(prompts):
        answers = {}
        for some in batched(
            sorted(prompts, key=lambda p: len(tokenizer.encode(p))), options.batch, strict=False
        ):
            chats = [[{"role": "user", "content": prompt}] for prompt in some]
            inputs = tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt"
            ).to(network.device)
            written = network.generate(**inputs)[:, inputs["input_ids"].shape[1] :]
            answers.update(zip(some, tokenizer.batch_decode(written, skip_special_tokens=True), strict=True))
        return [answers[prompt].rstrip() for prompt in prompts]

    return answer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--precision", choices=["bf16", "fp32"], required=True)
    parser.add_argument("--batch", type=int, help="use `generate`, with this many prompts at a time")
    options = parser.parse_args()

    answer = with_generate(options) if options.batch else with_trainkit(options)
    prompts = options.prompts.read_text().splitlines()
    answer(prompts[:1])
    start, used = time.perf_counter(), time.process_time()
    answers = answer(prompts)
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - used}
    print(json.dumps(times | {"answers": answers}))


if __name__ == "__main__":
    main()
