"""TRL's `SFTTrainer` with LoRA, on tokenised conversations. Prints its results as JSON."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from transformers.trainer_pt_utils import LengthGroupedSampler
from trl import SFTConfig, SFTTrainer

BATCH = 8
# Those of the chat recipe.
OPTIMIZER = {"adam_beta2": 0.98, "weight_decay": 0.01, "warmup_steps": 0.05}


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.times = []

    def on_step_end(self, *arguments, **options):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append((time.perf_counter(), time.process_time()))


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def grouped(examples, steps):
    """Batches at random from an epoch that is grouped by length. Its first are its longest, and slowest."""
    order = list(LengthGroupedSampler(BATCH, lengths=[len(example["input_ids"]) for example in examples]))
    starts = random.sample(range(0, len(order) - BATCH + 1, BATCH), steps)
    return [examples[index] for start in starts for index in order[start : start + BATCH]]


@torch.no_grad()
def loss_per_token(model, examples, precision):
    total = count = 0
    for example in examples:
        ids, labels = (torch.tensor(example[key], device=model.device) for key in ("input_ids", "labels"))
        with torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bf16"):
            logits = model.eval()(input_ids=ids[None]).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(logits.float(), labels[1:], reduction="sum").item()
        count += (labels[1:] != -100).sum().item()
    return total / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("train", type=Path, help="JSON lines with input_ids and labels")
    parser.add_argument("--valid", type=Path)
    parser.add_argument("--setup", choices=["defaults", "tuned", "tuned, grouped"], required=True)
    parser.add_argument("--precision", choices=["bf16", "fp32"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    for name in ("--steps", "--warmup", "--seed"):
        parser.add_argument(name, type=int, required=True)
    options = parser.parse_args()

    transformers.set_seed(options.seed)
    examples, settings = read(options.train), {}
    if options.setup != "defaults":
        dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
        settings = {"gradient_checkpointing": False, "model_init_kwargs": {"dtype": dtype}}
    if options.setup == "tuned, grouped":
        examples = grouped(examples, options.steps)
        settings["train_sampling_strategy"] = "sequential"

    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=BATCH,
            learning_rate=options.lr,
            bf16=options.precision == "bf16",
            use_cpu=not torch.cuda.is_available(),
            max_length=None,
            seed=options.seed,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            **OPTIMIZER,
            **settings,
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        trainer = SFTTrainer(
            options.model,
            config,
            train_dataset=Dataset.from_list(examples),
            peft_config=lora,
            callbacks=[clock],
        )
        trainer.train()

    (start, used), (end, spent) = clock.times[options.warmup - 1], clock.times[-1]
    count = BATCH * (options.steps - options.warmup)
    results = {
        "examples_per_second": count / (end - start),
        "examples_per_cpu_second": count / (spent - used),
    }
    if options.valid:
        results["loss"] = loss_per_token(trainer.model, read(options.valid), options.precision)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
