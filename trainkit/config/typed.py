"""A checked configuration as a typed value, whose parts can build themselves."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from trainkit.config.schema import holds_target, kind_of
from trainkit.config.signatures import convert, members, parameters
from trainkit.config.targets import locate
from trainkit.runs.model_folder import ModelFolder
from trainkit.settings import Config, Trainer, flatten

# `check` has imported what may be imported. Distrusting the whole disk makes sure that nothing else is.
NOWHERE = Path("/")


@dataclass(frozen=True)
class Part:
    """The model, the data, the optimizer, the scheduler, or anything in them that has a `_target_`."""

    values: Config
    kind: type = object

    @property
    def cls(self) -> Any:
        return locate(self.values["_target_"], self.kind, "_target_", NOWHERE)

    @property
    def name(self) -> str:
        return self.values["_target_"].rpartition(".")[2]

    def build(self, **supplied: Any) -> Any:
        """Construct it, with those of `supplied` that the constructor names."""
        accepted = parameters(self.cls)
        arguments = {name: value for name, value in supplied.items() if name in accepted}
        for name in self.values.keys() & accepted.keys():
            arguments[name] = _instantiate(self.values[name], accepted[name].annotation)
        built = self.cls(**arguments)
        for name in (
            self.values.keys() - accepted.keys() - {"_target_"}
        ):  # the batch keys, which any data takes
            setattr(built, name, self.values[name])
        return built

    def paths(self) -> dict[str, list[Path]]:
        """The keys that take paths: by their type, or else since `check` found a file that they name."""
        typed = {name for name, p in parameters(self.cls).items() if Path in members(p.annotation)}
        found = {}
        for key, value in flatten(self.values).items():
            items = value if isinstance(value, list) else [value]
            paths = [Path(item) for item in items if isinstance(item, str) and Path(item).is_absolute()]
            if paths or key in typed:
                found[key] = paths
        return found


def _instantiate(value: Any, annotation: Any) -> Any:
    if not holds_target(value):
        return convert(value, annotation) if value is not None else None
    if isinstance(value, list):
        return [_instantiate(item, Any) for item in value]
    if "_target_" not in value:
        return {key: _instantiate(item, Any) for key, item in value.items()}
    return Part(value).build()


@dataclass(frozen=True)
class Settings:
    plain: Config
    """As it is stored and compared."""
    seed: int
    init_from: Path | None
    trainer: Trainer
    model: Part
    data: Part
    optimizer: Part
    scheduler: Part

    @classmethod
    def of(cls, config: Config) -> Settings:
        init_from = Path(config["init_from"]) if config["init_from"] else None
        parts = (
            Part(config.get(name) or {}, kind_of(name))
            for name in ("model", "data", "optimizer", "scheduler")
        )
        return cls(config, config["seed"], init_from, Trainer(**config["trainer"]), *parts)

    @cached_property
    def source(self) -> ModelFolder | None:
        """What `init_from` names. It is opened only on demand, since a run may outlive it."""
        return ModelFolder.open(self.init_from) if self.init_from else None
