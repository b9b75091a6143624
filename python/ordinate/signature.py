"""What a program takes and gives, and whether a call's arguments suit that."""

import json
import numbers
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import NamedTuple

from . import _native
from .arrays import CARRIERS, TYPES, Form
from .errors import ArgumentError
from .tensors import literal


class Buffer(NamedTuple):
    name: str
    type: str
    shape: list[str]
    is_read: bool
    is_written: bool
    # Whether nothing of its first contents is left.
    is_overwritten: bool
    is_number: bool
    alignment: int
    alias: str | None

    def shape_at(self, sizes: dict[str, int]) -> tuple[int, ...]:
        return tuple(_native.evaluate(axis, sizes) or 0 for axis in self.shape)

    def check(self, form: Form, sizes: dict[str, int]) -> None:
        allowed = [
            self.type,
            CARRIERS.get(self.type, self.type),
            *["bool"] * (self.type == "u8" and not self.is_written),
        ]
        if all(TYPES[own][0] != form.element for own in allowed):
            found = next((own[1] for own in TYPES.values() if own[0] == form.element), "another type")
            raise ArgumentError(f"`{self.name}` must hold {TYPES[self.type][1]}, and holds {found}")
        if form.shape != self.shape_at(sizes):
            raise ArgumentError(f"`{self.name}` must have the shape {self.shape_at(sizes)}, and has {form.shape}")

    def number(self, value: object) -> bytes:
        """The bytes of a `scalar`."""
        text = f"{value.real!r},{value.imag!r}" if isinstance(value, complex) else literal(value)
        contents = _native.Program.number(self.type, text)
        if contents is None:
            raise ArgumentError(f"`{self.name}` is {value}, which is no {self.type}")
        return contents


class Signature:
    def __init__(self, program: _native.Program, is_rank: bool = False) -> None:
        found = json.loads(program.signature(is_rank))
        self._program = program
        self.sizes = {
            name: range(least + -least % step, last + 1, step) for name, (least, last, step) in found["sizes"].items()
        }
        buffers = [Buffer(**own) for own in found["buffers"]]
        self.numbers = {own.name: own for own in buffers if own.is_number}
        self.arrays = {own.name: own for own in buffers if not own.is_number}
        for own in self.arrays.values():
            if own.type not in TYPES:
                raise ArgumentError(f"`{own.name}` holds {own.type}, which no array library has")

    def refuse(self, name: str) -> ArgumentError:
        known = ", ".join([*self.arrays, *self.numbers, *self.sizes]) or "none"
        return ArgumentError(f"the program has no buffer or size `{name}`; it has {known}")

    def _solve(self, name: str, axis: str, length: int, sizes: dict[str, int]) -> int | None:
        """The only value of one size that gives an axis its length. Sizes grow with each other, as a rule."""
        values = self.sizes[name]
        if axis == name:
            return length
        if _native.evaluate(axis, sizes | {name: values.start}) is None:
            return None

        def at(value: int) -> int:
            return _native.evaluate(axis, sizes | {name: value}) or 0

        found = values[bisect_left(values, length, key=at) : bisect_right(values, length, key=at)]
        return found[0] if len(found) == 1 else None

    def bind(self, given: Mapping[str, object], forms: Mapping[str, Form]) -> dict[str, int]:
        """All the sizes, from those that are given and from the shapes, once the arrays are known to suit them."""
        sizes: dict[str, int] = {}
        for name, value in given.items():
            if not isinstance(value, numbers.Integral) or abs(int(value)) >> 63:
                raise ArgumentError(f"the size `{name}` must be an integer of 64 bits, and is {value!r}")
            sizes[name] = int(value)
        axes: list[tuple[str, int]] = []
        for name, form in forms.items():
            own = self.arrays[name]
            if own.alias is not None:
                raise ArgumentError(f"`{name}` shares the memory of `{own.alias}`, so give only that")
            if len(form.shape) != len(own.shape):
                raise ArgumentError(f"`{name}` must have the shape [{', '.join(own.shape)}], and has {form.shape}")
            axes += zip(own.shape, form.shape)
        axes.sort(key=lambda own: own[0] not in self.sizes)
        for axis, length in axes * len(self.sizes):
            for name in self.sizes.keys() - sizes.keys() if _native.evaluate(axis, sizes) is None else ():
                if (value := self._solve(name, axis, length, sizes)) is not None:
                    sizes[name] = value
                    break
        for name in self.sizes.keys() - sizes.keys():
            raise ArgumentError(f"the shapes do not settle the size `{name}`, so give it too")
        self._program.check_sizes(sizes)
        for name, form in forms.items():
            self.arrays[name].check(form, sizes)
        return sizes
