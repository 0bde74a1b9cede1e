"""The model that a run starts from, as its data sees it: all but the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

import transformers

from trainkit.data.base import Data
from trainkit.data.cache import cached
from trainkit.errors import InputError
from trainkit.files import checksums, digest
from trainkit.pretrained import hub, loading

FOLDER = "pretrained"  # in a run's assets
TOKENIZER_FILES = "tokenizer*", "vocab.*", "*.model", "*.spm"


@dataclass(frozen=True)
class Kind:
    """The networks that a task can train."""

    description: str
    """It ends the sentence "X is a gpt2 model, not ..."."""
    auto_classes: tuple[str, ...]
    """Names in transformers. The first that knows a model builds it."""
    preprocessor: str | None = None
    """`AutoImageProcessor` or `AutoFeatureExtractor`, for a model that takes more than text."""
    accepts: Callable[[Any], bool] = lambda config: True
    """For a kind that is narrower than what the auto classes build."""


class Base:
    """A configuration with its tokenizer and preprocessor. A run stores them, and uses what it stores."""

    def __init__(self, name: str, kind: Kind, **tokenizer_options: str) -> None:
        self.name, self.kind, self.options = name, kind, tokenizer_options
        self.origin: str | None = None
        """After `fit`, a name for the weights that means the same later."""
        self.inherited: Path | None = None
        """The assets of `init_from`, if they are this recipe's."""

    def fit(self) -> None:
        source = hub.fetch(self.name, hub.DESCRIPTION)
        self._open(source)

        def build(folder: Path) -> None:
            self.config.save_pretrained(folder)
            if not self.kind.preprocessor or self.has_tokenizer:
                self.tokenizer.save_pretrained(folder)
            if self.kind.preprocessor:
                self.preprocessor.save_pretrained(folder)
            if (source / loading.GENERATION).is_file():
                (source / loading.GENERATION).copy_into(folder)

        files = {path.name: digest(path) for pattern in hub.DESCRIPTION for path in source.glob(pattern)}
        key = [files, self.kind.preprocessor, self.options, transformers.__version__]
        self._open(cached("pretrained-1", key, build))
        self.origin = hub.pinned(self.name, source)

    def keep(self, part: Any) -> None:
        """While fitting, store a changed tokenizer or preprocessor in place of the published one."""
        with TemporaryDirectory() as scratch:
            changed = self.folder.copy_into(scratch)
            part.save_pretrained(changed)

            def build(folder: Path) -> None:
                for path in changed.iterdir():
                    path.copy_into(folder)

            self._open(cached("pretrained-1", checksums(changed), build))

    def save(self, assets: Path) -> None:
        self.folder.copy(assets / FOLDER)

    def load(self, assets: Path) -> None:
        self._open(assets / FOLDER)

    def _open(self, folder: Path) -> None:
        self.folder, self.config = folder, loading.read_config(folder, self.name)
        for part in ("tokenizer", "preprocessor"):
            vars(self).pop(part, None)
        known = (getattr(transformers, name) for name in self.kind.auto_classes)
        self.auto_class: Any = next((a for a in known if type(self.config) in a._model_mapping), None)
        if self.auto_class is None or not self.kind.accepts(self.config):
            raise InputError(f"{self.name} is a {self.config.model_type} model, not {self.kind.description}.")

    @property
    def has_tokenizer(self) -> bool:
        return any(any(self.folder.glob(pattern)) for pattern in TOKENIZER_FILES)

    @cached_property
    def tokenizer(self) -> Any:
        return loading.read_tokenizer(self.folder, self.name, self.config, **self.options)

    @cached_property
    def preprocessor(self) -> Any:
        assert self.kind.preprocessor
        return loading.read_preprocessor(self.kind.preprocessor, self.folder, self.name)

    def cache_key(self) -> Any:
        """A JSON value that changes whenever the tokenizer or preprocessor would."""
        return checksums(self.folder), self.options, transformers.__version__

    def check_length(self, key: str, length: int, stack: str = "text") -> None:
        """A table of positions has an end, which one long example would find hours into a run."""
        config = getattr(self.config, stack, self.config)
        names = f"max_{stack}_position_embeddings", "max_position_embeddings"
        most = next((getattr(config, name) for name in names if hasattr(config, name)), length)
        if length > most:
            raise InputError(f"{key}={length}, but {self.name} has only {most} positions. Set {key}={most}.")


class WithBase(Data):
    """Put first among a data set's parents, this fits, stores and reopens its `base`."""

    base: Base

    def opened(self) -> None:
        """Called once the base can be used: check settings against it here."""

    @override
    def fit(self) -> None:
        self.base.fit()
        self.opened()
        super().fit()

    @override
    def inherit(self, assets: Path) -> None:
        super().inherit(assets)
        self.base.inherited = assets

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        self.base.save(assets)

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.base.load(assets)
        self.opened()
