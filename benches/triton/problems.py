"""The problems that both compilers get: arguments for `ordinate gen`, and a like kernel for Triton.

Triton knows what Ordinate knows: sizes are constants that need no masks, and buffers are aligned and below 2 GiB. Its
tiles and waves are those that Ordinate chooses.
"""

from dataclasses import dataclass, replace

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

TARGET = GPUTarget("hip", "gfx942", 64)


@triton.jit
def copy_kernel(x: tl.tensor, y: tl.tensor, TILE: tl.constexpr) -> None:
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(y + at, tl.load(x + at))


@triton.jit
def transpose_kernel(x: tl.tensor, y: tl.tensor, SIZE: tl.constexpr, TILE: tl.constexpr) -> None:
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    tile = tl.load(x + (row[:, None] * SIZE + column[None, :]))
    tl.store(y + (column[:, None] * SIZE + row[None, :]), tl.trans(tile))


@triton.jit
def gemm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    d: tl.tensor,
    length: int,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    B_STRIDE_K: tl.constexpr,
    B_STRIDE_N: tl.constexpr,
) -> None:
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    k = tl.arange(0, DEPTH)
    a += row * SIZE + k[None, :]
    b += k[:, None] * B_STRIDE_K + column * B_STRIDE_N
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for _ in range(0, length, DEPTH):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += DEPTH
        b += DEPTH * B_STRIDE_K
    tl.store(d + (row * SIZE + column), sums.to(tl.float16))


@dataclass(frozen=True)
class Problem:
    name: str
    generator: str
    """What follows `ordinate gen`."""
    kernel: triton.JITFunction
    arguments: dict[str, str]
    """The types of those that are given at launch. Each is a multiple of 16."""
    constants: dict[str, int]
    options: dict[str, int]

    def compile_with_triton(self) -> CompiledKernel:
        signature = {name: self.arguments.get(name, "constexpr") for name in self.kernel.arg_names}
        facts = {
            (index,): [["tt.divisibility", 16]] + ([["tt.pointer_range", 32]] if kind.startswith("*") else [])
            for index, kind in enumerate(signature.values())
            if kind != "constexpr"
        }
        source = ASTSource(self.kernel, signature, constexprs=self.constants, attrs=facts)
        return triton.compile(source, target=TARGET, options=self.options)


@dataclass(frozen=True)
class Tiling:
    """A product's tiles. The defaults are Ordinate's."""

    tile: tuple[int, int, int] = (256, 128, 32)
    waves: tuple[int, int] = (4, 2)
    stages: int = 2
    instruction: tuple[int, int, int] = (32, 32, 8)

    def mirrored(self) -> "Tiling":
        (rows, columns, depth), (down, across) = self.tile, self.waves
        return replace(self, tile=(columns, rows, depth), waves=(across, down))

    def flags(self) -> str:
        tile, waves, shape = ("x".join(map(str, sizes)) for sizes in (self.tile, self.waves, self.instruction))
        return f"--tile {tile} --waves {waves} --stages {self.stages} --instruction mfma_{shape}_f16"


def copy() -> Problem:
    generator = f"permute --shape {1 << 24} --axes 0 --type f32"
    return Problem("copy", generator, copy_kernel, dict.fromkeys("xy", "*fp32"), {"TILE": 4096}, {"num_warps": 4})


def transpose() -> Problem:
    size = 8192
    generator = f"permute --shape {size}x{size} --axes 1,0 --type f32"
    arguments, constants = dict.fromkeys("xy", "*fp32"), {"SIZE": size, "TILE": 64}
    return Problem("transpose", generator, transpose_kernel, arguments, constants, {"num_warps": 4})


def gemm(layout: str, tiling: Tiling, has_constant_length: bool) -> Problem:
    """Triton compiles sooner if the sum's length is a constant, and makes a shorter loop if it is not."""
    size, (rows, columns, depth), (down, across) = 4096, tiling.tile, tiling.waves
    generator = f"gemm --m {size} --n {size} --k {size} --type f16 --layout {layout}"
    stride_k, stride_n = {"nn": (size, 1), "nt": (1, size)}[layout]
    arguments = dict.fromkeys("abd", "*fp16")
    constants = dict(SIZE=size, ROWS=rows, COLUMNS=columns, DEPTH=depth, B_STRIDE_K=stride_k, B_STRIDE_N=stride_n)
    if has_constant_length:
        constants["length"] = size
    else:
        arguments["length"] = "i32"
    options = {"num_warps": down * across, "num_stages": tiling.stages, "matrix_instr_nonkdim": tiling.instruction[0]}
    return Problem("GEMM", generator, gemm_kernel, arguments, constants, options)
