"""`trainkit plot`: the curves of several runs in one image."""

from pathlib import Path

from trainkit.errors import InputError, plural, suggest
from trainkit.report.base import Row
from trainkit.report.curves import SPLITS, draw, metric_names
from trainkit.report.text import one_line
from trainkit.runs.directory import RunDirectory
from trainkit.runs.finding import Run, find_runs
from trainkit.sweep.labels import labels

FORMATS = (".png", ".svg", ".pdf", ".jpg")
MOST = 30  # lines that colours and dashes can tell apart


def plot(folders: list[Path], output: Path, names: list[str] | None) -> str:
    """Draw the image, and say what is in it."""
    if output.suffix.lower() not in FORMATS or output.is_dir():
        raise InputError(f"{output} must be a file whose name ends in one of {', '.join(FORMATS)}.")
    found = {run.path.resolve(): run for folder in folders for run in find_runs(folder)}
    histories = {run.path: rows for run in found.values() if metric_names(rows := _history(run))}
    if not histories:
        raise InputError(f"No run in {', '.join(map(str, folders))} has logged anything.")
    runs = sorted((run for run in found.values() if run.path in histories), key=Run.standing)[:MOST]
    known = {name for run in runs for row in histories[run.path] for name in row} - {"step", "split"}
    if unknown := [name for name in names or () if name not in known]:
        raise InputError(f"These runs have no metric {unknown[0]}. {suggest(unknown[0], known)}")

    usual = metric_names([row for run in runs for row in histories[run.path]])
    usual.sort(key=lambda name: name != runs[0].state.monitor)
    curves = {}
    for label, run in zip(labels(runs), runs, strict=True):
        status = "" if run.state.status == "finished" else f" ({run.state.status})"
        curves[one_line(label + status, 2000)] = histories[run.path]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        draw(curves, output, list(dict.fromkeys(names or usual)))
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}") from None
    if len(histories) > MOST:
        return f"Drew the best {MOST} of {len(histories):,} runs in {output}"
    return f"Drew {plural(len(runs), 'run')} in {output}"


def _history(run: Run) -> list[Row]:
    return [
        {key: value for key, value in row.items() if key == "split" or isinstance(value, int | float)}
        for row in RunDirectory(run.path).metrics()
        if isinstance(row, dict) and isinstance(row.get("step"), int) and row.get("split") in SPLITS
    ]
