"""What may have changed around a run since it began: its data, its author's code, and the libraries."""

import logging
from contextlib import suppress

from trainkit.config.sources import own_sources
from trainkit.config.typed import Settings
from trainkit.errors import InputError
from trainkit.files import checksum
from trainkit.runs.directory import RunDirectory
from trainkit.runs.facts import installed_versions
from trainkit.runs.model_folder import ModelFolder
lazy from trainkit.commands.assets import check_unchanged, fingerprint

log = logging.getLogger(__name__)


def report_code(run: RunDirectory, settings: Settings) -> None:
    """Record the user's source files at the start, and later name those that differ."""
    now = {name: checksum(path) for name, path in own_sources(settings.plain).items()}
    known = run.facts().code
    if known is None:
        run.update_facts(code=now)
    elif edited := [name for name in now if now[name] != known.get(name)]:
        log.warning(
            f"Your code has changed since this run began: {', '.join(edited)}. "
            "What the run has learned so far came from the earlier code."
        )


def report_versions(run: RunDirectory) -> None:
    known = run.facts().versions
    changes = [
        f"{name} {known[name]} -> {version}"
        for name, version in installed_versions().items()
        if known.get(name, version) != version
    ]
    if changes and run.has_begun():
        log.warning(f"This run began under other versions, so rounding may differ: {', '.join(changes)}.")


def check_data(run: RunDirectory, settings: Settings) -> None:
    """Refuse to pass off a finished run as the result of data that it never saw. Its files may be gone."""
    data, now = settings.data.build(), []
    data.load(ModelFolder(run.model).assets)
    with suppress(InputError):
        now = fingerprint(settings, data)
    if now and (known := run.facts().data) is not None:
        check_unchanged(known, now)
