"""Labelled images, from class folders or a table of paths, under a pretrained model's preprocessing."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, override

import numpy as np
from pydantic import Field
from torch import Tensor
lazy from PIL import Image

from trainkit.data.base import SPLITS, Examples, LazyExamples, SplitName
from trainkit.data.paths import Files, listed
from trainkit.data.splits import Selection
from trainkit.data.tables import Column
from trainkit.data.text import read_lines
from trainkit.errors import InputError, require
from trainkit.pretrained.base import Kind
from trainkit.pretrained.vision import ImageBase, Preprocessing
from trainkit.tasks.classify import folders
from trainkit.tasks.classify.corpus import Columns
from trainkit.tasks.classify.data import Example, Labelled
from trainkit.tasks.classify.image_corpus import ImageCorpus
from trainkit.tasks.classify.listing import Listing, sources
from trainkit.tasks.classify.pictures import as_shown, augmented, read_picture
from trainkit.tasks.classify.samples import sample_images

KIND = Kind("an image classifier", ("AutoModelForImageClassification",), "AutoImageProcessor")
QUICK_SIDES = {"dinov2": 140}
"""Pixels, for networks that learned from small images too, and lose little on them."""


class LabelledImages(Labelled[ImageCorpus]):
    noun = compared = "images"
    fixed: ClassVar[tuple[str, ...]] = (*Labelled.fixed, "size")
    joined_batches = 1

    base: ImageBase

    def __init__(
        self,
        model: str,
        image: Column = "image",
        folder: str = ".",
        size: Annotated[int, Field(ge=16, le=2048)] | None = None,
        zoom: Annotated[float, Field(ge=0, lt=1)] = 0.2,
        flip: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        for library in ("PIL", "torchvision", "pillow_heif.HeifImagePlugin"):  # The last teaches Pillow HEIC.
            require(library, "images")
        self.listing = Listing(Columns("data.image", [image], self.label_columns, self.encoding), folder)
        self.base, self.size, self.zoom, self.flip = ImageBase(model, KIND), size, zoom, flip
        self._enter_split_folders()

    def _enter_split_folders(self) -> None:
        """A folder of splits stands for the one that is asked for, and gives any that were not named."""
        given = dict(self.paths)
        for name in SPLITS:
            folder = given[name] or given["train"]
            if not isinstance(folder, Path) or not folder.is_dir():
                continue
            splits = folders.split_folders(folder)
            if given[name] and splits and name not in splits:
                raise InputError(f"data.{name}: {folder} holds splits, but not this one. Name one of them.")
            if name in splits and (given[name] or name == "test" or not self._folds):
                self.paths[name] = splits[name]

    @override
    def opened(self) -> None:
        self.preprocessing = Preprocessing(self.base.preprocessor)

    @override
    def prepare_base(self) -> None:
        own = self.preprocessing.shape[0]
        side = self.size or min(own, QUICK_SIDES.get(self.base.config.model_type, own))
        if side != own:
            self.base.resize(side)
            self.opened()

    @override
    def find_sample(self) -> tuple[str, Mapping[SplitName, Files]]:
        return "a small made-up sample of shapes", sample_images()

    @override
    def file_settings(self) -> list[str]:
        changed = {"image": self.listing.columns.inputs != ["image"], "folder": self.listing.folder != "."}
        return [key for key, value in changed.items() if value] + super().file_settings()

    @override
    def has_class_folders(self) -> bool:
        return all(path.is_dir() or folders.is_image(path) for path in sources(self.files_of("train") or []))

    @override
    def read_corpus(self, files: Files, is_sample: bool) -> ImageCorpus:
        return ImageCorpus(files, self.listing, self.preprocessing, self.base.cache_key())

    @override
    def files(self) -> list[Path]:
        named = sources([path for files in self.paths.values() for path in listed(files)])
        images = (Path(name) for source in named for (name,), _ in self.listing.rows(source))
        return [path for path in (*named, *images) if path.is_file()]

    @override
    def usable(self, chosen: Selection[ImageCorpus]) -> Selection[ImageCorpus]:
        unreadable = chosen.corpus.problems.lengths() > 0
        if not len(chosen.only(~unreadable)):
            raise InputError(
                f"None of the {chosen.name} images can be read{chosen.corpus.mention(chosen.rows)}"
            )
        return chosen.without(unreadable, "cannot be read")

    @override
    def example(self, corpus: ImageCorpus, training: bool, row: int) -> Example:
        view = augmented(corpus.views[row], self.zoom, self.flip) if training else corpus.views[row]
        return Example(corpus.inputs(row)[0].removeprefix(f"{Path.cwd()}/"), view)

    @override
    def join(self, contents: list[Any]) -> dict[str, Tensor]:
        return {"pixel_values": self.preprocessing.normalise(contents)}

    @override
    def suitable_steps(self, epoch: int) -> int:
        """One pass, since the head is fitted already, but up to four over a few images."""
        return max(epoch, min(4 * epoch, 40))

    @override
    def report(self) -> dict[str, str]:
        return {"size": "{} by {} pixels".format(*self.preprocessing.shape)} | super().report()

    @override
    def input_columns(self) -> Sequence[Column]:
        return self.listing.columns.inputs

    @override
    def holds_table(self, path: Path) -> bool:
        return path.suffix.lower() not in folders.SUFFIXES and super().holds_table(path)

    @override
    def read_inputs(self, path: Path) -> Iterator[str]:
        if path.is_dir():
            if not any(folders.images_below(path)):
                raise InputError(f"There are no images in {path}.")
            return map(str, folders.images_below(path))
        if path.suffix.lower() in folders.SUFFIXES:
            return iter([str(path)])
        if self.holds_table(path):
            return self.listing.paths(path)
        return (self.listing.locate(line.strip(), path) for line in read_lines(path, self.encoding))

    @override
    def encode(self, inputs: list[Any]) -> Examples:
        return LazyExamples(self._unlabelled, inputs)

    def _unlabelled(self, given: Any) -> Example:
        """From a path, a row with a path, or one of Pillow's images."""
        if isinstance(given, Image.Image):
            return Example("(an image)", self.preprocessing.view(as_shown(given)))
        name = (
            str(given).strip() if isinstance(given, str | PathLike) else self.listing.columns.cells(given)[0]
        )
        if not name:
            return Example("", np.zeros(self.preprocessing.shape, np.uint8))
        try:
            return Example(name, self.preprocessing.view(read_picture(Path(name))))
        except InputError as error:
            raise InputError(f"Cannot read {error}") from None
