"""A run of nodes that one call computes. It is compiled for the sizes, strides and alignments that calls bring."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .. import _native
from ..arrays import alignment_of, library, torch_maker
from ..errors import ArgumentError, DeviceError, Error
from ..program import Program
from ..sizes import Size
from ..tensors import Tensors
from .lowering import REFUSALS, Lowering
from .options import Options
from .tensors import Unsupported, dense_order, memory_order, resolve

OUT_OF_RANGE = "an index is out of range"
Strides = tuple[int, ...]


class Input(NamedTuple):
    """How an input lies: densely in some order, or at the strides that its node has, or at others."""

    order: tuple[int, ...] | None
    strides: Strides | None
    alignment: int


class Plan(NamedTuple):
    prepared: _native.Prepared
    # What makes each output, and any work memory.
    outputs: list[Callable[[], torch.Tensor]]
    work: Callable[[], torch.Tensor] | None
    has_checks: bool


def _limit(size: int) -> int:
    """A run-time size gets a range with room to grow. A narrow one keeps indices in few bits."""
    return 1 << max(10, -(-size.bit_length() // 5) * 5)


class Segment:
    def __init__(
        self,
        nodes: list[Node],
        inputs: list[Node],
        outputs: list[Node],
        symbols: dict[Any, Any],
        device: torch.device,
        options: Options,
    ) -> None:
        self.nodes, self.inputs, self.outputs, self.symbols = nodes, inputs, outputs, symbols
        self.device, self.options = device, options
        self.place = None if device.type == "cpu" else ("hip" if torch.version.hip else "cuda", device.index)
        self._launcher = lru_cache(maxsize=64)(self._compile)

    def _declare_sizes(self, tensors: Tensors, limits: Sequence[int]) -> dict[Any, Size | int]:
        sizes: dict[Any, Size | int] = {}
        for (symbol, number), limit in zip(self.symbols.items(), limits):
            known = number.node.shape_env.var_to_range[symbol]
            sizes[symbol] = tensors.size(str(symbol), int(max(known.lower, 1)), int(min(known.upper, limit)))
        return sizes

    def _compile(
        self, inputs: Sequence[Input], values: Sequence[int], are_limits: bool
    ) -> _native.Launcher | Exception:
        """For these values of the symbols, or for all up to them."""
        tensors = Tensors()
        try:
            sizes = self._declare_sizes(tensors, values) if are_limits else dict(zip(self.symbols, values))
            lowering = Lowering(tensors, sizes)
            for number, (node, own) in enumerate(zip(self.inputs, inputs)):
                strides = own.strides or lowering.shape(node.meta["val"].stride() if own.order is None else [])
                lowering.declare(node, f"input{number}", own.order, strides, own.alignment)
            for node in self.nodes:
                lowering.add(node)
            for number, node in enumerate(self.outputs):
                value = lowering.rounded(node)
                tensors.output(f"output{number}", value.permute(memory_order(node.meta["val"])))
            if faults := [own.reduce("or").reshape([]) for own in lowering.faults]:
                tensors.output("is_in_range", sum(faults[1:], faults[0]) == 0)
            launcher = _native.Launcher.of_tensors(tensors._native, self.place, self.options.target)
        except REFUSALS as error:
            return error
        for text in launcher.programs if self.options.on_program else []:
            self.options.on_program(Program(text))  # type: ignore[misc]
        return launcher

    def _plan(self, values: tuple[int, ...], strides: tuple[Strides, ...], low_bits: tuple[int, ...]) -> Plan | None:
        sizes, inputs = dict(zip(self.symbols, values)), []

        def at_sizes(numbers: Sequence[Any]) -> list[int]:
            return [resolve(own, sizes) for own in numbers]

        for node, own, bits in zip(self.inputs, strides, low_bits or [0] * len(strides)):
            meta = node.meta["val"]
            order = dense_order(at_sizes(meta.shape), own)
            others = None if order is not None or list(own) == at_sizes(meta.stride()) else own
            inputs.append(Input(None if order is None else tuple(order), others, alignment_of(bits)))
        launcher: _native.Launcher | Exception = Unsupported()
        # An axis of size 1 may lie anywhere in an order, which then does not hold for other sizes.
        if values and min(values) > 1 and not any(own.strides for own in inputs):
            launcher = self._launcher(tuple(inputs), tuple(map(_limit, values)), True)
        try:
            prepared = (
                None if isinstance(launcher, Exception) else launcher.prepare({str(own): sizes[own] for own in sizes})
            )
        except Error:
            prepared = None
        if prepared is None or isinstance(launcher, Exception):
            launcher = self._launcher(tuple(inputs), values, False)
            if isinstance(launcher, ArgumentError | DeviceError):
                raise launcher
            if isinstance(launcher, Exception):
                self.options.fall_back({str(node.target): f"its segment failed: {launcher}" for node in self.nodes})
                warnings.warn(f"Ordinate leaves {len(self.nodes)} operations to PyTorch: {launcher}")
                return None
            prepared = launcher.prepare({})
        metas, (work_bytes, _) = [node.meta["val"] for node in self.outputs], prepared.work
        outputs = [self._maker(own, at_sizes(own.shape), at_sizes(own.stride())) for own in metas]
        has_checks = len(launcher.buffers) > len(inputs) + len(outputs)
        outputs += [torch_maker([], [], torch.bool, self.place)] * has_checks
        work = torch_maker([work_bytes], [1], torch.uint8, self.place) if self.place and work_bytes else None
        return Plan(prepared, outputs, work, has_checks)

    def _maker(self, meta: torch.Tensor, shape: list[int], strides: list[int]) -> Callable[[], torch.Tensor]:
        if dense_order(shape, strides) is None:
            order = memory_order(meta)
            strides = [math.prod(shape[own] for own in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
        return torch_maker(shape, strides, meta.dtype, self.place)

    def _by_pytorch(self, values: tuple[int, ...], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        known: dict[Node, Any] = dict(zip(self.inputs, inputs))
        sizes = dict(zip(self.symbols, values))
        for node in self.nodes:
            arguments, options = map_arg(
                (node.args, node.kwargs), lambda own: known[own] if own in known else resolve(own.meta["val"], sizes)
            )
            known[node] = node.target(*arguments, **options)
        return [known[node] for node in self.outputs]

    def function(self) -> Callable[..., list[torch.Tensor]]:
        """It takes the symbols' values and then the inputs. All that it does is done for every call."""
        plan_for, device, stream = lru_cache(maxsize=256)(self._plan), self.device, library("torch", self.place).stream
        address_of, strides_of = torch.Tensor.data_ptr, torch.Tensor.stride
        is_mixed = any(node.meta["val"].device != device for node in self.inputs)

        def segment(values: tuple[int, ...], *inputs: torch.Tensor) -> list[torch.Tensor]:
            own = [tensor.to(device) for tensor in inputs] if is_mixed else inputs
            addresses = list(map(address_of, own))
            low_bits = tuple([address & 15 for address in addresses]) if self.place else ()
            plan = plan_for(values, tuple(map(strides_of, own)), low_bits)
            if plan is None:
                return self._by_pytorch(values, inputs)
            outputs = [make() for make in plan.outputs]
            addresses += map(address_of, outputs)
            work = plan.work() if plan.work else None
            plan.prepared.launch(addresses, 0 if work is None else work.data_ptr(), stream(), [])
            if plan.has_checks and self.place:
                torch._assert_async(outputs[-1], OUT_OF_RANGE)
            elif plan.has_checks and not outputs[-1]:
                raise IndexError(OUT_OF_RANGE)
            return outputs

        return segment
