"""A program, and what can be asked of one without running it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Literal, NamedTuple

from . import _native
from .errors import ArgumentError

DEFAULT_TARGET = "gfx942"


@dataclass(frozen=True)
class Picture:
    """An SVG picture, which a notebook shows."""

    svg: str

    def _repr_svg_(self) -> str:
        return self.svg


class Finding(NamedTuple):
    """The prover's verdict on one property. `text` says it all, with any counterexample."""

    verdict: Literal["proved", "refuted", "unknown"]
    property: str
    subject: str
    line: int | None
    column: int | None
    text: str


def instruction(name: str) -> Picture:
    """The three fragments of a matrix instruction. An unknown name lists them all."""
    return Picture(_native.instruction_svg(name))


class Program:
    """A verified program, from its text. `str` gives its text back."""

    def __init__(self, source: str | _native.Program) -> None:
        if not isinstance(source, str | _native.Program):
            raise ArgumentError(f"a program is made from its text, and this is a {type(source).__name__}")
        self._native = _native.Program(source) if isinstance(source, str) else source

    def __str__(self) -> str:
        return self._native.text()

    __repr__ = __str__

    def __reduce__(self) -> tuple[type[Program], tuple[str]]:
        return Program, (str(self),)

    def prove(self) -> list[Finding]:
        """What the prover says of each access and each claim."""
        return [Finding(*own) for own in self._native.prove()]

    def after(self, passes: str, target: str = DEFAULT_TARGET) -> Program:
        """The program after some passes, such as `"schedule,cut"`."""
        return Program(self._native.after(passes, target))

    def explain(self, target: str = DEFAULT_TARGET) -> str:
        """The plans, the fusions and the kernels that compiling gives."""
        return self._native.explain(target)

    def save_compiled(self, folder: str | os.PathLike[str], target: str = DEFAULT_TARGET) -> None:
        """Writes the module and its manifest, for any host to launch."""
        self._native.save_compiled(target, folder)

    def picture(self) -> Picture:
        """The dimensions, the transforms and the steps."""
        return Picture(self._native.svg())

    def layout(self, value: str, target: str = DEFAULT_TARGET, kernel: str | None = None) -> Picture:
        """Which workitem holds each point of a value of a map or a tile kernel, and in which register."""
        return Picture(self._native.layout_svg(value, kernel, target))

    def _repr_svg_(self) -> str | None:
        try:
            return self.picture().svg
        except ArgumentError:
            return None  # It is too large to draw, so a notebook shows its text.


def as_program(source: Program | str) -> Program:
    return source if isinstance(source, Program) else Program(source)
