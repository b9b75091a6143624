"""From Dynamo's graph to graphs of core operations.

AOTAutograd gives those of backward passes, and removes writes in place.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.utils import to_fake_tensor
from torch._guards import Guard, TracingContext
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from ..errors import ArgumentError
from .attention import keep_attention_whole
from .options import Options
from .partition import compile_graph
from .rules import RULES

# Its decomposition reads a tensor's value while it is traced.
NOT_DECOMPOSED = {"bucketize"}


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, for all that has no rule. Random operations stay whole, so that they draw the same numbers."""

    def is_wanted(op: Any) -> bool:
        return (
            isinstance(op, torch._ops.OpOverload)
            and op._opname not in RULES
            and op._opname not in NOT_DECOMPOSED
            and torch.Tag.nondeterministic_seeded not in op.tags
        )

    return {op: own for op, own in decomposition_table.items() if is_wanted(op)}


def _is_inference(graph: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether a graph only computes plain tensors and sizes, and needs no gradients."""

    def is_plain(node: Node) -> bool:
        values = tree_leaves(node.meta.get("example_value"))
        has_gradient = node.op != "placeholder" and any(getattr(own, "requires_grad", False) for own in values)
        is_known = all(type(own) in (FakeTensor, torch.SymInt, int) for own in values)
        is_simple = not isinstance(node.target, torch._ops.HigherOrderOperator) and "unbacked_bindings" not in node.meta
        return node.op == "output" or is_known and is_simple and not has_gradient

    kinds = (torch.Tensor, torch.nn.Parameter, torch.SymInt, int)
    has_modes = torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active()
    return not has_modes and all(type(own) in kinds for own in inputs) and all(map(is_plain, graph.graph.nodes))


def _traced_directly(graph: GraphModule, inputs: Sequence[Any]) -> GraphModule | None:
    """The core operations, unless one writes in place. That is quicker than AOTAutograd, and so is each call."""
    mode = TracingContext.get().fake_mode
    fakes = [to_fake_tensor(own, mode) if torch.is_tensor(own) else own for own in inputs]
    with mode, enable_python_dispatcher(), torch.no_grad():
        core = make_fx(graph, decompositions())(*fakes)
    return (
        None
        if any(getattr(getattr(own.target, "_schema", None), "is_mutable", False) for own in core.graph.nodes)
        else core
    )


def _traced_by_aot_autograd(graph: GraphModule, inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
    # These take a second to import.
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    trace = aot_autograd(
        fw_compiler=lambda core, _: make_boxed_func(compile_graph(core, options)),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )
    compiled: Callable[..., Any] = trace(graph, inputs)
    return compiled


def backend(
    graph: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What `torch.compile` calls with each graph."""
    if mode not in (None, "default"):
        raise ArgumentError(f"Ordinate has no mode `{mode}`")
    settings = Options.of(options or {})
    # By itself, Dynamo would reuse this graph when forward-mode differentiation is turned on.
    install_guard(Guard(GlobalStateSource(), GuardBuilder.DUAL_LEVEL))
    if torch.autograd.forward_ad._current_level >= 0:
        settings.fall_back({"forward-mode differentiation": "a compiled graph would lose its tangents"})
        return lambda *arguments: graph(*arguments)
    keep_attention_whole(graph)
    with sdpa_kernel(SDPBackend.MATH):
        core = _traced_directly(graph, inputs) if _is_inference(graph, inputs) else None
        return _traced_by_aot_autograd(graph, inputs, settings) if core is None else compile_graph(core, settings)
