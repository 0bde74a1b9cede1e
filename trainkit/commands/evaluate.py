"""`trainkit evaluate`: a trained model's scores on the split that its run had, or on one that is named."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trainkit.commands.trained import Trained
from trainkit.config.overrides import Override
from trainkit.data.base import SplitName
from trainkit.engine.contract import checked_split
from trainkit.engine.seeds import reseed
from trainkit.errors import InputError
from trainkit.files import digest
from trainkit.runs.result import Metrics

log = logging.getLogger(__name__)


def evaluate(directory: Path, overrides: Sequence[str], trust_code: bool) -> tuple[str, Metrics]:
    """Score the test split, or the validation split if there is none."""
    new_test = any(
        f"{each.key}.".startswith("data.test.") and each.value for each in map(Override.parse, overrides)
    )
    model = Trained(directory, overrides, new_files=new_test, trust_code=trust_code)
    model.require_own_seed()
    for name in ("test", "valid"):
        reseed(model.settings.seed, "split")
        if examples := checked_split(model.data, name):
            _check_unchanged(model, name)
            done = model.evaluator.evaluate(model.task, examples)
            assert done, "Nothing asks this evaluator to stop."
            return name, done.metrics
        log.info(f"There is no {name} split.")
    raise InputError("There is nothing to score. Give data.test=FILE.")


def _check_unchanged(model: Trained, split: SplitName) -> None:
    """The files that a split comes from must be those that the run had, unless the user named them."""
    paths = model.settings.data.paths()
    own = [path for key, found in paths.items() if key.split(".")[0] == split for path in found]
    sources = {f"data.{split}"} if own else {f"data.{split}", "data.train"}
    known = model.folder.data_files()
    if known is None or sources & model.overridden:
        return
    now = {path for path in known if path.is_file()}
    with suppress(InputError):  # This split may not need the files that are missing.
        now |= {*model.data.files(), *known}
    for path in sorted(now):
        # A name may be a glob, or the start of the names of parallel files.
        concerned = not own or any(path.is_relative_to(name) or _matches(path, name) for name in own)
        if concerned and (not path.is_file() or known.get(path) != digest(path)):
            raise InputError(
                f"{path} has changed since the model was trained, so the {split} split is another. "
                "Restore the file, or name the one to score with data.test=FILE."
            )


def _matches(path: Path, name: Path) -> bool:
    return path.full_match(name) or path.full_match(f"{name}.*")
