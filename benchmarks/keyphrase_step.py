"""A keyphrase training step against the direct formulation: python benchmarks keyphrase_step ACM_FOLDER"""

import argparse
import json
import runpy
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from harness import PEERS, alternate, measure, print_table, spread

BATCH = 32
SETTINGS = {
    "default": ({}, {}),
    "published": (
        {"targets": "one2seq", "reference_abstracts": True, "vocab_size": 50_000},
        {"encoder": "gru", "features": False, "hints": False, "tied": False, "layers": 1, "heads": 5}
        | {"reference_layers": 2, "embedding": 100, "width": 300},
    ),
}
WAYS = {"direct": "Direct, random batches", "grouped": "Direct, batches by length", "ours": "trainkit"}


def work(folder: Path, setting: str, way: str, steps: int) -> None:
    """Every way trains on the same documents, after a step of warm-up."""
    import torch

    from trainkit.data.plan import BatchPlan
    from trainkit.engine.host import keep_freed_memory
    from trainkit.tasks.keyphrase.data import Documents
    from trainkit.tasks.keyphrase.model import Generator

    keep_freed_memory()
    data = Documents(train=folder / "train-*.jsonl.gz", valid=folder / "dev.jsonl.gz", **SETTINGS[setting][0])
    data.fit()
    train, model = data.split("train"), Generator(data, **SETTINGS[setting][1])
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    direct_loss = runpy.run_path(str(PEERS / "keyphrase_direct.py"))["direct_loss"]
    rows = np.random.default_rng(0).permutation(len(train))[: BATCH * steps]
    plan = BatchPlan(len(rows), train.lengths[rows], data.batch_size, data.batch_tokens)
    groups = np.split(rows, steps) if way == "direct" else [rows[some] for some in plan.in_order()]
    batches = [data.collate([train[row] for row in group]) for group in groups]
    memory = psutil.Process().memory_info()
    times = []
    for batch in [batches[0], *batches]:
        start = time.perf_counter()
        (model(batch).total if way == "ours" else direct_loss(model, batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    print(json.dumps({"seconds": sum(times[1:]) / steps, "before": memory.rss - memory.shared}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--setting", choices=SETTINGS, default="default")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--way", choices=WAYS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.way:
        return work(options.folder, options.setting, options.way, options.steps)
    rivals = {name: partial(measure, [sys.executable, *sys.argv, "--way", way]) for way, name in WAYS.items()}
    rows = [
        (
            name,
            spread(1000 * run.report()["seconds"] for run in runs),
            spread((run.anonymous_bytes - run.report()["before"]) / 1e6 for run in runs),
            spread(run.anonymous_bytes / 1e6 for run in runs),
        )
        for name, runs in alternate(rivals, options.repeats).items()
    ]
    return print_table(["", f"ms for {BATCH} documents", "MB that steps add", "peak MB"], rows)


if __name__ == "__main__":
    main()
