"""The exceptions, which carry the compiler's diagnostics."""

from collections.abc import Iterable
from typing import NamedTuple


class Diagnostic(NamedTuple):
    """One cause, with its place in the program's text if it has one. Both numbers start at 1."""

    message: str
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        return self.message if self.line is None else f"line {self.line}, column {self.column}: {self.message}"


class Error(Exception):
    """What every exception of Ordinate's derives from."""

    diagnostics: list[Diagnostic]

    def __init__(self, causes: str | Iterable[tuple[str, int | None, int | None]]) -> None:
        self.diagnostics = [Diagnostic(causes)] if isinstance(causes, str) else [Diagnostic(*own) for own in causes]
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ArgumentError(Error, ValueError):
    """An array, a size, a name or a file does not suit the call."""


class ProgramError(Error, ValueError):
    """The program is not valid, or does not suit the target."""


class RefutedError(ProgramError):
    """The prover found a counterexample."""


class MismatchError(Error):
    """A checked run gave a result that the reference does not allow."""


class FaultError(Error, RuntimeError):
    """The device or the reference found a fault, such as a race."""


class DeviceError(Error, RuntimeError):
    """There is no such device here."""


class InternalError(Error, RuntimeError):
    """Ordinate or LLVM failed. Later calls still work."""


class UnprovedWarning(UserWarning):
    """The prover could neither prove nor refute something of a program."""
