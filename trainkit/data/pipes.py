"""Data on a pipe, which can be read only once, as a file that a run can resume from."""

import logging
import os
import shutil
from codecs import BOM_UTF8
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from trainkit.errors import InputError
from trainkit.files import checksum, sync

log = logging.getLogger(__name__)


def as_file(path: Path, folder: Path = Path("outputs/piped")) -> Path:
    """The path itself or, for a stream, a copy in `folder` that is named by its content."""
    if not (os.path.exists(path) and _is_stream(path)):  # noqa: PTH110 (a name may be too long to look up)
        return path
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError(f"{path} is a pipe, which several processes cannot share. Save it as a file.")
    status = path.stat()
    return _copy(path, folder.absolute(), (status.st_dev, status.st_ino))


def _is_stream(path: Path) -> bool:
    # These names mean another file in each process, even where the shell redirected an ordinary one.
    return path.is_fifo() or str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))


@cache  # Each job of a sweep asks for it.
def _copy(path: Path, folder: Path, identity: tuple[int, int]) -> Path:
    if path.is_char_device():
        raise InputError(f"Nothing is piped to {path}.")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            copy = Path(scratch, "copy")
            with path.open("rb") as stream, copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
            if not copy.stat().st_size:
                raise InputError(f"{path} is empty: nothing came through the pipe.")
            sync(copy)
            suffix = "".join(path.resolve().suffixes[-2:]) or _suffix_for(copy)
            copy = copy.replace(folder / f"{checksum(copy)[:16]}{suffix}")
    except OSError as error:
        raise InputError(f"Cannot copy {path} to {folder}: {error.strerror}") from None
    log.info(f"{path} can be read only once, so it was saved as {copy}.")
    return copy


def _suffix_for(path: Path) -> str:
    with path.open("rb") as file:
        start = b"".join(file.read(256).removeprefix(BOM_UTF8).split())
    if start.startswith(b"PAR1"):
        return ".parquet"
    return ".json" if start.startswith((b'{"', b"[{")) else ".txt"
