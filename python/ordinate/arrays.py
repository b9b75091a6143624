"""Other libraries' arrays. They cross by DLPack, and each library makes new ones and names its current stream."""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from operator import attrgetter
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
CARRIERS = {
    name: f"u{bits}" for name, ((code, bits), _) in TYPES.items() if code in (4, 10, 11, 12, 13, 14) or name == "c32"
}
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

    # From a shape, a type and whether it is to be zeroed, to what makes such an array.
    maker: Callable[[tuple[int, ...], str, bool], Callable[[], Any]]
    dtype: Callable[[str], Any]
    address: Callable[[Any], int]
    stream: Callable[[], int]


def numpy_type(name: str) -> Any:
    return numpy.dtype(TYPES[CARRIERS.get(name, name)][1])


def torch_maker(shape: Sequence[int], strides: Sequence[int], dtype: Any, place: Place) -> Callable[[], Any]:
    torch = sys.modules["torch"]
    device = torch.device("cpu") if place is None else torch.device("cuda", place[1])
    usual = partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)
    if place is None:
        return usual
    # PyTorch's own compiler allocates so, in a third of the time. It takes the current device.
    quick, current = (
        partial(torch._C._dynamo.guards._empty_strided_cuda, (*shape,), (*strides,), dtype),
        torch._C._cuda_getDevice,
    )
    return quick if torch.cuda.device_count() == 1 else lambda: quick() if current() == place[1] else usual()


def _torch(place: Place) -> Library:
    torch = sys.modules["torch"]

    def dtype(name: str) -> Any:
        return getattr(torch, TYPES[name][1])

    def maker(shape: tuple[int, ...], name: str, is_zeroed: bool) -> Callable[[], Any]:
        make = torch_maker(shape, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))], dtype(name), place)
        return (lambda: make().zero_()) if is_zeroed else make

    stream = int if place is None else partial(torch._C._cuda_getCurrentRawStream, place[1])
    return Library(maker, dtype, torch.Tensor.data_ptr, stream)


@cache
def library(name: str, place: Place) -> Library:
    if name == "torch":
        return _torch(place)
    if place is not None and name != "cupy":
        raise ArgumentError("on a GPU, one of the arrays must be PyTorch's or CuPy's, which then gives the stream")
    module = numpy if place is None else sys.modules["cupy"]

    def make(shape: tuple[int, ...], dtype: str, is_zeroed: bool) -> Any:
        with nullcontext() if place is None else module.cuda.Device(place[1]):
            return (module.zeros if is_zeroed else module.empty)(shape, numpy_type(dtype))

    return Library(
        lambda *arguments: partial(make, *arguments),
        numpy_type,
        attrgetter("ctypes.data" if place is None else "data.ptr"),
        int if place is None else lambda: module.cuda.get_current_stream(place[1]).ptr,
    )


def _library_name(kind: type) -> str:
    packages = (own.__module__.partition(".")[0] for own in kind.__mro__)
    return next((own for own in packages if own in ("torch", "cupy")), "")


library_name: Callable[[type], str] = cache(_library_name)


def export(name: str, array: Any, stream: int | None = None) -> tuple[object, int, tuple[Any, ...]]:
    """A capsule that keeps the array alive, its address and the fields of its `Form`. It is ready on a given stream."""
    try:
        if library_name(type(array)) == "torch":
            if array.is_conj() or array.is_neg():
                raise BufferError("it is conjugated or negated lazily")
            # Its method takes ten times as long, and the stream is PyTorch's own.
            return _native.describe(sys.modules["torch"].to_dlpack(array))
        options = {} if stream is None else {"stream": stream}
        try:
            return _native.describe(array.__dlpack__(max_version=(1, 0), **options))
        except TypeError:
            return _native.describe(array.__dlpack__(**options))  # The protocol asks for this, before version 1.
    except (AttributeError, BufferError, RuntimeError) as error:
        raise ArgumentError(f"`{name}` is a {type(array).__name__} that DLPack cannot pass: {error}") from None
