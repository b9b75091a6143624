"""Applying the rules to a run of a graph's nodes."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from torch.fx import Node
from torch.fx.node import map_arg

from ..errors import Error
from ..sizes import Size
from ..tensors import Shape, Tensor, Tensors
from .rules import POINTWISE, RULES, Op, cast
from .tensors import DTYPES, SYMBOLIC, Unsupported, inverse, name_of, resolve

# What a rule may raise for arguments that it was not written for.
REFUSALS = (Unsupported, Error, TypeError)


def has_rule(node: Node) -> bool:
    return name_of(node) in RULES and getattr(node.target, "namespace", "") in ("aten", "prims", "ordinate")


class Lowering:
    """A trace that nodes are added to. `sizes` has a value or a run-time size for each of PyTorch's symbols."""

    def __init__(self, tensors: Tensors, sizes: Mapping[Any, Size | int]) -> None:
        self.tensors, self.sizes = tensors, sizes
        self.values: dict[Node, Any] = {}
        #: Each is 1 somewhere if an index is out of range.
        self.faults: list[Tensor] = []

    def shape(self, sizes: Sequence[Any]) -> list[Size | int]:
        return [resolve(size, self.sizes) for size in sizes]

    def declare(self, node: Node, name: str, order: Sequence[int] | None, strides: Shape, alignment: int = 16) -> None:
        """Makes a node an input. Its axes are dense in some order, or else have these strides."""
        meta = node.meta["val"]
        shape, dtype = self.shape(meta.shape), DTYPES[meta.dtype]
        if order is not None:
            value = self.tensors.input(name, dtype, [shape[axis] for axis in order], alignment)
            value = value.permute(inverse(order))
        else:
            span = sum((size - 1) * stride for size, stride in zip(shape, strides)) + 1
            offsets = [index * stride for index, stride in zip(self.tensors.grid(shape), strides)]
            value = self.tensors.input(name, dtype, [span], alignment).at([sum(offsets[1:], offsets[0])])
        value = value.conj() if meta.is_conj() else value
        self.values[node] = -value if meta.is_neg() else value

    def _argument(self, node: Node) -> Any:
        meta = node.meta.get("val")
        return resolve(meta, self.sizes) if isinstance(meta, (*SYMBOLIC, int, float)) else self.values[node]

    def _fitted(self, value: Any, meta: Any, is_rounded: bool) -> Any:
        if meta is None or value is None:
            return None
        shape, dtype = self.shape(meta.shape), DTYPES[meta.dtype]
        if isinstance(value, Tensor) and not is_rounded and (value.dtype, dtype) in [("f32", "f16"), ("f32", "bf16")]:
            dtype = "f32"
        value = cast(self.tensors, 0 if 0 in shape else value, dtype)
        return value.broadcast_to(shape)

    def add(self, node: Node) -> None:
        """A rule's result is converted to the node's type, and broadcast to its shape."""
        arguments, options, meta = (
            map_arg(node.args, self._argument),
            map_arg(node.kwargs, self._argument),
            node.meta["val"],
        )
        if node.target is operator.getitem:
            self.values[node] = operator.getitem(*arguments)
            if self.values[node] is None and node.users:
                raise Unsupported(f"result {arguments[1]} is not computed")
            return
        metas = meta if isinstance(meta, list | tuple) else [meta]
        shapes = [[] if own is None else self.shape(own.shape) for own in metas]
        if all(0 in shape for shape in shapes):
            result: Any = [0] * len(metas) if metas is meta else 0
        else:
            dtype = DTYPES[next(own for own in metas if own is not None).dtype]
            op = Op(self.tensors, node, shapes, dtype, self.faults, lambda number: resolve(number, self.sizes))
            result = RULES[name_of(node)](op, *arguments, **options)
        if metas is meta:
            self.values[node] = [self._fitted(value, own, True) for value, own in zip(result, metas, strict=True)]
        else:
            # As in PyTorch's own compiler, a chain of arithmetic on 16-bit floats is rounded only at its end.
            is_inner = len(node.users) == 1 and all(name_of(own) in POINTWISE for own in [node, *node.users])
            self.values[node] = self._fitted(result, meta, not is_inner)

    def rounded(self, node: Node) -> Tensor:
        """A node's value, in its own type."""
        value: Tensor = self.values[node]
        return value.convert(DTYPES[node.meta["val"].dtype])
