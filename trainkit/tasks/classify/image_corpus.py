"""Labelled images, each decoded once into the memory-mapped cache."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray

from trainkit.data.corpus import text_hash
from trainkit.data.paths import Files
from trainkit.data.ragged import Ragged, append, append_texts, mapped
from trainkit.errors import InputError
from trainkit.pretrained.vision import Preprocessing, View
from trainkit.tasks.classify import folders
from trainkit.tasks.classify.corpus import LabelledCorpus, Row
from trainkit.tasks.classify.listing import Listing, sources
from trainkit.tasks.classify.pictures import read_picture

log = logging.getLogger(__name__)

NAMED = 10  # unreadable images in a warning


class ImageCorpus(LabelledCorpus):
    kind = "labelled-images-1"
    chunk_size = 64

    def __init__(self, files: Files, listing: Listing, preprocessing: Preprocessing, key: Any) -> None:
        """`key` changes with `preprocessing`."""
        self.preprocessing, paths = preprocessing, sources(files)
        rows = [row for source in paths for row in listing.rows(source)]
        if paths[0].is_dir():
            _check_classes(paths[0], rows)
        stamps = hashlib.sha256()
        for (name,), label in rows:
            stamps.update(ascii((name, label, _stamp(Path(name)))).encode())
        super().__init__(paths, [stamps.hexdigest(), key], rows, len(rows))
        self.views = mapped(self.folder / "views", np.uint8).reshape(-1, *preprocessing.shape)
        self.problems = Ragged(self.folder / "problems")

    @override
    def store_inputs(self, folder: Path, rows: list[Row]) -> list[int]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            views, problems = zip(*pool.map(self._decode, (name for (name,), _ in rows)), strict=True)
        append(folder / "views", np.stack(views))
        append_texts(folder / "problems", problems)
        return [text_hash(hashlib.sha256(view).hexdigest()) for view in views]

    def _decode(self, name: str) -> tuple[View, str]:
        """Its view, or else what is wrong with it."""
        try:
            if not name:
                raise InputError("a row names no image")
            return self.preprocessing.view(read_picture(Path(name))), ""
        except InputError as error:
            return np.zeros(self.preprocessing.shape, np.uint8), str(error)

    @override
    def mention(self, rows: NDArray[np.uint32]) -> str:
        names = [self.problems.text(row) or self.inputs(row)[0] for row in rows[:NAMED].tolist()]
        return ":" + "".join(f"\n  {name}" for name in names) + ("\n  ..." if len(rows) > NAMED else "")


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Any write changes it, and it takes no reading."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _check_classes(root: Path, rows: list[Row]) -> None:
    labels = {label for _, label in rows}
    if not labels:
        raise InputError(f"There are no images in {root}.")
    if labels == {""}:
        raise InputError(f"Put the images of {root} in a folder for each class, or give a table of labels.")
    if empty := [
        each.name for each in folders.subfolders(folders.unwrapped(root)) if each.name not in labels
    ]:
        log.warning(f"These folders of {root} hold no images: {', '.join(empty[:NAMED])}.")
