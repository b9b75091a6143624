"""`torch.fft`, all of which PyTorch brings down to these three."""

from collections.abc import Sequence
from typing import Any

from ...tensors import Tensor
from .table import Op, rule


def _scaled(y: Tensor, points: Any, normalisation: int) -> Tensor:
    """By nothing, by the root of the points, or by the points."""
    return y * points ** (-normalisation / 2) if normalisation else y


@rule("_fft_c2c fft_c2c")
def complex_to_complex(op: Op, x: Tensor, dim: Sequence[int], normalisation: int = 0, forward: bool = True) -> Tensor:
    return _scaled(x.dft(dim, "forward" if forward else "inverse"), x.count(dim), normalisation) if dim else x


@rule("_fft_r2c fft_r2c")
def real_to_complex(op: Op, x: Tensor, dim: Sequence[int], normalisation: int = 0, onesided: bool = True) -> Tensor:
    return _scaled((x if onesided else op.cast(x)).dft(dim), x.count(dim), normalisation)


@rule("_fft_c2r fft_c2r")
def complex_to_real(op: Op, x: Tensor, dim: Sequence[int], normalisation: int = 0, last_dim_size: Any = 0) -> Tensor:
    y = x.slice(dim[-1], 0, last_dim_size // 2 + 1).dft_to_real(last_dim_size, dim)
    return _scaled(y, y.count(dim), normalisation)
