"""From a model's name to a folder on this machine."""

import sys
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import constants, errors, get_session, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from trainkit.errors import InputError

DESCRIPTION = ["*.json", "*.model", "*.spm", "*.txt", "*.jinja"]
"""The configuration and the tokenizer, which are enough to tell whether the weights are worth fetching."""


class _Bar(tqdm):
    """Shown only on a terminal, and only while a download takes time."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        shown = sys.stderr.isatty() and options.get("desc") == "Downloading bytes"
        super().__init__(*arguments, **options | {"disable": not shown, "delay": 1, "leave": False})


def fetch(name: str, patterns: list[str]) -> Path:
    """The folder that `name` is, or else a hub model's (`id` or `id@revision`) with these files in it."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder.absolute()
    repository, _, revision = name.partition("@")
    hooks = get_session().event_hooks["request"]
    hooks.append(_limit_waiting)
    try:
        snapshot = snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=patterns,
            ignore_patterns="*/*",
            tqdm_class=_Bar,
        )
    except (OSError, httpx2.HTTPError, errors.HFValidationError) as error:
        raise InputError(f"The model {name} is not a folder, and {_explain(error)}.") from None
    finally:
        hooks.remove(_limit_waiting)
    return Path(snapshot)


def _limit_waiting(request: httpx2.Request) -> None:
    """The hub's client would wait for ever for a list of files."""
    limits = request.extensions["timeout"]
    request.extensions["timeout"] = {key: limits[key] or constants.HF_HUB_ETAG_TIMEOUT for key in limits}


def pinned(name: str, folder: Path) -> str:
    """A name for what `fetch` found that means the same later, and from any working directory."""
    if Path(name).expanduser().is_dir():
        return str(folder)
    return f"{name.partition('@')[0]}@{folder.name}"  # A snapshot's folder is named after its commit.


def _explain(error: BaseException) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # It stands for whatever kept the hub from answering.
    if isinstance(error, errors.HFValidationError):
        return "is not the id of a hub model either"
    if isinstance(error, errors.GatedRepoError):
        return "the model is gated: accept its terms on the hub, then run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the hub has no such revision of the model"
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        if status in (401, 403, 404):
            return f"the hub offers no such model (HTTP {status}). A private one needs `hf auth login`"
        return f"the hub failed to serve it (HTTP {status})"
    if constants.HF_HUB_OFFLINE:
        return "is not in the cache, while HF_HUB_OFFLINE forbids downloading it"
    if isinstance(error, httpx2.TimeoutException):
        return (
            "is not in the cache, and the hub does not answer. HF_HUB_ETAG_TIMEOUT sets the seconds to wait"
        )
    if isinstance(error, OSError) and error.filename:
        return f"it cannot be cached: {error}"
    return f"is not in the cache, and the hub cannot be reached ({type(error).__name__}). Check the network"
