"""The back end's options, and the record of what it leaves to PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from .. import _native
from ..errors import ArgumentError, Error
from ..program import Program

#: Each operation that has been left to PyTorch, with the latest reason. It may be cleared.
fallbacks: dict[str, str] = {}


class FallbackError(Error, NotImplementedError):
    """Ordinate cannot compile an operation, and was told not to leave it to PyTorch."""


@dataclass(frozen=True)
class Options:
    fallback: bool = True
    target: str | None = None
    #: It is called with each distinct program that is compiled.
    on_program: Callable[[Program], object] | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Options":
        known = [own.name for own in fields(Options)]
        for name in given.keys() - known:
            raise ArgumentError(f"unknown option `{name}`; there are {', '.join(known)}")
        if given.get("target") not in [None, *_native.targets()]:
            raise ArgumentError(f"unknown target `{given['target']}`; the targets are {', '.join(_native.targets())}")
        return Options(**given)

    def fall_back(self, reasons: Mapping[str, str]) -> None:
        if reasons and not self.fallback:
            raise FallbackError((f"cannot compile `{name}`: {reason}", None, None) for name, reason in reasons.items())
        fallbacks.update(reasons)
