"""The commands, their flags and their help."""

import argparse
import os
from pathlib import Path

lazy from trainkit.cli.completion import complete

OVERVIEW = """\
trainkit turns YAML into a trained model.

  trainkit train +recipe=seq2seq                       learn to pronounce English words
  trainkit train +recipe=seq2seq data.train=pairs.csv  learn your own text pairs
  echo moonshot | trainkit predict latest              use what was learned
"""

STATUS = """\
exit status: 0 finished; 1 failed; 2 bad configuration or input; 130 or 143 interrupted, and resumable.
`trainkit COMMAND --help` tells more."""

TRAIN = """\
A recipe picks a model, data, an optimizer and a schedule. Overrides change any part of it:

  +recipe=seq2seq                  start from a recipe; `trainkit recipes` lists them
  optimizer=sgd scheduler=cosine   swap a part: model, data, optimizer or scheduler
  optimizer.lr=3e-4 seed=1         set a value; `--cfg job` shows them
  data.train='shards/*.csv'        your data: a file, a glob or [a.csv,b.csv]
  trainer.max_steps=500            or trainer.max_epochs=3, or trainer.max_time=3h50m
  trainer.processes=2              train in several processes
  init_from=outputs/seq2seq/RUN    start from another run's weights
  hydra.run.dir=my-run             choose the directory; the same command again resumes it
  -m optimizer.lr=1e-3,3e-3        sweep: a run for each value
  hydra.launcher.n_jobs=2          with -m: two jobs at once
  hydra/sweeper=optuna             with -m: search ranges, and prune poor trials

Your own ./recipes/NAME.yaml and ./conf/GROUP/NAME.yaml are found, and win over built-ins."""

PLACES = {"DIR": "a directory, or `latest` for the newest run below outputs", "OUT": "a new or empty folder"}

PREDICT = """\
The name of --output picks its form:

  .csv .tsv .parquet   a table: the input's columns, then the output and its scores
  .jsonl .json         full records
  .srt .vtt            subtitles, for one recording
  any other            one plain line for each input"""

COMPLETION = """\
bash and zsh:  eval "$(trainkit completion bash)"
fish:          trainkit completion fish | source"""


def parse(arguments: list[str]) -> argparse.Namespace:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("trainkit", description=OVERVIEW, epilog=STATUS, formatter_class=style)
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(
        name: str, summary: str, *paths: str, overrides: str = "", more: str = ""
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, epilog=more, formatter_class=style)
        for path in paths:
            sub.add_argument(path.lower(), metavar=path, type=Path, help=PLACES[path])
        if overrides:
            sub.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"such as {overrides}")
        return sub

    train = command("train", "train a model, then test it", overrides="+recipe=seq2seq", more=TRAIN)
    train.add_argument("-m", "--multirun", action="store_true", help="sweep over the values given")
    train.add_argument("--like", type=Path, metavar="RUN", help="start from a run's settings, not a recipe")
    train.add_argument("--note", default="", metavar="TEXT", help="a remark that `trainkit runs` shows")
    train.add_argument(
        "-c", "--cfg", choices=["job", "hydra", "all"], help="print the configuration and stop"
    )
    train.add_argument(
        "--resolve", action="store_true", help="with --cfg: resolve Hydra's own interpolations"
    )

    command("resume", "continue a run or a sweep", "DIR", overrides="trainer.max_steps=5000")

    check = command("check", "rehearse a run in seconds, and estimate its cost", overrides="+recipe=seq2seq")
    check.add_argument("--like", type=Path, metavar="RUN", help="start from a run's settings, not a recipe")
    check.add_argument("--lr", action="store_true", help="try rising learning rates, and suggest one")
    check.add_argument("--overfit", action="store_true", help="learn one batch by heart")
    check.add_argument("--profile", action="store_true", help="show where a step's time goes")

    evaluate = command("evaluate", "score a run or an export", "DIR", overrides="data.test=FILE")
    evaluate.add_argument("--json", action="store_true", help="print one flat object of metrics")

    predict = command(
        "predict", "give one output for each input", "DIR", overrides="model.beam=1", more=PREDICT
    )
    predict.add_argument(
        "--input", type=Path, metavar="FILE", help="a table or plain lines; else standard input"
    )
    predict.add_argument("--output", type=Path, metavar="FILE", help="a file; else standard output")

    export = command(
        "export", "copy a model to a small folder of its own", "DIR", "OUT", overrides="model.beam=1"
    )
    export.add_argument(
        "--with-data", action="store_true", help="let it hold users' records or training text"
    )
    export.add_argument("--with-code", action="store_true", help="let it carry the source of your own model")
    for opener in (evaluate, predict, export):
        opener.add_argument("--trust-code", action="store_true", help="run the source that an export carries")

    runs = command("runs", "rank the runs below a folder")
    runs.add_argument(
        "dir", metavar="DIR", nargs="?", type=Path, default=Path("outputs"), help="default: outputs"
    )
    form = runs.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a list of objects")
    form.add_argument("--csv", action="store_true", help="print a table for a spreadsheet")

    plot = command("plot", "draw the curves of runs over each other")
    plot.add_argument("dirs", metavar="DIR", nargs="+", type=Path, help="a run, or a folder of runs")
    plot.add_argument(
        "-o", "--output", type=Path, metavar="FILE", default=Path("plot.png"), help="default: plot.png"
    )
    plot.add_argument("--metric", action="append", metavar="NAME", help="draw only this; may be repeated")

    note = command("note", "set the remark that `runs` shows beside a run", "DIR")
    note.add_argument("text", metavar="TEXT", help="an empty text removes it")

    clean = command("clean", "list the checkpoints of finished runs, and the cache that is not in use")
    clean.add_argument("dir", metavar="DIR", nargs="?", type=Path, help="default: outputs")
    clean.add_argument("--yes", action="store_true", help="remove them")

    command("recipes", "list the recipes")
    command("new", "write a model and a recipe to start your own from").add_argument("name", metavar="NAME")

    completion = command("completion", "print the script that completes commands", more=COMPLETION)
    completion.add_argument("shell", choices=["bash", "zsh", "fish"])

    if "_ARGCOMPLETE" in os.environ:  # The shell is asking, through that script.
        complete(parser)
    if arguments and arguments[0] in commands.choices:  # Parsed alone, so that flags can go anywhere.
        return commands.choices[arguments[0]].parse_intermixed_args(
            arguments[1:], argparse.Namespace(command=arguments[0])
        )
    if arguments and "=" in arguments[0]:
        parser.error(f"name a command first, as in: trainkit train {arguments[0]}")
    if not parser.parse_args(arguments).version:
        parser.print_help()
        parser.exit()
    return argparse.Namespace(command="version")
