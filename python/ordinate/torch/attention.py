"""Attention as one operation. PyTorch would choose one of its own kernels, or spell it out in f32."""

from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.functional import scaled_dot_product_attention

from .tensors import inverse, memory_order

_library = torch.library.Library("ordinate", "DEF")
_library.define("attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool is_causal, float? scale) -> Tensor")


def _eager(q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: float | None) -> Any:
    return scaled_dot_product_attention(q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=True).contiguous()


_library.impl("attention", _eager, "CompositeExplicitAutograd")
_library.impl("attention", lambda q, k, v, *_: q.new_empty([*q.shape[:-1], v.shape[-1]]), "Meta")


def _attention(
    result: tuple[torch.dtype, list[int]],
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    (dtype, order), operands = result, [own for own in (query, key, value, attn_mask) if own is not None]
    needs_gradient = torch.is_grad_enabled() and any(own.requires_grad for own in operands)
    is_plain = query.ndim == key.ndim >= 3 and isinstance(scale, float | None) and dropout_p == 0 and not needs_gradient
    is_unbroadcast = query.shape[:-3] == key.shape[:-3] and key.shape[:-1] == value.shape[:-1]
    if is_plain and is_unbroadcast and query.shape[-3] >= key.shape[-3]:
        mean = torch.ops.ordinate.attention(
            query.to(dtype), key.to(dtype), value.to(dtype), attn_mask, is_causal, scale
        )
    else:
        options = {"scale": scale, "enable_gqa": enable_gqa}
        mean = scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    # Later views count on the strides that Dynamo saw.
    return mean.permute(order).contiguous().permute(inverse(order))


def keep_attention_whole(graph: GraphModule) -> None:
    for module in (own for own in graph.modules() if isinstance(own, GraphModule)):
        for node in module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
            # Under `vmap` or `jvp`, PyTorch's own operation has the rules that are needed.
            if not torch._C._functorch.is_functorch_wrapped_tensor(seen := node.meta["example_value"]):
                node.target, node.args = _attention, ((seen.dtype, memory_order(seen)), *node.args)
                module.recompile()
