"""Which parameters train, and how."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from trainkit.errors import InputError, suggest

type Group = dict[str, Any]


def matching(model: nn.Module, pattern: str, key: str) -> list[nn.Parameter]:
    """The parameters that a glob names. The name of a module stands for all that it holds."""
    named = model.named_parameters(remove_duplicate=False)
    found = [p for name, p in named if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
    if not found:
        modules = {name for name, _ in model.named_modules() if name and name.count(".") < 2}
        raise InputError(f"{key}: {pattern!r} matches no parameter. {suggest(pattern, modules)}")
    return found


def freeze(model: nn.Module, patterns: list[str] | str | None) -> bool:
    """Returns whether anything is left to train."""
    for pattern in [patterns] if isinstance(patterns, str) else patterns or []:
        for parameter in matching(model, pattern, "trainer.freeze"):
            parameter.requires_grad = False
    learns = any(parameter.requires_grad for parameter in model.parameters())
    if patterns and not learns:
        raise InputError("trainer.freeze leaves nothing to train.")
    return learns


def parameter_groups(
    model: nn.Module, own: Sequence[Group] = (), scales: Mapping[str, float] | None = None
) -> list[Group]:
    """One group for each kind of parameter, divided further by the task's `own` groups and by `scales`."""
    extra = _own_settings(own)
    for pattern, scale in (scales or {}).items():
        for parameter in set(matching(model, pattern, "trainer.lr_scales")):
            settings = extra.get(parameter, {})
            extra[parameter] = settings | {"lr_scale": scale * settings.get("lr_scale", 1)}
    groups: list[Group] = []
    for usual, parameters in _kinds(model):
        members = defaultdict(list)
        for parameter in parameters:
            members[repr(extra.get(parameter))].append(parameter)
        groups += [{"params": alike} | usual | extra.get(alike[0], {}) for alike in members.values()]
    return groups


def _own_settings(groups: Sequence[Group]) -> dict[nn.Parameter, Group]:
    found: dict[Any, Group] = {}
    for group in groups:
        settings = {key: value for key, value in group.items() if key != "params"}
        if "params" not in group or "lr" in settings or settings.get("lr_scale", 1) <= 0:
            raise InputError(
                "Each of `parameter_groups` needs `params`, and takes an `lr_scale` above 0 for `lr`."
            )
        found |= dict.fromkeys(
            [group["params"]] if isinstance(group["params"], Tensor) else group["params"], settings
        )
    return found


def _kinds(model: nn.Module) -> list[tuple[Group, list[nn.Parameter]]]:
    """Hidden matrices (marked for Muon), other weights, and the norms and biases, which do not decay.

    Shape and module type decide, never names.
    """
    hidden: list[nn.Parameter] = []
    other: list[nn.Parameter] = []
    vectors: list[nn.Parameter] = []
    modules = list(model.modules())
    linear = {id(m.weight) for m in modules if isinstance(m, nn.Linear)}
    tables = {id(m.weight) for m in modules if isinstance(m, nn.Embedding)}
    norms = {id(p) for m in modules if isinstance(m, nn.LayerNorm | nn.RMSNorm) for p in m.parameters()}
    for parameter in model.parameters():
        if not parameter.requires_grad:
            continue
        if sum(size > 1 for size in parameter.shape) < 2 or id(parameter) in norms:
            is_row = id(parameter) in linear  # A layer with one output is still a weight.
            (other if is_row else vectors).append(parameter)
        elif id(parameter) in linear and id(parameter) not in tables:
            hidden.append(parameter)
        else:
            other.append(parameter)
    return [({"hidden": True}, hidden), ({}, other), ({"weight_decay": 0.0}, vectors)]
