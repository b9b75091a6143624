"""Cutting a graph into segments that Ordinate compiles, and what PyTorch runs between them.

A view is no work. It is a coordinate transform in each segment that reads it.
PyTorch makes it only for its own use.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from ..tensors import Tensors
from .lowering import REFUSALS, Lowering, has_rule
from .options import Options
from .segment import Segment
from .tensors import DTYPES, SYMBOLIC, dense_order, hint, is_view, layout, name_of, source_of


def tensors_of(node: Node) -> list[torch.Tensor]:
    meta = node.meta.get("val")
    return [meta] if isinstance(meta, torch.Tensor) else [own for own in tree_leaves(meta) if torch.is_tensor(own)]


def symbols_of(node: Node) -> list[Any]:
    """The numbers of a node's value that depend on symbols."""
    numbers = [node.meta.get("val")]
    for own in tensors_of(node):
        numbers += [*own.shape, *own.stride()] if own._has_symbolic_sizes_strides else []
    return [own for own in numbers if isinstance(own, SYMBOLIC)]


def strides_matter(node: Node) -> bool:
    """Whether anything could tell that a node's value was computed densely."""
    return any(
        not has_rule(source_of(user)) or "as_strided" in name_of(user) or is_view(user) and strides_matter(user)
        for user in node.users
    )


class Partition:
    def __init__(self, graph: GraphModule) -> None:
        self.graph, self.nodes = graph, list(graph.graph.nodes)
        devices = [own.device for node in self.nodes for own in tensors_of(node)]
        self.device = next((own for own in devices if own.type != "cpu"), torch.device("cpu"))
        #: For each symbol: a number that is just that, and the argument and the axis that give its value.
        self.symbols: dict[Any, tuple[Any, Node, int | None]] = {}
        for node in graph.graph.find_nodes(op="placeholder"):
            meta = node.meta.get("val")
            for axis, own in enumerate(meta.shape) if isinstance(meta, torch.Tensor) else [(None, meta)]:
                if isinstance(own, torch.SymInt) and own.node.expr.is_Symbol and own.node.has_hint():
                    self.symbols.setdefault(own.node.expr, (own, node, axis))
        self.lowered: set[Node] = set()
        self.reasons: dict[str, str] = {}
        self._probe()

    def _is_work(self, node: Node) -> bool:
        """Arithmetic on sizes is none, nor that on the host's numbers beside a GPU."""
        if node.op != "call_function" or node.target is operator.getitem or isinstance(node.meta.get("val"), SYMBOLIC):
            return False
        own = [tensor for near in [node, *node.all_input_nodes] for tensor in tensors_of(near)]
        return any(each.ndim or each.device == self.device for each in own)

    def _obstacle(self, node: Node) -> str | None:
        if not has_rule(node):
            return "it has no rule"
        for near in [node, *node.all_input_nodes]:
            for own in tensors_of(near):
                if own.dtype not in DTYPES or own.layout != torch.strided:
                    return f"it takes {own.dtype} in the layout {own.layout}"
                is_number = near is not node and own.ndim == 0 and own.device.type == "cpu"
                if own.device != self.device and not is_number or own.device.type not in ("cpu", "cuda"):
                    return f"it uses the device {own.device}"
            if any(own.node.expr.free_symbols - self.symbols.keys() for own in symbols_of(near)):
                return "a size depends on data, or is no argument's"
        for own in [] if is_view(node) else tensors_of(node):
            is_dense = dense_order(*layout(own)) is not None and hint(own.storage_offset()) == 0
            if own.is_conj() or own.is_neg() or not is_dense and strides_matter(node):
                return "its result is not dense"
        return None

    def _probe(self) -> None:
        """Tries each rule, at the sizes that the graph was traced with."""
        lowering = Lowering(Tensors(), {symbol: hint(own[0]) for symbol, own in self.symbols.items()})
        for node in filter(self._is_work, self.nodes):
            results = [own for own in node.users if own.target is operator.getitem]
            try:
                if (reason := self._obstacle(node)) is None:
                    for own in node.all_input_nodes:
                        if own not in lowering.values and isinstance(own.meta.get("val"), torch.Tensor):
                            lowering.declare(own, own.name, range(own.meta["val"].ndim), [])
                    for own in [node, *results]:
                        lowering.add(own)
                    self.lowered.update([node, *results])
            except REFUSALS as error:
                reason = str(error)
            if reason is not None:
                self.reasons[str(node.target)] = reason

    def _segment(self, work: list[Node], options: Options) -> Segment:
        own, inputs = set(work), set()
        pending = [operand for node in work for operand in node.all_input_nodes]
        while pending:
            node = pending.pop()
            if node in self.lowered and is_view(node):
                pending += [] if node in own else node.all_input_nodes
                own.add(node)
            elif node not in own and tensors_of(node):
                inputs.add(node)

        def is_wanted(node: Node) -> bool:
            """Whether PyTorch or a later segment reads it."""
            views = [user for user in node.users if user in self.lowered and is_view(user)]
            return any(user not in own and user not in views for user in node.users) or any(map(is_wanted, views))

        outputs = [node for node in work if isinstance(node.meta["val"], torch.Tensor) and is_wanted(node)]
        nodes = [node for node in self.nodes if node in own]
        numbers = [
            number
            for node in [*inputs, *nodes]
            for near in [node, *node.all_input_nodes]
            for number in symbols_of(near)
        ]
        used = {symbol for number in numbers for symbol in number.node.expr.free_symbols}
        symbols = {symbol: own[0] for symbol, own in self.symbols.items() if symbol in used}
        return Segment(nodes, [node for node in self.nodes if node in inputs], outputs, symbols, self.device, options)

    def outer(self, options: Options) -> Callable[..., Any]:
        """What calls the segments, and PyTorch for all else."""
        graph, work = Graph(), []
        made: dict[Node, Node] = {node: graph.node_copy(node) for node in self.nodes if node.op == "placeholder"}

        def value(node: Node) -> Node:
            if node not in made:
                made[node] = graph.node_copy(node, value)
            return made[node]

        for node in self.nodes:
            if node in self.lowered:
                work += [] if is_view(node) else [node]
            elif node.op == "output" or self._is_work(node) or node.op == "call_function" and node.is_impure():
                if work and (segment := self._segment(work, options)).outputs:
                    givers = [(made[own[1]], own[2]) for own in map(self.symbols.__getitem__, segment.symbols)]
                    sizes = [own if axis is None else graph.call_method("size", (own, axis)) for own, axis in givers]
                    call = graph.call_function(segment.function(), (tuple(sizes), *map(value, segment.inputs)))
                    made |= {
                        own: graph.call_function(operator.getitem, (call, at)) for at, own in enumerate(segment.outputs)
                    }
                work = []
                value(node)
        forward: Callable[..., Any] = GraphModule(self.graph, graph).forward
        return forward


def compile_graph(graph: GraphModule, options: Options) -> Callable[..., Any]:
    for node in [own for own in graph.graph.nodes if name_of(own) == "_assert_tensor_metadata"]:
        graph.graph.erase_node(node)  # Tracing has checked it.
    graph.graph.eliminate_dead_code()
    partition = Partition(graph)
    options.fall_back(partition.reasons)
    return partition.outer(options)
