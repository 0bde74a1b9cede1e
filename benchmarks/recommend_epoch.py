"""Seconds for an epoch of SASRec on one log, in trainkit, RecBole and RecTools, taking turns.

    python benchmarks recommend_epoch EVENTS --recbole ENV/bin/python --rectools ENV/bin/python

All are one network with 2 layers, 2 heads, width 64 and length 50, and leave out each user's last two
events. The peers pad every batch to one shape and take minutes an epoch, so theirs is worked out from
its first batches.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WARM_UP = 2  # batches


class Stopwatch:
    def __init__(self, seconds):
        self.seconds, self.ticks = seconds, []

    def tick(self):
        """Call after each batch. True once enough have been timed."""
        self.ticks.append(time.perf_counter())
        return len(self.ticks) > WARM_UP + 1 and self.ticks[-1] - self.ticks[WARM_UP - 1] > self.seconds

    def epoch(self, batches):
        return (self.ticks[-1] - self.ticks[WARM_UP - 1]) / (len(self.ticks) - WARM_UP) * batches


def recbole(events, watch, batch_size):
    import pandas as pd
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.model.sequential_recommender import SASRec
    from recbole.trainer import Trainer

    Path("log").mkdir(exist_ok=True)
    header = ["user_id:token", "item_id:token", "timestamp:float"]
    table = pd.read_csv(events)[["user_id", "item_id", "timestamp"]]
    table.to_csv("log/log.inter", sep="\t", header=header, index=False)
    settings = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "train_neg_sample_args": None,
        "train_batch_size": int(batch_size),
        "use_gpu": False,
    }
    sys.argv[1:] = []  # RecBole reads them.
    config = Config("SASRec", "log", config_dict=settings)
    loader, _, _ = data_preparation(config, create_dataset(config))

    def some():
        for batch in loader:
            yield batch
            if watch.tick():
                return

    Trainer(config, SASRec(config, loader.dataset))._train_epoch(some(), 0)
    return watch.epoch(len(loader))


def rectools(events, watch, loss):
    import pandas as pd
    from pytorch_lightning import Callback, Trainer
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    class Stop(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = watch.tick()

    table = pd.read_csv(events).sort_values("timestamp", kind="stable")
    table = table[table.groupby("user_id").cumcount(ascending=False) >= 2]
    table = table.assign(weight=1, datetime=pd.to_datetime(table.pop("timestamp"), unit="s"))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(max_epochs=1, accelerator="cpu", callbacks=[Stop()], **quiet)
    size = {"n_blocks": 2, "n_heads": 2, "n_factors": 64, "session_max_len": 50}
    model = SASRecModel(**size, loss=loss, n_negatives=256, get_trainer_func=lambda: trainer)
    model.fit(Dataset.construct(table))
    return watch.epoch(model.fit_trainer.num_training_batches)


def trainkit(events, folder):
    """The second of two whole epochs, through the command and with its logging."""
    settings = [f"data.train={events}", "model.members=1", "trainer.max_epochs=2", "trainer.log_every=1epoch"]
    settings += [
        "trainer.validate_every=100%",
        "trainer.validate_examples=100",
        f"hydra.run.dir={folder}/run",
    ]
    command = [sys.executable, "-m", "trainkit", "train", "+recipe=recommend", *settings]
    subprocess.run(command, check=True, capture_output=True)
    rows = map(json.loads, Path(folder, "run", "metrics.jsonl").read_text().splitlines())
    first, second = (row for row in rows if row["split"] == "train")
    return (second["step"] - first["step"]) / second["speed/steps_per_second"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("events", type=Path)
    parser.add_argument("--recbole", help="a Python that has recbole and numpy<2")
    parser.add_argument("--rectools", help="a Python that has rectools[torch]")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="how long to time each peer for")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    events = args.events.resolve()
    if args.inside:
        peer = {"recbole": recbole, "rectools": rectools}[args.inside[0]]
        print(peer(events, Stopwatch(args.seconds), args.inside[1]))
        return

    from harness import print_table, spread  # The peers' environments lack what it needs.

    variants = {"recbole": ("2048", "256"), "rectools": ("softmax", "sampled_softmax")}  # the default first
    peers = [(peer, variant) for peer in variants if getattr(args, peer) for variant in variants[peer]]
    times = {}
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as folder:
            times.setdefault("trainkit", []).append(trainkit(events, folder))
            for peer, variant in peers:
                command = [getattr(args, peer), __file__, events, f"--seconds={args.seconds}", "--inside"]
                output = subprocess.check_output([*command, peer, variant], cwd=folder, text=True)
                times.setdefault(f"{peer} {variant}", []).append(float(output.split()[-1]))
        # Only each peer's faster form is timed again.
        fastest = {
            peer: min(variants[peer], key=lambda form: times[f"{peer} {form}"][0]) for peer, _ in peers
        }
        peers = list(fastest.items())
    base = statistics.median(times["trainkit"])
    rows = [(name, spread(runs, 2), f"{statistics.median(runs) / base:.1f}x") for name, runs in times.items()]
    print_table(["", "seconds an epoch", "ratio"], rows)


if __name__ == "__main__":
    main()
