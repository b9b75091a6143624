"""Sizes that are given at launch, and index expressions."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass


def quoted(name: str) -> str:
    """A name as the text form writes it."""
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in ("min", "max", "select"):
        return name
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\u{{{ord(found[0]):x}}}", name) + '"'


def text_of(size: Size | int) -> str:
    return size.text if isinstance(size, Size) else str(operator.index(size))


def size_of(text: str) -> Size | int:
    return int(text) if text.lstrip("-").isdecimal() else Size(text)


def _binary(form: str) -> Callable[[Size, Size | int], Size]:
    def method(self: Size, other: Size | int) -> Size:
        return Size(form.format(self.text, text_of(other))) if isinstance(other, Size | int) else NotImplemented

    return method


@dataclass(frozen=True)
class Size:
    """An expression of run-time sizes, or of a graph's indices. `==` compares how two are written."""

    text: str

    __add__, __radd__ = _binary("({}) + ({})"), _binary("({1}) + ({0})")
    __sub__, __rsub__ = _binary("({}) - ({})"), _binary("({1}) - ({0})")
    __mul__, __rmul__ = _binary("({}) * ({})"), _binary("({1}) * ({0})")
    __floordiv__, __rfloordiv__ = _binary("({}) / ({})"), _binary("({1}) / ({0})")
    __mod__, __rmod__ = _binary("({}) % ({})"), _binary("({1}) % ({0})")

    def __neg__(self) -> Size:
        return 0 - self

    def __repr__(self) -> str:
        return self.text
