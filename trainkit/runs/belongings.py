"""Which files are a run's, a sweep's or an export's own, and so never to be written by anything else."""

from pathlib import Path

from trainkit.runs.directory import CONTENTS

OF_A_RUN = (*CONTENTS, ".lock", ".lease", "earlier-model.safetensors")
OF_A_SWEEP = ("sweep.json", "loggers.json", ".lock", ".lease")
OF_AN_EXPORT = ("assets", "code")


def owner_of(path: Path) -> Path | None:
    """The run, sweep or export that this path is, or would be, a part of."""
    path = path.resolve()
    for folder in path.parents:
        name = path.relative_to(folder).parts[0]
        if (folder / "run.json").is_file() and name in OF_A_RUN:
            return folder
        if (folder / "sweep.json").is_file() and name in OF_A_SWEEP:
            return folder
        # A task may add files of any name to an export.
        is_export = (folder / "model.json").is_file() and (folder / "assets").is_dir()
        if is_export and (name in OF_AN_EXPORT or path.is_file()):
            return folder
    return None
