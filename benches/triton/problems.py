"""The problems that both compilers get: arguments for `ordinate gen`, and a like kernel for Triton.

Triton knows what Ordinate knows: sizes are constants that need no masks, and buffers are aligned and below 2 GiB.
"""

from dataclasses import dataclass

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel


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
    A_STRIDE_M: tl.constexpr,
    A_STRIDE_K: tl.constexpr,
    B_STRIDE_K: tl.constexpr,
    B_STRIDE_N: tl.constexpr,
) -> None:
    # As in our kernel, each of 8 dies takes a run of the tiles, which go in groups of 4 rows.
    across = SIZE // COLUMNS
    tile = tl.program_id(0) % 8 * (SIZE // ROWS * across // 8) + tl.program_id(0) // 8
    row = (tile // (4 * across) * 4 + tile % 4) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tile // 4 % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    k = tl.arange(0, DEPTH)
    a += row * A_STRIDE_M + k[None, :] * A_STRIDE_K
    b += k[:, None] * B_STRIDE_K + column * B_STRIDE_N
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for _ in range(0, length, DEPTH):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += DEPTH * A_STRIDE_K
        b += DEPTH * B_STRIDE_K
    tl.store(d + (row * SIZE + column), sums.to(tl.bfloat16))


@triton.jit
def attention_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    o: tl.tensor,
    length: int,
    LENGTH: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    CAUSAL: tl.constexpr,
) -> None:
    # As in our kernel, long and short rows of tiles alternate, and only the tiles on the diagonal are masked.
    tiles = LENGTH // ROWS
    turn, head = tl.program_id(0) % tiles, tl.program_id(0) // tiles * LENGTH * DEPTH
    first = tl.where(turn % 2 == 1, turn // 2, tiles - 1 - turn // 2) * ROWS
    row, key, column = first + tl.arange(0, ROWS), tl.arange(0, KEYS), tl.arange(0, DEPTH)
    at = head + row[:, None] * DEPTH + column[None, :]
    queries = tl.load(q + at)
    top, total = tl.full([ROWS], float("-inf"), tl.float32), tl.zeros([ROWS], tl.float32)
    sums = tl.zeros([ROWS, DEPTH], tl.float32)
    whole = first if CAUSAL else length
    for is_edge in tl.static_range(1 + CAUSAL):
        for start in range(whole if is_edge else 0, whole + ROWS if is_edge else whole, KEYS):
            keys = tl.load(k + (head + (start + key[None, :]) * DEPTH + column[:, None]))
            scores = tl.dot(queries, keys) * (1.44269504 / DEPTH**0.5)
            if is_edge:
                scores = tl.where(start + key[None, :] <= row[:, None], scores, float("-inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, factor = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
            values = tl.load(v + (head + (start + key[:, None]) * DEPTH + column[None, :]))
            sums = tl.dot(weights.to(tl.bfloat16), values, sums * factor[:, None])
            top, total = new_top, total * factor + tl.sum(weights, 1)
    tl.store(o + at, (sums / total[:, None]).to(tl.bfloat16))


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

    def compile_with_triton(self, target: str = "gfx942") -> CompiledKernel:
        signature = {name: self.arguments.get(name, "constexpr") for name in self.kernel.arg_names}
        facts = {
            (index,): [["tt.divisibility", 16]] + ([["tt.pointer_range", 32]] if kind.startswith("*") else [])
            for index, kind in enumerate(signature.values())
            if kind != "constexpr"
        }
        source = ASTSource(self.kernel, signature, constexprs=self.constants, attrs=facts)
        return triton.compile(source, target=GPUTarget("hip", target, 64), options=self.options)


@dataclass(frozen=True)
class Tiling:
    """A product's tile, its waves, and the side of its matrix instruction. The defaults are ours at 4096."""

    tile: tuple[int, int, int] = (256, 256, 64)
    waves: int = 4
    side: int = 16

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.tile))}, {self.waves} waves, {self.side}x{self.side}"


def copy() -> Problem:
    generator = f"permute --shape {1 << 24} --axes 0 --type f32"
    return Problem("copy", generator, copy_kernel, dict.fromkeys("xy", "*fp32"), {"TILE": 4096}, {"num_warps": 4})


def transpose() -> Problem:
    size = 8192
    generator = f"permute --shape {size}x{size} --axes 1,0 --type f32"
    arguments, constants = dict.fromkeys("xy", "*fp32"), {"SIZE": size, "TILE": 64}
    return Problem("transpose", generator, transpose_kernel, arguments, constants, {"num_warps": 4})


def gemm(size: int, layout: str, tiling: Tiling, has_constant_length: bool) -> Problem:
    """Triton compiles sooner if the sum's length is a constant, and makes a shorter loop if it is not."""
    generator = f"gemm --m {size} --n {size} --k {size} --type bf16 --layout {layout}"
    strides = [stride for letter in layout for stride in ((size, 1) if letter == "n" else (1, size))]
    names = ["SIZE", "ROWS", "COLUMNS", "DEPTH", "A_STRIDE_M", "A_STRIDE_K", "B_STRIDE_K", "B_STRIDE_N"]
    arguments, constants = dict.fromkeys("abd", "*bf16"), dict(zip(names, [size, *tiling.tile, *strides]))
    if has_constant_length:
        constants["length"] = size
    else:
        arguments["length"] = "i32"
    options = {"num_warps": tiling.waves, "num_stages": 2, "matrix_instr_nonkdim": tiling.side}
    return Problem("GEMM", generator, gemm_kernel, arguments, constants, options)


def attention(heads: int, length: int, is_causal: bool, tiling: Tiling) -> Problem:
    """The tile has the queries, the depth and the keys."""
    rows, depth, keys = tiling.tile
    generator = f"attention --batch 1 --heads {heads} --queries {length} --keys {length} --depth {depth} --type bf16"
    arguments = dict.fromkeys("qkvo", "*bf16") | {"length": "i32"}
    constants = {"LENGTH": length, "DEPTH": depth, "ROWS": rows, "KEYS": keys, "CAUSAL": int(is_causal)}
    options = {"num_warps": tiling.waves, "num_stages": 2, "matrix_instr_nonkdim": tiling.side}
    return Problem("attention", generator + " --causal" * is_causal, attention_kernel, arguments, constants, options)
