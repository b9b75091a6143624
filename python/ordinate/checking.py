"""Checked runs, in which every result is judged by the reference."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy

from .arrays import Form, export, numpy_type
from .errors import ArgumentError
from .program import Program, as_program
from .signature import Signature


@dataclass(frozen=True)
class Outcome:
    """A run whose results the reference allows."""

    #: Every input and output, as NumPy's arrays.
    arrays: dict[str, Any]
    target: str
    #: The elements that rounding or the order of atomics could give any value.
    unjudged: int
    #: What the emulator counted.
    counters: dict[str, int] | None
    #: By the timing model, if that was asked for. It is no measurement.
    modelled_cycles: int | None


def _contents(name: str, address: int, form: Form) -> bytes:
    if form.place(name) is not None:
        raise ArgumentError(f"`{name}` is on a GPU, and the reference needs it on the host")
    width = form.element[1] // 8
    strides = tuple(stride * width for stride in form.strides) or None
    interface = {
        "version": 3,
        "data": (address, True),
        "shape": form.shape,
        "strides": strides,
        "typestr": f"|V{width}",
    }
    return b"" if 0 in form.shape else numpy.asarray(SimpleNamespace(__array_interface__=interface)).tobytes()


def run(
    program: Program | str,
    given: Mapping[str, Any] | None = None,
    *,
    device: str = "emulator",
    target: str | None = None,
    seed: int = 0,
    timing: bool = False,
) -> Outcome:
    """Compiles and runs a program, and raises `MismatchError` unless its results agree with the reference.

    `given` has sizes, numbers and host arrays by name. Other inputs get random data.
    `device` may be `"cuda"`, `"hip:1"` or the like.
    """
    native, given = as_program(program)._native, given or {}
    signature, (driver, _, number) = Signature(native), device.partition(":")
    if number and not number.isdecimal() or timing and device != "emulator":
        raise ArgumentError(f"`{device}` is no device, or is not the emulator, which timing needs")
    for name in given.keys() - {*signature.arrays, *signature.numbers, *signature.sizes}:
        raise signature.refuse(name)
    exported = {name: export(name, own) for name, own in given.items() if name in signature.arrays}
    forms = {name: Form(*own[2]) for name, own in exported.items()}
    sizes = signature.bind({name: own for name, own in given.items() if name in signature.sizes}, forms)
    contents = {name: _contents(name, own[1], forms[name]) for name, own in exported.items()}
    contents |= {name: own.number(given[name]) for name, own in signature.numbers.items() if name in given}
    place = None if device == "emulator" else (driver, int(number or 0))
    found, figures = native.run(place, target, (sizes, contents, seed), timing)
    arrays = {
        name: numpy.frombuffer(bytearray(found[name]), numpy_type(own.type)).reshape(own.shape_at(sizes))
        for name, own in (signature.arrays | signature.numbers).items()
    }
    return Outcome(arrays, **json.loads(figures))
