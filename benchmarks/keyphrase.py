"""Keyphrase quality: python benchmarks keyphrase {baseline,default,ablation} ACM_FOLDER [overrides]"""

import argparse
import tempfile
from pathlib import Path

from harness import TRAINKIT, measure, print_table

METRICS = "present_f1@5", "present_f1@m", "absent_f1@5", "absent_f1@m", "phrases"
TESTS = "test", "kp20k-test"
STUDIES = {
    "baseline": {"TF-IDF": ["model=tfidf", "data.references=0"]},
    "default": {"default": []},
    "ablation": {
        "baseline": ["model.copy=false", "data.references=0", "model.graph=false"],
        "+ copying": ["data.references=0", "model.graph=false"],
        "+ references": ["model.graph=false"],
        "+ graph": [],
    },
}


def scores(run: Path, file: Path, *overrides: str) -> dict[str, float]:
    return measure([*TRAINKIT, "evaluate", run, f"data.test={file}", *overrides, "--json"]).report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    dev, rows = options.folder / "dev.jsonl.gz", []
    recipe = "+recipe=keyphrase", f"data.train={options.folder}/train-*.jsonl.gz", f"data.valid={dev}"
    for name, settings in STUDIES[options.study].items():
        with tempfile.TemporaryDirectory() as scratch:
            run, tuned = Path(scratch, "run"), []
            measure([*TRAINKIT, "train", *recipe, *settings, *options.overrides, f"hydra.run.dir={run}"])
            if options.study == "baseline":
                lengths = {k: scores(run, dev, f"model.top_k={k}")["present_f1@m"] for k in range(2, 9)}
                tuned = [f"model.top_k={max(lengths, key=lengths.get)}"]
            for test in TESTS[: 1 if options.study == "ablation" else None]:
                found = scores(run, options.folder / f"{test}.jsonl.gz", *tuned)
                rows.append((" ".join([name, *tuned]), test, *(f"{found[key]:.3f}" for key in METRICS)))
    print_table(["", "set", *METRICS], rows)


if __name__ == "__main__":
    main()
