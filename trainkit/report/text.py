"""Numbers and users' text, made fit to show."""

import re
import shlex
from pathlib import Path
from typing import Any

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """With control characters written out, so that no text can command a terminal."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def one_line(text: object, limit: int = 300) -> str:
    line = printable(text).replace("\n", "\\n")
    return line if len(line) <= limit else line[: limit - 1] + "…"


def as_plain(value: Any) -> Any:
    """With tensors and arrays as numbers and lists. Their own text is rounded, and cut short."""
    if isinstance(value, dict):
        return {str(key): as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def number(value: float | None) -> str:
    if value is None:
        return "nan"
    if isinstance(value, int) or 1000 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:.2e}" if value and not 1e-3 <= abs(value) < 1000 else f"{value:#.4g}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02d}m" if hours else f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


def size(count: float) -> str:
    if count < 1e5:
        return f"{count / 1e3:.1f} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def short_path(path: Path) -> str:
    """As a shell word, and relative if it lies below the working directory."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def metrics_of(row: dict[str, Any]) -> dict[str, Any]:
    """The entries of a row that measure the model."""
    return {
        k: v for k, v in row.items() if k not in ("step", "split", "epoch") and not k.startswith("speed/")
    }


def tagged(row: dict[str, Any]) -> dict[str, float]:
    """A row's numbers under the names that dashboards group by, such as `train/loss`."""
    tags = {}
    for name, value in row.items():
        if name.startswith("speed/"):
            tags[f"speed/{row['split']}_{name.removeprefix('speed/')}"] = value
        elif name not in ("step", "split"):
            tags[f"{row['split']}/{name}"] = value
    return {tag: value for tag, value in tags.items() if value is not None}


def listed(metrics: dict[str, Any]) -> str:
    return "  ".join(f"{name} {number(value)}" for name, value in metrics.items())
