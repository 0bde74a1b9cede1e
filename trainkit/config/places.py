"""Where recipes and group options are found. The working directory wins over the built-ins."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ and recipes/ inside the package; a checkout has them beside it.
BUILT_IN = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent

GROUPS = ("model", "data", "optimizer", "scheduler")


def options(folder: str) -> dict[str, Path]:
    """The YAML files in `recipes`, `conf` or `conf/<group>`, by name."""
    files = (path for root in (BUILT_IN, Path.cwd()) for path in sorted((root / folder).glob("*.yaml")))
    return {path.stem: path for path in files}


def is_built_in(path: Path) -> bool:
    return path.is_relative_to(BUILT_IN / "conf") or path.is_relative_to(BUILT_IN / "recipes")


def description(recipe: Path) -> str:
    first = recipe.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0]
    return first.lstrip("# ").strip() if first.startswith("#") and "@package" not in first else ""
