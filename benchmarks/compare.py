"""Rerun every comparison with a peer, and write one table of trainkit's speed over theirs, with its chart.

DATA holds the folders multi30k, cmudict, scitldr, beauty and an4, as docs/benchmarks.md describes.
PEERS holds a virtual environment for each of eole, lightning, recbole and speechbrain.
A comparison that lacks its data or its peer is left out, and named.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import chart

from harness import measure, table

HERE = Path(__file__).resolve().parent
TRAINER, ADAMW = "Trainer, length grouping", "trainkit, AdamW"


@dataclass
class Comparison:
    work: str
    beside: str
    command: str
    rows: tuple[str, str]
    """In the command's table, the rows whose first figures are divided."""
    target: float


TINY = "translation.py {data}/multi30k/tok --eole {peers}/eole/bin/eole"
START = "startup.py {data}/cmudict {data}/multi30k/tok --lightning {peers}/lightning/bin/python"
COMPARISONS = [
    Comparison("Training Transformer-Tiny", "Eole", TINY, (ADAMW, "Eole"), 2),
    Comparison("Training Transformer-Tiny", "Trainer", TINY, (ADAMW, TRAINER), 2.5),
    Comparison(
        *("Time to BLEU 35", "Eole", "time_to_bleu.py {data}/multi30k/tok {peers}/eole/bin/eole"),
        *(("Eole", "trainkit"), 3),
    ),
    Comparison("Beam-5 decoding", "generate", "decoding.py {data}/multi30k/tok", ("trainkit", "generate"), 2),
    Comparison(
        "t5-small on Multi30k",
        "Trainer",
        "hf_seq2seq.py multi30k {data}/multi30k/raw",
        ("trainkit", TRAINER),
        1.4,
    ),
    Comparison(
        "t5-small on SciTLDR", "Trainer", "hf_seq2seq.py scitldr {data}/scitldr", ("trainkit", TRAINER), 1.4
    ),
    Comparison(
        *("Training CTC", "SpeechBrain", "speech.py {data}/an4 {peers}/speechbrain/bin/python"),
        *((ADAMW, "SpeechBrain, 1-D front end"), 2),
    ),
    Comparison(
        *("An epoch of SASRec", "RecBole"),
        *("recommend_epoch.py {data}/beauty/events.csv.gz --recbole {peers}/recbole/bin/python",),
        *(("recbole 256", "trainkit"), 20),
    ),
    Comparison(
        *("Launch to first update", "Lightning", START),
        *(("First update: a perceptron, Lightning", "First update: a perceptron, AdamW"), 2),
    ),
]


def figure(output, name):
    rows = (line.strip("| ").split(" | ") for line in output.splitlines())
    return next(float(row[1].split()[0].replace(",", "")) for row in rows if row[0] == name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("peers", metavar="PEERS", type=Path)
    parser.add_argument("--output", type=Path, default=Path("outputs/bench.md"))
    parser.add_argument("--skip", nargs="*", default=[], metavar="SCRIPT", help="such as time_to_bleu")
    options = parser.parse_args()
    places = {"data": options.data.resolve(), "peers": options.peers.absolute()}
    outputs, rows = {}, []
    for each in COMPARISONS:
        script, *words = (word.format(**places) for word in each.command.split())
        if Path(script).stem in options.skip:
            continue
        if missing := [word for word in words if word.startswith("/") and not Path(word).exists()]:
            print(f"{each.work} beside {each.beside} is left out: there is no {missing[0]}.")
            continue
        if each.command not in outputs:
            outputs[each.command] = measure([sys.executable, HERE / script, *words]).output
            print(f"\n{script}\n\n{outputs[each.command]}", flush=True)
        over, under = (figure(outputs[each.command], name) for name in each.rows)
        rows.append((each.work, each.beside, f"{over / under:.3g}x", f"{each.target:g}x"))
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text("".join(f"{line}\n" for line in table(chart.HEADER, rows)))
    print(options.output.read_text())
    chart.draw(options.output, options.output.with_suffix(".png"))


if __name__ == "__main__":
    main()
