"""Runs ranked by their monitored validation metric. Test scores are carried along, and never compared."""

import csv
import io
import shlex
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from trainkit.errors import plural
from trainkit.report.text import number, one_line, printable, short_path
from trainkit.runs.finding import Run
from trainkit.sweep.labels import REPEATS, differing, essentials, short_names, text_of

STYLES = {
    "finished": "green",
    "running": "cyan",
    "interrupted": "yellow",
    "pruned": "dim",
    "pending": "dim",
    "failed": "bold red",
    "killed": "bold red",
}


@dataclass
class Group:
    """Finished runs that differ only in seed and fold, the best first; or one run of any other status."""

    runs: list[Run]

    def __post_init__(self) -> None:
        self.best, self.state = self.runs[0], self.runs[0].state
        # A run that was repeated with the same seed and fold says nothing more about the spread.
        scores = {
            tuple(text_of(run.settings.get(key)) for key in REPEATS): run.state.score
            for run in reversed(self.runs)
            if run.state.score is not None
        }
        self.scores = list(scores.values())
        self.counts = {"seeds": len({seed for seed, _ in scores}), "folds": len({fold for _, fold in scores})}
        self.mean = statistics.fmean(self.scores) if self.scores else None
        self.deviation = statistics.stdev(self.scores) if len(self.scores) > 1 else None

    def key(self) -> tuple[bool, float]:
        return self.best.standing()[0], self.state.ranking.cost({self.state.monitor or "": self.mean})

    @property
    def can_win(self) -> bool:
        return self.state.status == "finished" and self.mean is not None


class Leaderboard:
    """One ranking for each monitored metric, and for the loss one for each kind of data."""

    def __init__(self, runs: list[Run]) -> None:
        self.sections: dict[object, list[Run]] = defaultdict(list)
        for run in runs:
            kind = run.settings.get("data._target_") if run.state.monitor in ("loss", "perplexity") else None
            self.sections[run.state.ranking, str(kind)].append(run)
        for section in self.sections.values():
            section.sort(key=Run.standing)

    def winners(self) -> list[Run]:
        """The best run of each ranking that has one."""
        leaders = (_groups(runs)[0] for runs in self.sections.values())
        return [group.best for group in leaders if group.can_win]

    def records(self) -> list[dict[str, Any]]:
        """An object for each run, in the order of the runs' own scores."""
        records = []
        for runs in self.sections.values():
            groups = {
                run.path: (place, group) for place, group in enumerate(_groups(runs), 1) for run in group.runs
            }
            settings = differing([run.settings for run in runs])
            for rank, (run, own) in enumerate(zip(runs, settings, strict=True), 1):
                state, (place, group) = run.state, groups[run.path]
                records.append(
                    {"rank": rank, "directory": str(run.path), "status": state.status, "step": state.step}
                    | {"monitor": state.monitor, "mode": state.mode, "score": state.score, "settings": own}
                    | {"group": place, **group.counts, "mean": group.mean, "std": group.deviation}
                    | state.model_dump(include={"valid", "test", "error"})
                    | {"note": run.facts.note, "command": command(run)}
                )
        return records

    def csv(self) -> str:
        rows = []
        for record in self.records():
            row: dict[str, Any] = {}
            for key, value in record.items():
                prefix = "" if key == "settings" else f"{key}/"
                if isinstance(value, dict):
                    row |= {prefix + name: item for name, item in value.items()}
                else:
                    row[key] = value
            rows.append({_cell(key): _cell(value) for key, value in row.items()})
        file = io.StringIO()
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return file.getvalue()

    def text(self, root: Path, most: int | None = None) -> Text:
        return Text("\n\n").join(_section(runs, root, most) for runs in self.sections.values())


def command(run: Run) -> str:
    """The command that trains this run again, with the values that it ended with."""
    changed = {key: pair[1] for change in run.facts.changes for key, pair in change.keys.items()}
    words = [word for word in run.facts.overrides if not word.lstrip("+~").startswith(("hydra", "-"))]
    words = [word for word in words if word.lstrip("+~").partition("=")[0] not in changed]
    words += [f"{key}={text_of(value)}" for key, value in changed.items()]
    place = f"cd {shlex.quote(run.facts.cwd)} && " if run.facts.cwd not in ("", str(Path.cwd())) else ""
    return f"{place}trainkit train {shlex.join(words)}"


def _groups(runs: list[Run]) -> list[Group]:
    """`runs` are in the order of their scores."""
    alike: dict[object, list[Run]] = defaultdict(list)
    for run, settings in zip(runs, differing([run.settings for run in runs]), strict=True):
        complete = run.state.status == "finished" and run.state.score is not None
        alike[repr(settings | dict.fromkeys(REPEATS)) if complete else run.path].append(run)
    return sorted(map(Group, alike.values()), key=Group.key)


def _section(runs: list[Run], root: Path, most: int | None) -> Text:
    groups, state = _groups(runs), runs[0].state
    order = f"by validation {state.monitor}, {'lower' if state.mode == 'min' else 'higher'} is better"
    title = f"{plural(len(runs), 'run')} {order if state.monitor else 'with nothing monitored'}"
    won = groups[0].can_win
    styles = ["" if each.state.status == "finished" else STYLES.get(each.state.status, "") for each in groups]
    if won:
        styles[0] = "bold green"
    rows = map(Text, _table(runs, groups[:most], root), ["dim", *styles], strict=False)
    lines = [Text(one_line(title), "bold"), *rows]
    if most and len(groups) > most:
        rest = f"  and {len(groups) - most:,} more: trainkit runs {short_path(root)}"
        lines.append(Text(printable(rest), "dim"))
    if won:
        best = groups[0].best
        late = any(change.step for change in best.facts.changes)
        how = "It was changed on its way, so this comes only close:" if late else "To train it again:"
        lines += [Text(), Text(one_line(f"The best is {short_path(best.path)}. {how}", 2000))]
        lines.append(Text(f"  {one_line(command(best), 10_000)}", "cyan"))
    return Text("\n").join(lines)


def _table(runs: list[Run], groups: list[Group], root: Path) -> list[str]:
    settings = dict(zip((run.path for run in runs), essentials(runs), strict=True))
    keys = sorted(settings[runs[0].path], key=lambda key: key in REPEATS)
    names = short_names(keys).values() if len(keys) > 2 else keys
    counts = [name for name in ("seeds", "folds") if any(group.counts[name] > 1 for group in groups)]
    spread = ["± std", *counts] if counts else []
    noted = ["note"] if any(run.facts.note for run in runs) else []
    rows = [["", runs[0].state.monitor or "", *spread, *names, *noted, "status", "step", "run"]]
    for rank, group in enumerate(groups, 1):
        row = [str(rank), "" if group.mean is None else number(group.mean)]
        if spread:
            row += ["" if group.deviation is None else f"{group.deviation:.2g}"]
            row += [str(group.counts[name] or "") for name in counts]
        row += [",".join(dict.fromkeys(settings[run.path][key] for run in group.runs)) for key in keys]
        if noted:
            row.append("; ".join(dict.fromkeys(run.facts.note for run in group.runs if run.facts.note)))
        folders = [str(run.path.relative_to(root)) if run.path != root else root.name for run in group.runs]
        more = f" and {len(folders) - 3} more" if len(folders) > 3 else ""
        rows.append([*row, group.state.status, f"{group.state.step:,}", ", ".join(folders[:3]) + more])
    return _aligned(rows, 2 + len(spread))


def _aligned(rows: list[list[str]], numbers: int) -> list[str]:
    """Plain lines, which are far quicker than a rich table. The first columns hold numbers."""
    cells = [[one_line(cell, 60) for cell in row[:-1]] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row, whole in zip(cells, rows, strict=True):
        line = ""
        for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(cell))
            line += f"  {gap}{cell}" if place < numbers or place == len(row) - 1 else f"  {cell}{gap}"
        lines.append(f"{line}  {one_line(whole[-1], 2000)}")
    return lines


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if value is None or type(value) in (int, float):
        return value
    text = printable(text_of(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
