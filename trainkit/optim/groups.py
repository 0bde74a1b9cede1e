"""Which parameters train, and how."""

from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from trainkit.errors import InputError, suggest


def freeze(model: nn.Module, patterns: list[str] | str | None) -> bool:
    """Freeze parameters by glob, where a module's name stands for all it holds. Returns whether any train."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for pattern in [patterns] if isinstance(patterns, str) else patterns or []:
        names = [
            name for name in parameters if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not names:
            modules = {name for name, _ in model.named_modules() if name and name.count(".") < 2}
            raise InputError(f"trainer.freeze: {pattern!r} matches no parameter. {suggest(pattern, modules)}")
        for name in names:
            parameters[name].requires_grad_(False)
    learns = any(parameter.requires_grad for parameter in parameters.values())
    if patterns and not learns:
        raise InputError("trainer.freeze leaves nothing to train.")
    return learns


def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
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
    groups: list[dict[str, Any]] = [
        {"params": hidden, "hidden": True},
        {"params": other},
        {"params": vectors, "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]
