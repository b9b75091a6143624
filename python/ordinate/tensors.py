"""The tensor front end: arithmetic with NumPy's broadcasting, which builds a program."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NoReturn, TypeAlias

from . import _native
from .errors import ArgumentError
from .program import Program
from .sizes import Size, quoted, size_of, text_of

Shape: TypeAlias = Sequence[Size | int]
Axes: TypeAlias = int | Sequence[int] | None
Operand: TypeAlias = "Tensor | Size | float"


def literal(number: object) -> str:
    if not isinstance(number, numbers.Real):
        raise ArgumentError(f"a real number is wanted, and this is a {type(number).__name__}")
    return str(int(number)) if isinstance(number, numbers.Integral) else repr(float(number))


def _handle(tensor: object) -> _native.Tensor:
    if not isinstance(tensor, Tensor):
        raise ArgumentError(
            f"a tensor is wanted, and this is a {type(tensor).__name__}; `constant` and `range` make some"
        )
    return tensor._native


class Tensors:
    """Builds a program. A bad shape or type raises `ProgramError` at once, and changes nothing."""

    def __init__(self) -> None:
        self._native = _native.Tensors()

    def size(self, name: str, least: int, greatest: int, multiple: int = 1) -> Size:
        """Declares a size that is given at launch."""
        self._native.size(name, least, greatest, multiple)
        return Size(quoted(name))

    def input(self, name: str, dtype: str, shape: Shape, alignment: int = 16) -> Tensor:
        """Declares a row-major input. Types have the text form's names, such as `"bf16"`, and there is `"bool"`."""
        return Tensor(self, self._native.input(name, dtype, [text_of(size) for size in shape], alignment))

    def scalar(self, name: str, dtype: str) -> Tensor:
        """Declares a number that is passed by value."""
        return Tensor(self, self._native.scalar(name, dtype))

    def range(self, size: Size | int) -> Tensor:
        """The numbers from 0 up to `size`, as `i64`."""
        return Tensor(self, self._native.range(text_of(size)))

    def grid(self, shape: Shape) -> list[Tensor]:
        """The index along each axis of a shape. They broadcast to it."""
        return [self.range(size).reshape([size] + [1] * (len(shape) - 1 - axis)) for axis, size in enumerate(shape)]

    def constant(self, dtype: str, number: Size | float) -> Tensor:
        """A tensor of rank 0."""
        if isinstance(number, Size):
            return Tensor(self, self._native.number(number.text)).convert(dtype)
        return Tensor(self, self._native.constant(dtype, literal(number)))

    def output(self, name: str, value: Tensor) -> None:
        """Declares a row-major output. Booleans become `u8`."""
        self._native.output(name, _handle(value))

    def finish(self) -> Program:
        """The verified program so far."""
        return Program(self._native.finish())


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda self: self.apply(name, self)


def _binary(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: self.apply(name, self, other)


def _mirrored(name: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: self.apply(name, other, self)


class Tensor:
    """A value of `Tensors`. No type is converted silently, and a reduction keeps its axes, with a size of 1.

    The operations are the text form's. So on integers, `/` rounds towards zero and `%` has the sign of the dividend.
    """

    __slots__ = ("_native", "dtype", "shape", "tensors")
    # NumPy's scalars then leave `scalar * tensor` to this class.
    __array_ufunc__ = None

    def __init__(self, tensors: Tensors, made: tuple[_native.Tensor, str, list[str]]) -> None:
        self.tensors, self._native, self.dtype = tensors, made[0], made[1]
        self.shape: tuple[Size | int, ...] = tuple(map(size_of, made[2]))

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __bool__(self) -> NoReturn:
        raise ArgumentError("a tensor has no values until its program runs; use `select`")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _made(self, method: Callable[..., tuple[_native.Tensor, str, list[str]]], *arguments: Any) -> Tensor:
        return Tensor(self.tensors, method(self.tensors._native, self._native, *arguments))

    def _operand(self, operand: Operand, dtype: str) -> _native.Tensor | str:
        operand = self.tensors.constant(dtype, operand) if isinstance(operand, Size) else operand
        return operand._native if isinstance(operand, Tensor) else literal(operand)

    def axis(self, axis: int) -> int:
        """The number of an axis, which may count from the end."""
        if not -self.ndim <= axis < self.ndim:
            raise ArgumentError(f"{self} has no axis {axis}")
        return axis % self.ndim

    def _axes(self, axes: Axes) -> list[int]:
        return [
            self.axis(own)
            for own in (range(self.ndim) if axes is None else [axes] if not isinstance(axes, Iterable) else axes)
        ]

    def apply(self, name: str, *operands: Operand) -> Tensor:
        """Any elementwise operation of the text form, on these operands."""
        dtype = ([own.dtype for own in operands if isinstance(own, Tensor) and own.dtype != "bool"] or ["i64"])[0]
        return self._made(_native.Tensors.apply, name, [self._operand(own, dtype) for own in operands])

    __add__, __radd__, __sub__, __rsub__ = _binary("add"), _mirrored("add"), _binary("sub"), _mirrored("sub")
    __mul__, __rmul__, __mod__, __rmod__ = _binary("mul"), _mirrored("mul"), _binary("rem"), _mirrored("rem")
    __truediv__, __rtruediv__, __pow__, __rpow__ = _binary("div"), _mirrored("div"), _binary("pow"), _mirrored("pow")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__, __neg__, __abs__ = _binary("shl"), _binary("shr"), _unary("neg"), _unary("abs")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _mirrored("lt"), _mirrored("le")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    minimum, maximum = _binary("minimum"), _binary("maximum")
    exp, exp2, log, log2 = _unary("exp"), _unary("exp2"), _unary("log"), _unary("log2")
    sin, cos, tanh, erf, gelu = _unary("sin"), _unary("cos"), _unary("tanh"), _unary("erf"), _unary("gelu")
    sqrt, rsqrt, floor, ceil, round = _unary("sqrt"), _unary("rsqrt"), _unary("floor"), _unary("ceil"), _unary("round")
    real, imag, conj = _unary("real"), _unary("imag"), _unary("conj")

    def __invert__(self) -> Tensor:
        return self ^ (1 if self.dtype == "bool" else self.tensors.constant("i8", -1).convert(self.dtype))

    def select(self, then: Operand, otherwise: Operand) -> Tensor:
        """`then` where this boolean tensor holds, and elsewhere `otherwise`."""
        return self.apply("select", self, then, otherwise)

    def convert(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else self._made(_native.Tensors.convert, dtype, False)

    def bitcast(self, dtype: str) -> Tensor:
        return self._made(_native.Tensors.convert, dtype, True)

    def reduce(self, op: str, axes: Axes = None) -> Tensor:
        """Combines along some axes, or all, by an operation such as `"add"`, or by `"argmin"` or `"argmax"`."""
        return self._made(_native.Tensors.reduce, op, self._axes(axes))

    def sum(self, axes: Axes = None) -> Tensor:
        return self.reduce("add", axes)

    def max(self, axes: Axes = None) -> Tensor:
        """A NaN loses to a number. `reduce("maximum")` keeps it."""
        return self.reduce("max", axes)

    def min(self, axes: Axes = None) -> Tensor:
        return self.reduce("min", axes)

    def argmax(self, axes: Axes = None) -> Tensor:
        return self.reduce("argmax", axes)

    def argmin(self, axes: Axes = None) -> Tensor:
        return self.reduce("argmin", axes)

    def count(self, axes: Axes = None) -> Size | int:
        """The points along some axes."""
        count: Size | int = 1
        for axis in self._axes(axes):
            count = count * self.shape[axis]
        return count

    def mean(self, axes: Axes = None) -> Tensor:
        if self.dtype[0] in "iu" or self.dtype == "bool":
            raise ArgumentError(f"the sum of {self} could wrap; convert it to a float first")
        wide = self.convert("f32") if self.dtype in ("f16", "bf16") else self
        return (wide.sum(axes) / self.count(axes)).convert(self.dtype)

    def scan(self, op: str, axis: int) -> Tensor:
        """Each element, combined with those before it."""
        return self._made(_native.Tensors.scan, op, self.axis(axis))

    def cumsum(self, axis: int) -> Tensor:
        return self.scan("add", axis)

    def contract(self, other: Tensor, axes: Axes) -> Tensor:
        """`(self * other).sum(axes)` on the matrix unit. The sums are in `f32` or `f64`, or in `i32` for `i8`."""
        longer = self if self.ndim >= other.ndim else other
        return self._made(_native.Tensors.contract, _handle(other), longer._axes(axes))

    def __matmul__(self, other: Tensor) -> Tensor:
        return self._made(_native.Tensors.contract, _handle(other), None)

    def dft(self, axes: Axes = -1, direction: Literal["forward", "inverse"] = "forward") -> Tensor:
        """The Fourier transform, which does not scale. Real numbers give `n // 2 + 1` bins along the last of `axes`."""
        return self._made(_native.Tensors.dft, direction, self._axes(axes), None)

    def dft_to_real(self, length: int, axes: Axes = -1) -> Tensor:
        """The inverse transform of such bins."""
        return self._made(_native.Tensors.dft, "inverse", self._axes(axes), length)

    def permute(self, axes: Sequence[int]) -> Tensor:
        return self._made(_native.Tensors.permute, self._axes(axes))

    def transpose(self, first: int = -2, second: int = -1) -> Tensor:
        swapped = {self.axis(first): second, self.axis(second): first}
        return self.permute([swapped.get(axis, axis) for axis in range(self.ndim)])

    def reshape(self, shape: Shape) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        return self._made(_native.Tensors.reshape, [text_of(size) for size in shape], False)

    def squeeze(self, axis: int) -> Tensor:
        place = self.axis(axis)
        return self.reshape(self.shape[:place] + self.shape[place + 1 :])

    def unsqueeze(self, axis: int) -> Tensor:
        if not -self.ndim - 1 <= axis <= self.ndim:
            raise ArgumentError(f"{self} has no axis {axis} to add")
        place = axis % (self.ndim + 1)
        return self.reshape([*self.shape[:place], 1, *self.shape[place:]])

    def broadcast_to(self, shape: Shape) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        return self._made(_native.Tensors.reshape, [text_of(size) for size in shape], True)

    def slice(self, axis: int, start: Size | int, length: Size | int, step: Size | int = 1) -> Tensor:
        return self._made(_native.Tensors.slice, self.axis(axis), [text_of(own) for own in (start, length, step)])

    def take(self, axis: int, indices: Tensor) -> Tensor:
        """The elements at `indices` along an axis. An index outside it gives zero, and so does a negative one."""
        return self._made(_native.Tensors.take, self.axis(axis), _handle(indices))

    def at(self, indices: Sequence[Tensor], otherwise: Operand | None = 0) -> Tensor:
        """The elements at one index for each axis, or `otherwise` where one leaves its axis. The indices broadcast.

        One that is computed from `range`, `grid` and sizes alone becomes a coordinate transform.
        With `None`, an element outside is anything, for a `select` to leave out.
        """
        fill = None if otherwise is None else self._operand(otherwise, self.dtype)
        return self._made(_native.Tensors.at, [_handle(own) for own in indices], fill)

    def scatter(
        self, indices: Sequence[Tensor], values: Tensor, op: Literal["add", "min", "max"] | None = None
    ) -> Tensor:
        """A copy with `values` at one index for each axis, or combined with what is there."""
        return self._made(_native.Tensors.scatter, [_handle(own) for own in indices], _handle(values), op)
