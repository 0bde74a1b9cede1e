"""Indexing and retrieval for every training document: python benchmarks keyphrase_index ACM_FOLDER"""

import argparse
import gzip
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from harness import measure, print_table

CHECKED = 200  # validation documents whose references are compared with an exact search


def generate(folder: Path, copies: int, out: Path) -> None:
    """Each document keeps a third of one real abstract's sentences, and takes the rest from any others."""
    rows = [json.loads(line) for path in sorted(folder.glob("train-*.jsonl.gz")) for line in gzip.open(path)]  # noqa: SIM115
    chance, pool = random.Random(0), [sentence for row in rows for sentence in row["abstract"].split(". ")]
    with out.open("w") as file:
        for row in rows * copies:
            own = row["abstract"].split(". ")
            mixed = [sentence if chance.random() < 1 / 3 else chance.choice(pool) for sentence in own]
            print(json.dumps(row | {"abstract": ". ".join(mixed)}), file=file)


def work(train: Path, valid: Path) -> None:
    from trainkit.tasks.keyphrase.data import Documents
    from trainkit.tasks.keyphrase.retrieval import NEAR_COPY

    start = time.process_time()
    data = Documents(train=train, valid=valid, tokenizer="unicode")
    data.fit()
    indexed = time.process_time()
    count = len(data.split("train"))
    retrieved = time.process_time()

    corpus, index, shared, cosines = data.corpus_of("valid"), data.maker.index, [], []
    for row, found in enumerate(data.retrieved(corpus)[:CHECKED]):
        query = np.zeros(index.vectors.shape[1], np.float32)
        np.put(query, *index.statistics.vector(corpus.sources[row]))
        exact = index.vectors @ query
        best = np.argpartition(-exact * (exact < NEAR_COPY), 3)[:3]
        shared.append(np.isin(found["row"], best).mean())
        cosines.append((found["similarity"].mean(), exact[best].mean()))
    size = sum(path.stat().st_size for path in data.folder.rglob("*"))
    ratio = float(np.divide(*np.mean(cosines, axis=0)))
    print(json.dumps([count, indexed - start, retrieved - indexed, size, np.mean(shared), ratio]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--train", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return work(options.train, options.folder / "dev.jsonl.gz")
    rows = []
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as scratch:
            train = options.folder / "train-*.jsonl.gz"
            if copies > 1:
                generate(options.folder, copies, train := Path(scratch, "train.jsonl"))
            command = [sys.executable, __file__, options.folder, "--train", train]
            cold, warm = (measure(command, env=os.environ | {"TRAINKIT_CACHE": scratch}) for _ in range(2))
        count, indexing, retrieving, size, shared, ratio = cold.report()
        seconds = (f"{value:.1f}" for value in (indexing, retrieving, sum(warm.report()[1:3])))
        megabytes = (f"{value / 1e6:,.0f}" for value in (cold.anonymous_bytes, size))
        rows.append((f"{count:,}", *seconds, *megabytes, f"{shared:.0%}", f"{ratio:.1%}"))
    header = "documents", "read and index, s", "retrieve, s", "cached, s", "peak MB", "index MB"
    return print_table([*header, "exact top 3 found", "of their cosine"], rows)


if __name__ == "__main__":
    main()
