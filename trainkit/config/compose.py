"""From command-line arguments to one configuration, through Hydra."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from trainkit.config.draft import Draft
from trainkit.config.like import stored_recipe
from trainkit.config.overrides import FILES, Override
from trainkit.config.places import BUILT_IN, GROUPS, is_built_in, options
from trainkit.errors import InputError, suggest
from trainkit.settings import Config, Trainer
lazy from trainkit.config.schema import check_trainer

ROOT = "trainkit_root"
OUTPUTS = "outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S}"

OmegaConf.register_new_resolver(
    "if", lambda condition, then, otherwise: then if condition else otherwise, replace=True
)


@dataclass
class Job:
    """What one `trainkit train` asks for."""

    draft: Draft
    name: str
    directory: Path
    chosen: bool
    """Whether the user chose the directory, and so may mean to continue what is in it."""
    own_files: list[str]
    """The recipes and options that came from the working directory."""
    multirun: bool = False
    """Whether a recipe makes it a sweep."""

    @property
    def arguments(self) -> list[str]:
        return [override.argument for override in self.draft.overrides]


def compose(arguments: list[str]) -> Job:
    overrides = [Override.parse(argument) for argument in arguments]
    with composed(overrides) as (config, files):
        if config.hydra.job.chdir:
            raise InputError("hydra.job.chdir is not supported: paths stay relative to where you are.")
        chosen = OmegaConf.to_container(config.hydra.run)["dir"] != OUTPUTS  # type: ignore[call-overload,index]
        name = str(config.hydra.job.name)
        directory = Path(str(config.hydra.run.dir)).expanduser().absolute()
        multirun = config.hydra.mode == RunMode.MULTIRUN
        keys = [str(key) for key in config if key != "hydra"]
        values = {key: _plain(config[key]) for key in keys}
    own = [str(path) for path in files if not is_built_in(path)]
    draft = Draft(values, overrides, {str(path): content for path, content in files.items()})
    return Job(draft, name, directory, chosen, own, multirun)


def show(arguments: list[str], part: str, resolve: bool) -> str:
    """What Hydra's `--cfg job|hydra|all` prints."""
    if part == "job":
        draft = compose(arguments).draft
        return yaml.safe_dump(draft.values | check_trainer(draft), sort_keys=False, allow_unicode=True)
    with composed([Override.parse(argument) for argument in arguments]) as (config, _):
        shown = config if part == "all" else OmegaConf.masked_copy(config, "hydra")
        return OmegaConf.to_yaml(shown, resolve=resolve)


@contextmanager
def composed(overrides: list[Override]) -> Iterator[tuple[DictConfig, dict[Path, Config]]]:
    """Hydra's own view of a job, with the files it came from. Hydra's errors become messages."""
    picked = {o.key: o.text for o in overrides if o.key in (*GROUPS, "recipe") and not o.deletes}
    for group, name in picked.items():
        known = options("recipes" if group == "recipe" else f"conf/{group}")
        if name not in known:
            raise InputError(f"There is no {group} named {name!r}. {suggest(name, known)}")
    name, recipes = _recipes(picked, overrides)
    overrides = [override for override in overrides if override.key != "like"]
    try:
        with _hydra():
            _register(name, recipes)
            if "recipe" not in picked:
                config = _compose([*(Override.parse(f"recipe={path.stem}") for path in recipes), *overrides])
            elif picked.keys() & set(GROUPS):
                config = _compose_with_other_options(name, recipes, picked, overrides)
            else:
                config = _compose(overrides)
            HydraConfig.instance().set_config(config)
            choices = config.hydra.runtime.choices
            paths = {group: options(f"conf/{group}").get(choices.get(group)) for group in GROUPS}
            files = recipes | {path: {group: _read(path)} for group, path in paths.items() if path}
            yield config, files | {(root := options("conf")["config"]): _read(root)}
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value.") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        detail = f" {error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        raise InputError(
            f"{error}{detail}".split("\nConfig search path")[0].split("\n    full_key")[0]
        ) from None


def _recipes(picked: dict[str, str], overrides: list[Override]) -> tuple[str, dict[Path, Config]]:
    """The job's name and its recipes. `like=RUN`, which is how `--like` arrives, stands in for a recipe."""
    stored = [override.value for override in overrides if override.key == "like"]
    if stored and "recipe" in picked:
        raise InputError("--like takes the place of +recipe. Give one of them.")
    if stored:
        name, file, recipe = stored_recipe(Path(stored[-1]), picked)
        return name, {file: recipe}
    return (picked["recipe"], _recipe_chain(picked["recipe"])) if "recipe" in picked else ("run", {})


def _compose_with_other_options(
    name: str, recipes: dict[Path, Config], picked: dict[str, str], overrides: list[Override]
) -> DictConfig:
    """A recipe's values for a group belong to its own option: Muon's rate would be wrong for SGD."""
    own = _compose([Override.parse(f"recipe={name}")])
    choices = own.hydra.runtime.choices
    swapped = [group for group in GROUPS if picked.get(group, choices[group]) != choices[group]]
    recipes |= {path: _without(recipe, swapped) for path, recipe in recipes.items()}
    _register(name, recipes)
    config = _compose(overrides)
    _refuse_lost_files(
        OmegaConf.select(own, "data.train", throw_on_resolution_failure=False), config, overrides
    )
    return config


def _refuse_lost_files(before: Any, config: DictConfig, overrides: list[Override]) -> None:
    """An option with no files of its own would train on its sample."""
    is_typed = any(override.key == "data.train" for override in overrides)
    if before and not is_typed and OmegaConf.select(config, "data.train", default="absent") is None:
        raise InputError(
            f"data={config.hydra.runtime.choices.data} replaces all the settings under `data`, and so drops "
            f"the training files. Name them again, as in data.train={before}"
        )


@contextmanager
def _hydra() -> Iterator[None]:
    # The caller may be a Hydra application itself, such as a launcher.
    outer, outer_config = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize(config_path=None, job_name="trainkit", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = outer, outer_config


def _compose(overrides: list[Override]) -> DictConfig:
    arguments = []
    for override in overrides:
        if override.key in FILES and not override.deletes:  # Hydra would merge it with any named sets.
            arguments.append(f"++{override.key}=null")
        arguments.append(override.for_hydra())
    config = hydra.compose(ROOT, arguments, return_hydra_config=True)
    with open_dict(config):
        config.hydra.job.override_dirname = ",".join(
            sorted(o.argument for o in overrides if not o.key.startswith("hydra"))
        )
    return config


def _register(name: str, recipes: dict[Path, Config]) -> None:
    store = ConfigStore.instance()
    root = _read(BUILT_IN / "conf" / "config.yaml") | _read(options("conf")["config"])
    root["trainer"] = asdict(Trainer()) | (root.get("trainer") or {})
    folders = [folder for folder in (Path.cwd() / "conf", BUILT_IN / "conf") if folder.is_dir()]
    ours = {
        "searchpath": [f"file://{folder}" for folder in folders],
        "job": {"name": name},
        "run": {"dir": OUTPUTS},
        "sweep": {"dir": OUTPUTS},
    }
    store.store(ROOT, root | {"hydra": ours | (root.get("hydra") or {})})
    for path, recipe in recipes.items():
        defaults = recipe.get("defaults", [])
        if defaults and "_self_" not in defaults:  # A recipe's values win over those it builds on.
            place = sum(isinstance(entry, str) for entry in defaults)
            recipe = recipe | {"defaults": [*defaults[:place], "_self_", *defaults[place:]]}
        store.store(path.stem, recipe, group="recipe", package="_global_")


def _recipe_chain(name: str, seen: tuple[str, ...] = ()) -> dict[Path, Config]:
    """A recipe, then the recipes that it lists under `defaults`."""
    known = options("recipes")
    if name in seen:
        raise InputError(f"{known[name]} builds on itself. Give your recipe another name.")
    chain = {known[name]: _read(known[name])}
    for entry in chain[known[name]].get("defaults") or []:
        if isinstance(entry, str) and entry in known:
            chain |= _recipe_chain(entry, (*seen, name))
    return chain


def _read(path: Path) -> Config:
    try:
        content = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values.")
    if isinstance(content.get("defaults"), list):
        content["defaults"] = [_as_names(entry) for entry in content["defaults"]]
    return {str(key): value for key, value in content.items()}


def _as_names(entry: Any) -> Any:
    """YAML reads the name of an option such as 101 as a number."""
    if isinstance(entry, dict):
        return {group: _as_names(option) for group, option in entry.items()}
    return str(entry) if isinstance(entry, int | float) else entry


def _without(recipe: Config, groups: list[str]) -> Config:
    return {key: value for key, value in recipe.items() if key not in groups}


def _plain(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return value
