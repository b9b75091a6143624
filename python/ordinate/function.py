"""Calling a program on arrays."""

import json
import math
import sys
import warnings
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

from . import _native
from .arrays import TYPES, Form, Library, Place, alignment_of, export, library, library_name
from .errors import ArgumentError, RefutedError, UnprovedWarning
from .program import Program, as_program
from .ranks import job_of, telling
from .signature import Signature


class Plan(NamedTuple):
    """All that follows from the forms of a call's arguments."""

    prepared: _native.Prepared
    library: Library
    # For each buffer: its name, the bytes from its first element to its lowest, and how to make it if it is not given.
    buffers: list[tuple[str, int, Callable[[], Any] | None]]
    work: Callable[[], Any] | None
    # Each with the buffer whose memory it has.
    results: list[tuple[str, str]]
    # Those that have another's, each with its type, its bytes and its shape.
    aliases: list[tuple[str, Any, int, tuple[int, ...]]]
    # Arrays of a library other than the one whose stream is used.
    foreign: list[str]
    # PyTorch's tensors that are written, which its autograd must be told.
    updated: list[str]


class Function:
    """A program that is called with its arrays, numbers and sizes by name, and returns a dict of its outputs.

    It is compiled when it first meets a device, a set of strides or an alignment.
    """

    def __init__(self, program: Program, target: str | None, job: _native.Job | None = None) -> None:
        self.program, self.target, self._job = program, target, job
        #: What the emulator counted in the latest call on it.
        self.counters: dict[str, int] | None = None
        self._signature = Signature(program._native, job is not None)
        self._plan = lru_cache(maxsize=256)(self._make_plan)
        self._launcher = lru_cache(maxsize=64)(self._make_launcher)

    def _make_launcher(self, place: Place, alignments: Any, strides: Any, sizes: Any) -> _native.Launcher:
        program = self.program._native
        if alignments or strides:
            program = program.for_arrays(dict(alignments), dict(strides), dict(sizes))
        return _native.Launcher.of_program(program, place, self.target, self._job)

    def _make_plan(self, *arguments: tuple[Any, ...]) -> Plan:
        signature = self._signature
        forms = {own[0]: Form(*own[1]) for own in arguments if own[0] in signature.arrays}
        names = {own[0] for own in arguments}
        for own in [*signature.arrays.values(), *signature.numbers.values()]:
            if own.is_read and own.name not in names and own.alias is None:
                raise ArgumentError(f"the input `{own.name}` is missing")
        sizes = signature.bind({own[0]: own[1] for own in arguments if own[0] in signature.sizes}, forms)
        places = {name: form.place(name) for name, form in forms.items()}
        if len(set(places.values())) > 1:
            found = (f"`{name}` on {f'{own[0]}:{own[1]}' if own else 'the host'}" for name, own in places.items())
            raise ArgumentError(f"the arrays are on different devices: {', '.join(found)}")
        place, owners = next(iter(places.values()), None), {own[0]: own[3] for own in arguments if own[0] in forms}
        owner = max(owners.values(), default="")
        own_library = library(owner, place)

        alignments, strides, lowest = {}, {}, dict.fromkeys(forms, 0)
        for name, _, low_bits, _ in (own for own in arguments if own[0] in forms):
            form, buffer = forms[name], signature.arrays[name]
            if buffer.is_written and not form.is_writable:
                raise ArgumentError(f"`{name}` is written, and its array is read-only")
            if not form.is_row_major():
                strides[name] = form.strides
                reaches = ((size - 1) * stride for size, stride in zip(form.shape, form.strides))
                lowest[name] = sum(min(reach, 0) for reach in reaches) * form.element[1] // 8
            if place is not None and alignment_of(low_bits + lowest[name]) < buffer.alignment:
                alignments[name] = alignment_of(low_bits + lowest[name])
        fixed = tuple(sizes.items()) if strides else ()
        launcher = self._launcher(place, tuple(alignments.items()), tuple(strides.items()), fixed)
        prepared = launcher.prepare(sizes)

        buffers, results, aliases = [], [], []
        for buffer in map(signature.arrays.__getitem__, launcher.buffers):
            make = own_library.maker(buffer.shape_at(sizes), buffer.type, not buffer.is_overwritten)
            buffers.append((buffer.name, lowest.get(buffer.name, 0), None if buffer.name in forms else make))
        for buffer in (own for own in signature.arrays.values() if own.is_written):
            results.append((buffer.name, buffer.alias or buffer.name))
            if buffer.alias:
                shape, bits = buffer.shape_at(sizes), TYPES[buffer.type][0][1]
                aliases.append((buffer.name, own_library.dtype(buffer.type), math.prod(shape) * bits // 8, shape))
        work_bytes, is_zeroed = prepared.work
        work = own_library.maker((work_bytes,), "u8", is_zeroed) if place and work_bytes else None
        foreign = [name for name, own in owners.items() if place is not None and own != owner]
        updated = [name for name, own in owners.items() if own == "torch" and signature.arrays[name].is_written]
        return Plan(prepared, own_library, buffers, work, results, aliases, foreign, updated)

    def __reduce__(self) -> tuple[type["Function"], tuple[Program, str | None]]:
        if self._job is not None:
            raise ArgumentError("a function that has a communicator cannot be copied or pickled")
        return Function, (self.program, self.target)

    def __call__(self, /, *unnamed: Any, **given: Any) -> dict[str, Any]:
        if self._job is None:
            return self._call(unnamed, given)
        with telling(self._job):
            return self._call(unnamed, given)

    def _call(self, unnamed: tuple[Any, ...], given: dict[str, Any]) -> dict[str, Any]:
        if unnamed:
            raise ArgumentError(f"give each argument by its name: {', '.join(self._signature.arrays)}")
        signature, exported, numbers = self._signature, {}, []
        arguments: list[tuple[Any, ...]] = []
        for name, value in given.items():
            if name in signature.arrays:
                _, address, form = exported[name] = export(name, value)
                arguments.append((name, form, address & 15, library_name(type(value))))
            elif name in signature.numbers:
                numbers.append((name, signature.numbers[name].number(value)))
                arguments.append((name,))
            elif name in signature.sizes:
                arguments.append((name, value if isinstance(value, Integral) else repr(value)))
            else:
                raise signature.refuse(name)
        prepared, own_library, buffers, make_work, results, aliases, foreign, updated = self._plan(*arguments)
        stream, addresses = own_library.stream(), []
        for name in foreign:
            # DLPack calls CUDA's default stream 1.
            exported[name] = export(name, given[name], stream or int(exported[name][2][0][0] == 2))
        for name, lowest, make in buffers:
            if make is None:
                addresses.append(exported[name][1] + lowest)
            else:
                made = given[name] = make()
                addresses.append(own_library.address(made))
        work = None if make_work is None else make_work()
        counters = prepared.launch(addresses, 0 if work is None else own_library.address(work), stream, numbers)
        if counters is not None:
            self.counters = json.loads(counters)
        for name in updated:
            sys.modules["torch"].autograd.graph.increment_version(given[name])
        outputs = {}
        for name, owner in results:
            outputs[name] = given[owner]
        for name, dtype, length, shape in aliases:
            outputs[name] = outputs[name].reshape(-1).view(own_library.dtype("u8"))[:length].view(dtype).reshape(shape)
        return outputs


def compile(program: Program | str, target: str | None = None, comm: Any = None) -> Function:
    """Verifies and proves a program, and makes it callable. The default target is the arrays' GPU, or gfx942.

    With a communicator of mpi4py, every rank compiles and calls it, as one PE and with that PE's arrays.
    """
    job = None if comm is None else job_of(comm)
    with telling(job):
        return Function(_proved(as_program(program), target), target, job)


def _proved(program: Program, target: str | None) -> Program:
    if target is not None and target.lower() not in _native.targets():
        raise ArgumentError(f"unknown target `{target}`; the targets are {', '.join(_native.targets())}")
    findings = program._native.prove()
    if refuted := [(text, line, column) for verdict, _, _, line, column, text in findings if verdict == "refuted"]:
        raise RefutedError(refuted)
    for finding in (own for own in findings if own[0] == "unknown"):
        warnings.warn(finding[-1], UnprovedWarning, stacklevel=3)
    return program
