"""A configuration that is not checked yet, and that remembers where each key came from."""

import copy
from dataclasses import dataclass, field
from typing import Any

from trainkit.config.overrides import Override, displaced
from trainkit.errors import InputError
from trainkit.settings import Config, flatten

COMMAND_LINE = "the command line"


@dataclass
class Draft:
    values: Config
    overrides: list[Override] = field(default_factory=list)
    files: dict[str, Config] = field(default_factory=dict)
    """What each file sets, strongest first."""
    stored: bool = False
    """A stored configuration gains no keys, or a new argument of its class would pass for a change."""

    def __post_init__(self) -> None:
        for key in displaced(self.overrides):
            section, name = key.split(".")
            if isinstance(self.values.get(section), dict) and name in self.values[section]:
                self.values[section][name] = None

    @classmethod
    def amend(cls, saved: Config, file: str, arguments: list[str]) -> Draft:
        """A stored configuration with overrides. It never meets OmegaConf, so nothing is interpolated."""
        values = copy.deepcopy(saved)
        overrides = [Override.parse(argument) for argument in arguments]
        for override in overrides:
            if override.picks_option or override.key.startswith("hydra."):
                raise InputError(
                    f"{override.argument}: a stored run takes single values only. "
                    "To build on it with other parts, start a new run with init_from."
                )
            *parents, name = override.key.split(".")
            node = values
            for parent in parents:
                if not isinstance(node.get(parent), dict):
                    node[parent] = {}
                node = node[parent]
            node[name] = override.value
        return cls(values, overrides, {file: saved}, stored=True)

    def typed(self, key: str) -> str | None:
        return next((o.text for o in reversed(self.overrides) if o.key == key), None)

    def origin(self, key: str) -> str:
        return [COMMAND_LINE, *self.files, "the configuration"][self.rank(key)]

    def rank(self, key: str) -> int:
        """The place of the strongest layer that sets this key or one below it."""
        layers: list[Any] = [[o.key for o in self.overrides], *map(flatten, self.files.values())]
        sets = (any(f"{name}.".startswith(f"{key}.") for name in layer) for layer in layers)
        return next((place for place, found in enumerate(sets) if found), len(layers))
