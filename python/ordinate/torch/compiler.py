"""From Dynamo's graph to graphs of core operations, by way of AOTAutograd."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..errors import ArgumentError
from .attention import keep_attention_whole
from .options import Options
from .partition import compile_graph
from .rules import RULES

# Their decompositions lose accuracy, or give other results than PyTorch's kernels.
NOT_DECOMPOSED = {"erfc"}


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, for all that has no rule. Random operations stay whole, so that they draw the same numbers."""

    def is_wanted(op: Any) -> bool:
        return (
            isinstance(op, torch._ops.OpOverload)
            and op._opname not in RULES.keys() | NOT_DECOMPOSED
            and torch.Tag.nondeterministic_seeded not in op.tags
            and not op._schema.is_mutable
        )

    return {op: own for op, own in decomposition_table.items() if is_wanted(op)}


def _needs_no_wrapper(graph: GraphModule, source: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether AOTAutograd would only pass a graph's arguments on, and its results back."""
    found = TracingContext.get().fw_metadata
    return bool(
        found is not None
        and not (found.num_mutated_inp_runtime_indices or found.num_outputs_aliased or found.tokens)
        and not (found.dynamic_outputs or found.grad_enabled_mutation is not None or found.num_intermediate_bases)
        and all(type(own) in (torch.Tensor, torch.nn.Parameter) and not own.is_inference() for own in inputs)
        and not (torch.is_grad_enabled() and any(own.requires_grad for own in inputs))
        and not torch._C._is_any_autocast_enabled()
        and len(graph.graph.find_nodes(op="placeholder")) == len(inputs)
        and len(graph.graph.output_node().args[0]) == len(source.graph.output_node().args[0])  # type: ignore[arg-type]
    )


def backend(
    graph: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What `torch.compile` calls with each graph."""
    if mode not in (None, "default"):
        raise ArgumentError(f"Ordinate has no mode `{mode}`")
    settings, direct = Options.of(options or {}), []

    def for_training(core: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(compile_graph(core, settings))

    def for_inference(core: GraphModule, _: Sequence[Any]) -> Any:
        compiled = compile_graph(core, settings)
        direct.extend([compiled] if _needs_no_wrapper(core, graph, inputs) else [])
        return make_boxed_func(compiled)

    keep_attention_whole(graph)
    trace = aot_autograd(
        fw_compiler=for_training,
        inference_compiler=for_inference,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )
    with sdpa_kernel(SDPBackend.MATH):
        wrapped: Callable[..., Any] = trace(graph, inputs)
    # The wrapper takes longer than a launch does.
    return direct[0] if direct else wrapped
