"""Other libraries' arrays. They cross by DLPack, and each library makes new ones and names its current stream."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy

from . import _native
from .errors import ArgumentError

# For each type, DLPack's code and bits, and the name that NumPy or PyTorch has for it.
TYPES: dict[str, tuple[tuple[int, int], str]] = {
    **{f"i{bits}": ((0, bits), f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": ((1, bits), f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": ((2, bits), f"float{bits}") for bits in (16, 32, 64)},
    **{f"c{bits}": ((5, bits), f"complex{bits}") for bits in (32, 64, 128)},
    "bf16": ((4, 16), "bfloat16"),
    "bool": ((6, 8), "bool"),
    "f8e4m3": ((10, 8), "float8_e4m3fn"),
    "f8e4m3fnuz": ((11, 8), "float8_e4m3fnuz"),
    "f8e5m2": ((12, 8), "float8_e5m2"),
    "f8e5m2fnuz": ((13, 8), "float8_e5m2fnuz"),
    "e8m0": ((14, 8), "float8_e8m0fnu"),
}
# NumPy lacks these, so its arrays hold their bits.
CARRIERS = {name: f"u{bits}" for name, ((code, bits), _) in TYPES.items() if code in (4, 10, 11, 12, 13, 14) or name == "c32"}
# DLPack's kinds of device. The host's are plain and pinned memory.
DRIVERS = {1: None, 3: None, 11: None, 2: "cuda", 10: "hip"}

Place = tuple[str, int] | None


class Form(NamedTuple):
    """All of an array but its address. With no strides, it is row-major."""

    device: tuple[int, int]
    element: tuple[int, int]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writable: bool

    def place(self, name: str) -> Place:
        if self.device[0] not in DRIVERS:
            raise ArgumentError(f"`{name}` is on a device of DLPack's kind {self.device[0]}, which Ordinate cannot use")
        driver = DRIVERS[self.device[0]]
        return None if driver is None else (driver, self.device[1])

    def is_row_major(self) -> bool:
        return not self.strides or is_row_major(self.shape, self.strides)


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size > 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def alignment_of(address: int) -> int:
    """The bytes that an address is a multiple of, up to 16."""
    return (address | 16) & -(address | 16)


class Library(NamedTuple):
    """What a call needs of a library, on one device."""

    # Each takes a shape and what `dtype` gives.
    empty: Callable[[Sequence[int], Any], Any]
    zeros: Callable[[Sequence[int], Any], Any]
    dtype: Callable[[str], Any]
    address: Callable[[Any], int]
    stream: Callable[[], int]


def numpy_type(name: str) -> Any:
    return numpy.dtype(TYPES[CARRIERS.get(name, name)][1])


@cache
def library(name: str, place: Place) -> Library:
    if name == "torch":
        torch = sys.modules["torch"]
        device = torch.device("cpu") if place is None else torch.device("cuda", place[1])
        return Library(
            lambda shape, dtype: torch.empty(shape, dtype=dtype, device=device),
            lambda shape, dtype: torch.zeros(shape, dtype=dtype, device=device),
            lambda own: getattr(torch, TYPES[own][1]),
            torch.Tensor.data_ptr,
            int if place is None else lambda: torch._C._cuda_getCurrentRawStream(device.index),
        )
    if place is None:
        return Library(numpy.empty, numpy.zeros, numpy_type, lambda array: array.ctypes.data, int)
    if name != "cupy":
        raise ArgumentError("on a GPU, one of the arrays must be PyTorch's or CuPy's, which then gives the stream")
    cupy = sys.modules["cupy"]

    def on_device(make: Callable[[Sequence[int], Any], Any]) -> Callable[[Sequence[int], Any], Any]:
        def made(shape: Sequence[int], dtype: Any) -> Any:
            with cupy.cuda.Device(place[1]):
                return make(shape, dtype)

        return made

    empty, zeros = on_device(cupy.empty), on_device(cupy.zeros)
    return Library(empty, zeros, numpy_type, lambda own: own.data.ptr, lambda: cupy.cuda.get_current_stream(place[1]).ptr)


@cache
def library_name(kind: type) -> str:
    packages = (own.__module__.partition(".")[0] for own in kind.__mro__)
    return next((own for own in packages if own in ("torch", "cupy")), "")


def export(name: str, array: Any, stream: int | None = None) -> tuple[object, int, tuple[Any, ...]]:
    """A capsule that keeps the array alive, its address and the fields of its `Form`. It is ready on a given stream."""
    try:
        # PyTorch's own method takes ten times as long.
        if stream is None and library_name(type(array)) == "torch" and not (array.is_conj() or array.is_neg()):
            capsule = sys.modules["torch"].to_dlpack(array)
        else:
            array = array.resolve_neg().detach() if library_name(type(array)) == "torch" else array
            options = {} if stream is None else {"stream": stream}
            try:
                capsule = array.__dlpack__(max_version=(1, 0), **options)
            except TypeError:
                capsule = array.__dlpack__(**options)  # The protocol asks for this, for producers before version 1.
    except (AttributeError, BufferError, RuntimeError) as error:
        raise ArgumentError(f"`{name}` is a {type(array).__name__} that DLPack cannot pass: {error}") from None
    return capsule, *_native.describe(capsule)
