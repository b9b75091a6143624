"""The coordinate engine: dimensions, the transforms between them, and the maps that those give."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from . import _native
from .errors import ArgumentError, ProgramError
from .program import Finding, Picture, Program
from .sizes import Size, quoted, size_of, text_of


def simplify(expression: str | Size, /, **variables: range) -> str:
    """A cheaper index expression that is equal wherever each variable is in its range."""
    if not all(isinstance(own, range) and own.step == 1 for own in variables.values()):
        raise ArgumentError("each variable needs a `range` with a step of 1")
    return _native.simplify(str(expression), {name: (own.start, own.stop - 1) for name, own in variables.items()})


@dataclass(frozen=True)
class Dim:
    """A range of indices, from 0 up to its size."""

    name: str
    size: Size | int

    @property
    def index(self) -> Size:
        """Its index, for the expressions of a custom transform."""
        return Size(quoted(self.name))


Dims = Dim | str | Sequence[Dim | str]


def _names(dims: Dims) -> list[str]:
    return [own.name if isinstance(own, Dim) else own for own in ([dims] if isinstance(dims, Dim | str) else dims)]


def _side(dims: Dims) -> str:
    return f"({', '.join(map(quoted, _names(dims)))})"


def _sizes(sizes: Iterable[Size | int]) -> str:
    return ", ".join(map(text_of, sizes))


class IndexMap:
    """From the indices of some dimensions to those of others. Its expressions are simplified."""

    def __init__(self, native: _native.IndexMap) -> None:
        self._native = native

    def __call__(self, /, *point: int, **sizes: int) -> tuple[int, ...] | None:
        """The image of a point, or `None` where the map is not valid."""
        image = self._native.eval(point, sizes)
        return None if image is None else tuple(image)

    @property
    def outputs(self) -> tuple[Size | int, ...]:
        return tuple(map(size_of, self._native.formulas()[1]))

    @property
    def valid(self) -> Size | int:
        """An expression that is 1 where the map is valid, and 0 elsewhere."""
        return size_of(self._native.formulas()[2])

    def inverse(self) -> IndexMap:
        return IndexMap(self._native.inverse())

    def then(self, following: IndexMap) -> IndexMap:
        return IndexMap(self._native.then(following._native))

    def picture(self, /, **sizes: int) -> Picture:
        """A grid, each cell of which shows its image."""
        return Picture(self._native.svg(sizes))

    def __repr__(self) -> str:
        inputs, outputs, valid = self._native.formulas()
        return f"({', '.join(inputs)}) -> ({', '.join(outputs)})" + ("" if valid == "1" else f" where {valid}")

    def _repr_svg_(self) -> str | None:
        try:
            return self.picture().svg
        except ArgumentError:
            return None  # It is too large, or has run-time sizes.


class Graph:
    """A coordinate graph, which may start as a program's. Each call adds a statement of the text form, or raises."""

    def __init__(self, start: Program | str = "ordinate 1") -> None:
        self.program = start if isinstance(start, Program) else Program(start)

    def add(self, statement: str) -> None:
        """Adds any statements, such as a `piecewise` transform or an `inverse` one."""
        try:
            self.program = Program(f"{self.program}\n{statement}\n")
        except ProgramError as error:
            raise ProgramError((f"in `{statement}`: {own.message}", None, None) for own in error.diagnostics) from None

    def size(self, name: str, least: int, greatest: int, multiple: int = 1) -> Size:
        """Declares a size that is given later."""
        self.add(f"param {quoted(name)}: {text_of(least)}..={text_of(greatest)} multiple {text_of(multiple)}")
        return Size(quoted(name))

    def dim(self, name: str, size: Size | int) -> Dim:
        self.add(f"dim {quoted(name)}: {text_of(size)}")
        return Dim(name, size)

    def _relate(self, kind: str, inputs: Dims, outputs: Dims, rest: str = "") -> None:
        self.add(f"{kind} {_side(inputs)} -> {_side(outputs)} {rest}".strip())

    def flatten(self, parts: Dims, whole: Dim) -> None:
        """The mixed-radix sum, in which the last part varies fastest."""
        self._relate("flatten", parts, whole)

    def tile(self, whole: Dim, parts: Dims) -> None:
        """The inverse of `flatten`."""
        self._relate("tile", whole, parts)

    def join(self, parts: Dims, whole: Dim, strides: Iterable[Size | int], offset: Size | int = 0) -> None:
        """The strided sum."""
        self._relate("join", parts, whole, f"strides ({_sizes(strides)}) offset {text_of(offset)}")

    def split(self, whole: Dim, parts: Dims, strides: Iterable[Size | int], offset: Size | int = 0) -> None:
        """The inverse of `join`."""
        self._relate("split", whole, parts, f"strides ({_sizes(strides)}) offset {text_of(offset)}")

    def slice(self, window: Dim, whole: Dim, offset: Size | int) -> None:
        self._relate("slice", window, whole, f"offset {text_of(offset)}")

    def pad(self, padded: Dim, inner: Dim, offset: Size | int) -> None:
        self._relate("pad", padded, inner, f"offset {text_of(offset)}")

    def flip(self, source: Dim, result: Dim) -> None:
        self._relate("flip", source, result)

    def rotate(self, source: Dims, result: Dims, by: Size | int) -> None:
        self._relate("rotate", source, result, f"by {text_of(by)}")

    def swizzle(self, source: Dim, result: Dim, mask: int, shift: int) -> None:
        """`source ^ ((source & mask) >> shift)`"""
        self._relate("swizzle", source, result, f"mask {text_of(mask)} shift {text_of(shift)}")

    def broadcast(self, inputs: Dims, kept: Dims) -> None:
        self._relate("broadcast", inputs, kept)

    def cute(self, coordinates: Dims, offset: Dim, layout: str) -> None:
        """A CuTe layout, such as `"(4,(2,2)):(2,(1,8))"`."""
        self._relate("cute", coordinates, offset, layout)

    def custom(self, inputs: Dims, outputs: Dims, forward: Iterable[Size], inverse: Iterable[Size] = ()) -> None:
        """One expression for each output. Any inverse is a claim, which the prover tests."""
        lines = [f"{word} {own}\n" for word, own in [("forward", _sizes(forward)), ("inverse", _sizes(inverse))] if own]
        self._relate("custom", inputs, outputs, f"{{\n{''.join(lines)}}}")

    def claim_bijection(self, source: Dims, result: Dims) -> None:
        """Gives the prover the claim that the path between them is a bijection."""
        self._relate("bijection", source, result)

    def forward(self, source: Dims, result: Dims) -> IndexMap:
        """The map that follows transforms downstream."""
        return IndexMap(self.program._native.map(_names(source), _names(result), True))

    def reverse(self, source: Dims, result: Dims) -> IndexMap:
        """The map that follows them upstream."""
        return IndexMap(self.program._native.map(_names(source), _names(result), False))

    def prove(self) -> list[Finding]:
        return self.program.prove()

    def __repr__(self) -> str:
        return str(self.program)

    def _repr_svg_(self) -> str | None:
        return self.program._repr_svg_()
