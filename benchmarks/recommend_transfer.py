"""Transfer to MovieTweetings against the same model from scratch, with all of its users and with a tenth.

    python benchmarks recommend_transfer DATA MOVIELENS OUT

DATA holds online-retail/ and movietweetings/, and MOVIELENS holds RecBole's ml-100k.inter and .item.
Runs that have finished in OUT are kept, so the benchmark can be stopped and started again.
"""

import argparse
import csv
import json
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from harness import TRAINKIT

SEEDS = (0, 1, 2)


def train(run, recipe, *overrides):
    result = run / "result.json"
    if not result.exists():
        command = ["train", f"+recipe={recipe}", f"hydra.run.dir={run}", "trainer.threads=1", *overrides]
        subprocess.run([*TRAINKIT, *command], check=True, stdout=subprocess.DEVNULL)
    elif json.loads(result.read_text())["status"] != "finished":
        subprocess.run([*TRAINKIT, "resume", run], check=True, stdout=subprocess.DEVNULL)
    return json.loads(result.read_text())


def pretrain(run, retail, movielens):
    train(
        run,
        "recommend_pretrain",
        f"data.train=[{retail}/purchases.csv.gz,{movielens}/ml-100k.inter]",
        f"data.items=[{retail}/items.csv,{movielens}/ml-100k.item]",
        "data.user=[customer_id,user_id]",
        "data.item=[stock_code,item_id]",
        "data.time=[invoice_date,timestamp]",
        *("data.mask_seen=false", "trainer.max_steps=700", "trainer.validate_every=25%"),
    )


def write_tenth(events, path):
    with events.open(newline="") as source, path.open("w", newline="") as out:
        header, *rows = csv.reader(source)
        users = set(list(dict.fromkeys(row[0] for row in rows))[::10])
        csv.writer(out).writerows([header, *(row for row in rows if row[0] in users)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "movielens", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    source, films = args.out / "pretrained", args.data / "movietweetings"
    pretrain(source, args.data / "online-retail", args.movielens)
    write_tenth(films / "events.csv", args.out / "tenth.csv")

    # Both sizes are tested on every user's last event.
    shared = [f"data.items={films}/items.csv", f"data.test={films}/events.csv", "trainer.validate_every=25%"]
    sizes = {
        "tenth": [f"data.train={args.out}/tenth.csv", "trainer.max_epochs=8"],
        "all": [f"data.train={films}/events.csv", "trainer.max_epochs=2"],
    }
    starts = {
        "scratch": [],
        "frozen": [f"init_from={source}", "model.freeze_encoder=true"],
        "unfrozen": [f"init_from={source}", "model.freeze_encoder=false"],
    }

    def score(case):
        start, seed, size = case
        overrides = *shared, *sizes[size], *starts[start], f"seed={seed}"
        return train(args.out / f"{size}-{start}-{seed}", "recommend_transfer", *overrides)["test"]

    cases = list(product(starts, SEEDS, sizes))
    with ThreadPoolExecutor(args.jobs) as pool:
        scores = dict(zip(cases, pool.map(score, cases), strict=True))
    for size, start in product(sizes, starts):
        print(f"{size:6}{start:9}", end="")
        for metric in ("recall@10", "ndcg@10", "popularity_recall@10", "popularity_ndcg@10"):
            values = [scores[start, seed, size][metric] for seed in SEEDS]
            print(f"  {metric} {statistics.mean(values):.4f} ± {statistics.stdev(values):.4f}", end="")
        print()


if __name__ == "__main__":
    main()
