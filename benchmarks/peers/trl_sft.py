"""TRL's `SFTTrainer` with LoRA, for one epoch of tokenised conversations. Prints its results as JSON.

Every setup but `defaults` turns off gradient checkpointing and loads the weights in the given precision.
`sorted` makes batches of near-equal length, and `unpadded` adds up the gradients of one example at a time.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

# Those of the chat recipe.
OPTIMIZER = {"adam_beta2": 0.98, "weight_decay": 0.01, "warmup_steps": 0.05}


class Clock(transformers.TrainerCallback):
    def on_train_begin(self, *arguments, **options):
        self.start = time.perf_counter()

    def on_step_end(self, *arguments, **options):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds = time.perf_counter() - self.start


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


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
    parser.add_argument("--setup", choices=["defaults", "plain", "sorted", "unpadded"], required=True)
    parser.add_argument("--precision", choices=["bf16", "fp32"], required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    transformers.set_seed(options.seed)
    examples, settings = read(options.train), {}
    if options.setup != "defaults":
        dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
        settings = {"activation_checkpointing": False, "model_init_kwargs": {"dtype": dtype}}
    if options.setup == "sorted":
        examples.sort(key=lambda example: -len(example["input_ids"]))
        settings["train_sampling_strategy"] = "sequential"
    passes = options.batch if options.setup == "unpadded" else 1

    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=options.batch // passes,
            gradient_accumulation_steps=passes,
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

    results = {"examples_per_second": len(examples) / clock.seconds}
    if options.valid:
        results["loss"] = loss_per_token(trainer.model, read(options.valid), options.precision)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
