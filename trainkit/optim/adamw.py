"""torch's AdamW, without the import of torch's compiler that would nearly double the time to a first step."""

from inspect import unwrap

import torch
from torch.optim import Optimizer


class Plain(Optimizer):
    """torch wraps these methods only to hide them from its compiler, and imports that to do so."""

    add_param_group = unwrap(Optimizer.add_param_group)
    state_dict = unwrap(Optimizer.state_dict)
    load_state_dict = unwrap(Optimizer.load_state_dict)


class AdamW(Plain, torch.optim.AdamW):
    step = torch.no_grad()(unwrap(torch.optim.AdamW.step))
