"""Attention straight on packed rows, where a GPU has FlashAttention and the sequences repay it."""

import logging
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F
lazy from torch.nn.attention.varlen import varlen_attn

from trainkit.nn.packing import Packing

log = logging.getLogger(__name__)

SHORTEST = 64
"""The kernel gives each sequence a block of 128 rows, which shorter ones would leave mostly empty."""


def suits(x: Tensor, head_width: int, packing: Packing) -> bool:
    return (
        x.is_cuda
        and x.dtype != torch.float32
        and packing.mask.shape[1] > SHORTEST
        and not torch.compiler.is_compiling()
        and _works(x.device, x.dtype, head_width)
    )


def attend(q: Tensor, k: Tensor, v: Tensor, queries: Packing, keys: Packing, causal: bool) -> Tensor:
    """From (rows, heads, head width) to (rows, width)."""
    # The kernel leaves filler rows unwritten, in its output and in its gradients.
    q, k, v = (x.where(packing.real[:, None, None], 0) for x, packing in ((q, queries), (k, keys), (v, keys)))
    lengths = queries.bounds, keys.bounds, queries.mask.shape[1], keys.mask.shape[1]
    out = varlen_attn(q, k, v, *lengths, window_size=(-1, 0 if causal else -1))
    assert isinstance(out, Tensor)
    return out.flatten(1).where(queries.real[:, None], 0)


@cache
def _works(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    """Try it once against torch's usual attention. Older cards and some widths have no such kernel."""
    packing = Packing(**{name: part.to(device) for name, part in vars(Packing.of([3, 5])).items()})
    x = torch.arange(8 * head_width, device=device).sin().to(dtype).view(8, 1, head_width)
    sequences = x.transpose(0, 1).split([3, 5], 1)
    expected = torch.cat([F.scaled_dot_product_attention(s, s, s, is_causal=True)[0] for s in sequences])
    try:
        torch.testing.assert_close(attend(x, x, x, packing, packing, True), expected, atol=0.05, rtol=0)
    except RuntimeError, AssertionError:
        log.info("Attention works on padded rows, since FlashAttention does not work here.")
        return False
    return True
