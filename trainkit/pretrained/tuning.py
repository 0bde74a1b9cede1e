"""The parent of every task that trains a network of transformers, whole or through adapters."""

import copy
import json
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal, override

from pydantic import PositiveFloat, PositiveInt

from trainkit.errors import InputError
from trainkit.files import write_json
from trainkit.pretrained.attention import use_own_attention
from trainkit.pretrained.base import Base
from trainkit.pretrained.kernels import FastKernels
from trainkit.pretrained.lora import Adapters
from trainkit.pretrained.networks import Head, Plan, write_config, write_network
from trainkit.pretrained.origin import EXPORTED, FORMAT_1, Origin
from trainkit.settings import Probability
from trainkit.task import Task

NOTES = "network.json"


class FineTuning(Task):
    """A subclass calls `open` in its constructor, and runs `network` inside `with FastKernels()`."""

    fixed: ClassVar[tuple[str, ...]] = ("lora_rank", "lora_alpha", "lora_targets")

    network: Any

    def __init__(
        self,
        dropout: Probability | None = None,
        gradient_checkpointing: bool = False,
        lora_rank: PositiveInt | None = None,
        lora_alpha: PositiveFloat | None = None,
        lora_targets: list[str] | None = None,
        export_as: Literal["merged", "adapter"] = "merged",
        **rest: Any,
    ) -> None:
        super().__init__(**rest)
        if not lora_rank and (lora_alpha or lora_targets or export_as == "adapter"):
            raise InputError(
                "model.lora_alpha, model.lora_targets and model.export_as=adapter need model.lora_rank."
            )
        self.dropout, self.gradient_checkpointing, self.export_as = dropout, gradient_checkpointing, export_as
        self.lora_rank, self.lora_alpha, self.lora_targets = lora_rank, lora_alpha, lora_targets
        self.notes: dict[str, Any] = {}
        """What the run stores about its network. It is empty unless `open` was called."""
        self.adapters: Adapters | None = None
        self._unsaved: set[str] = set()
        self._awaits_weights = False

    def open(
        self,
        base: Base,
        assets: Path | None,
        name: str,
        config: Mapping[str, Any] | None = None,
        head: Head = "published",
        tokens: Iterable[int] = (),
    ) -> None:
        """Make `network`, with these changes to the published configuration.

        The embeddings grow to hold the ids in `tokens`, whose rows train even under LoRA.
        """
        if not assets and base.name != name:
            raise InputError("data.model must be model.name. Set only model.name, and the other follows.")
        self.base, tokens = base, sorted(set(tokens))
        changed = _configured(base.config, config or {}, self.dropout)
        self._plan = Plan(base.auto_class, changed, head, max(tokens, default=-1) + 1)

        stored = assets or base.inherited
        self._read_notes(stored, name, is_new=not assets)
        if stored and not self.lora_rank:
            self.network = self._plan.blank(self.notes["trainable"])
            self._awaits_weights = not self.notes["inherited"]
        else:
            self._files = self.origin.files(stored)
            self.network, made = self._plan.loaded(self._files, frozen=bool(self.lora_rank))
            if self.lora_rank:
                if not stored and (unlearned := self.unlearned_tokens()):
                    self.notes["tokens"] = unlearned
                self._adapt(self.lora_rank, made, sorted({*tokens, *self.notes.get("tokens", ())}))
            else:
                self.notes["trainable"] = {key: p.requires_grad for key, p in self.network.named_parameters()}

        use_own_attention(self.network)
        if self.gradient_checkpointing:
            if not self.network.supports_gradient_checkpointing:
                raise InputError(f"{name} does not support model.gradient_checkpointing.")
            self.network.activation_checkpointing_enable({"use_reentrant": False, "context_fn": _both_passes})

    def unlearned_tokens(self) -> list[int]:
        """More tokens whose rows must train under LoRA. A new run asks once, with `network` as published."""
        return []

    def _read_notes(self, stored: Path | None, name: str, is_new: bool) -> None:
        settings = {"name": name} | {key: getattr(self, key) for key in FineTuning.fixed}
        if stored is None:
            self.origin = Origin.of(self.base.origin or name)
            self.notes = {"settings": settings, "inherited": False}
            return
        self.notes = notes = json.loads((stored / NOTES).read_bytes())
        place = notes.get("origin") or json.loads((stored / "data.json").read_bytes())["origin"]  # format 1
        self.origin = Origin(place, notes["checksums"], notes.get("borrowed", {}))
        other = {key: old for key, old in notes["settings"].items() if settings[key] != old}
        if is_new and other:
            needed = " ".join(f"model.{key}={_as_override(old)}" for key, old in other.items())
            raise InputError(
                f"init_from was trained with other settings. Add {needed}, "
                "or else export that run and give the export as model.name."
            )
        if is_new:
            notes["inherited"] = True
            self.origin.borrow(stored)
        elif "name" in other:  # The base may move, but not change.
            self.origin.at(name)
            self.origin.name = name

    def _adapt(self, rank: int, made: set[str], tokens: list[int]) -> None:
        self.adapters = Adapters(
            self.network, rank, self.lora_alpha or 2 * rank, self.lora_targets, made, tokens
        )
        frozen = self.network.state_dict().keys() - self.adapters.changing()
        self._unsaved = {f"network.{key}" for key in frozen}

    @override
    def initialise(self) -> None:
        if not self._awaits_weights:
            return
        files, own = self.origin.files(), self.network.state_dict(keep_vars=True)
        for tensor in own.values():
            tensor.data = tensor.new_empty(0)  # There may be no room for two networks.
        for key, tensor in self._plan.loaded(files)[0].state_dict().items():
            own[key].data = tensor

    @override
    def state_dict(self, **options: Any) -> Any:
        """All but what adapters freeze, under transformers' own names, so that it can read them too."""
        tensors = super().state_dict(**options)
        return {key.removeprefix("network."): t for key, t in tensors.items() if key not in self._unsaved}

    @override
    def save(self, assets: Path) -> None:
        if self.notes:
            origin = self.origin
            where = {"origin": origin.name, "checksums": origin.checksums, "borrowed": origin.borrowed}
            write_json(assets / NOTES, self.notes | where)

    @override
    def export(self, folder: Path) -> None:
        if not self.notes:
            return
        for path in self.base.folder.iterdir():
            path.copy_into(folder)
        if self.state_dict().keys() == self.network.state_dict().keys():  # trainkit's file serves both.
            write_config(self.network, folder)
            return
        (folder / "model.safetensors").rename(folder / "trainkit.safetensors")
        if self.adapters and self.export_as == "adapter":
            (folder / "config.json").unlink()  # With it, transformers would look here for the base.
            self.adapters.save(folder, self.origin.name)
            return
        if self.adapters:
            self.adapters.merge()
            if not (folder / "assets" / FORMAT_1).exists():
                (folder / EXPORTED).mkdir()
                for path in self._files:
                    path.copy_into(folder / EXPORTED)
        write_network(self.network, folder)


def _both_passes() -> tuple[nullcontext[None], FastKernels]:
    """A layer that is computed again must draw the same dropout, so it needs the same kernels."""
    return nullcontext(), FastKernels()


def _configured(published: Any, changes: Mapping[str, Any], dropout: float | None) -> Any:
    config = copy.deepcopy(published)
    if dropout is not None:
        _set_dropout(config, dropout)
    for key, value in changes.items():
        setattr(config, key, value)
    return config


def _set_dropout(config: Any, rate: float) -> None:
    for key, value in vars(config).items():
        if key in config.sub_configs and value is not None:
            _set_dropout(value, rate)
        elif ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float):
            setattr(config, key, rate)


def _as_override(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")
