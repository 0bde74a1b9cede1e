"""Attention with dropout on a CPU, where torch has no fused kernel for it, as a transformers backend.

The weights of a whole batch of long texts fall out of the cache between one pass and the next. Here a few
examples at a time go through all the passes, and T5's position bias is never spread over the batch.
"""

from typing import Any, override

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from trainkit.nn.dropout import dropout as drop

NAME = "trainkit"
CHUNK = 2**18  # attention weights at a time, or else one example's


def use_own_attention(network: Any) -> None:
    """In each part that would use torch's. The others compute attention themselves."""
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, _mask)
    for module in network.modules():
        if hasattr(module, "config") and module.config._attn_implementation == "sdpa":
            module.config._attn_implementation = NAME


def _mask(attention_mask: Tensor | None = None, **options: Any) -> Tensor | None:
    """transformers looks whether there is any padding to mask, and to look at a GPU is to wait for it."""
    if attention_mask is not None and not attention_mask.is_cpu:
        options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return sdpa_mask(attention_mask=attention_mask, **options)


def attend(
    module: Any, q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """From (batch, heads, time, width) to (batch, time, heads, width), as `sdpa_attention_forward` does."""
    if (layout := options.get("layout")) is not None:
        return _attend_rows(layout, module.layer_idx, q, k, v, options), None
    if not q.is_cpu:
        return sdpa_attention_forward(module, q, k, v, attention_mask, **options)
    dtype, given = v.dtype, (q, k, v, attention_mask, options.get("position_bias"))
    q, k, v, attention_mask, options["position_bias"] = map(_in_fp32, given)  # The bf16 kernels are slower.
    with torch.autocast("cpu", enabled=False):
        if options.get("dropout") and q.shape[1] == k.shape[1]:
            mask = _additive(attention_mask, q, k, options.get("is_causal", module.is_causal))
            q = q * (options.get("scaling") or q.shape[-1] ** -0.5)
            out = _Attention.apply(q, k, v, mask, options["position_bias"], options["dropout"])
        else:
            out, _ = sdpa_attention_forward(module, q, k, v, attention_mask, **options)
    return out.to(dtype), None


# Every batch has another layout.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attend_rows(layout: Any, layer: int, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """For rows end to end, as one sequence. A `PrefixTree` or a `KeyValueCache` says which rows meet."""
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    return layout.attend(layer, q, k, v, scale, options.get("dropout", 0.0))[None]


def _in_fp32(x: Any) -> Any:
    return x.float() if x is not None and x.is_floating_point() else x


def _additive(mask: Tensor | None, q: Tensor, k: Tensor, causal: bool) -> Tensor | None:
    if mask is None and causal and q.shape[2] > 1:
        mask = torch.ones(1, 1, q.shape[2], k.shape[2], dtype=torch.bool).tril()
    if mask is None or mask.is_floating_point():
        return mask
    return torch.where(mask, 0, torch.finfo(q.dtype).min)


def _chunks(q: Tensor, k: Tensor) -> list[slice]:
    size = max(1, CHUNK // (q.shape[1] * q.shape[2] * k.shape[2]))
    return [slice(start, start + size) for start in range(0, len(q), size)]


def _part(tensor: Tensor, rows: slice) -> Tensor:
    return tensor if len(tensor) == 1 else tensor[rows]


class _Attention(torch.autograd.Function):
    @staticmethod
    @override
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, rate: float
    ) -> Tensor:
        out = v.new_empty(len(q), q.shape[2], q.shape[1], v.shape[3])
        weights: list[Tensor] = []
        terms = [term.contiguous() for term in (bias, mask) if term is not None]
        for rows in _chunks(q, k):
            scores = q[rows] @ k[rows].mT
            for term in terms:
                scores += _part(term, rows)
            whole = scores.softmax(-1)
            weights += whole, drop(whole, rate)
            out[rows] = (weights[-1] @ v[rows]).transpose(1, 2)
        ctx.save_for_backward(q, k, v, bias, out, *weights)
        return out

    @staticmethod
    @override
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, bias, out, *weights = ctx.saved_tensors
        grad_q, grad_k, grad_v = map(torch.empty_like, (q, k, v))
        grad_bias = q.new_zeros(bias.shape) if ctx.needs_input_grad[4] else None
        grad, out = grad.transpose(1, 2), out.transpose(1, 2)
        for rows, whole, dropped in zip(_chunks(q, k), weights[::2], weights[1::2], strict=True):
            grad_v[rows] = dropped.mT @ grad[rows]
            # Back through dropout and softmax at once. Softmax's sum over the keys is one over the output.
            centre = (grad[rows] * out[rows]).sum(-1, keepdim=True)
            scores = (grad[rows] @ v[rows].mT).mul_(dropped).addcmul_(whole, centre, value=-1)
            grad_q[rows], grad_k[rows] = scores @ k[rows], scores.mT @ q[rows]
            if grad_bias is not None:
                part = _part(grad_bias, rows)
                part += scores.sum_to_size(part.shape)
        return grad_q, grad_k, grad_v, None, grad_bias, None
