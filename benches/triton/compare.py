"""Sets Ordinate beside Triton: the time to compile for gfx942, a product's loop, and modelled cycles.

scripts/compare_triton.sh builds the two programs that this needs, and runs it.
"""

import argparse
import json
import re
import subprocess
import time
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import listing
import problems
import triton
from problems import Problem, Tiling
from triton.compiler import CompiledKernel

RUNS = 21
SIZE = 8192
CYCLES = "thousands of cycles, modelled"
TILINGS = [
    Tiling(tile, waves, side)
    for tile, waves in [((256, 256, 64), 8), ((256, 256, 64), 4), ((256, 128, 64), 8), ((128, 128, 64), 4)]
    for side in (16, 32)
]

Table = dict[str, dict[str, float]]


class Ordinate:
    def __init__(self, command: Path, timer: "subprocess.Popen[str]", folder: Path) -> None:
        self.command, self.timer, self.folder = command, timer, folder

    def program(self, arguments: str) -> Path:
        path = self.folder / "program.ord"
        path.write_bytes(subprocess.check_output([self.command, "gen", *arguments.split()]))
        return path

    def assembly(self, arguments: str, target: str) -> str:
        flags = ["--target", target, "--emit", "asm"]
        subprocess.check_output([self.command, "compile", self.program(arguments), "-o", self.folder, *flags])
        return (self.folder / "module.s").read_text()

    def cycles(self, *arguments: str | Path) -> int:
        report = subprocess.check_output([self.command, *arguments, "--timing=only", "--json"])
        return int(json.loads(report)["counters"]["modelled_cycles"])

    def seconds(self, program: Path) -> float:
        assert self.timer.stdin and self.timer.stdout
        print(program, file=self.timer.stdin, flush=True)
        return float(self.timer.stdout.readline())


def compile_uncached(problem: Problem) -> tuple[CompiledKernel, float]:
    """Triton's kernel, and the seconds that it took.

    Triton's cache in memory belongs to its launcher, which this bypasses. The one on disk is new and empty.
    """
    hits: list[bool] = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    with TemporaryDirectory() as cache:
        triton.knobs.cache.dir = cache
        start = time.perf_counter()
        kernel = problem.compile_with_triton()
        seconds = time.perf_counter() - start
    if hits != [False]:
        raise SystemExit(f"{problem.name}: Triton did not report one miss of its cache")
    return kernel, seconds


def compile_times(ordinate: Ordinate, problem: Problem) -> dict[str, float]:
    """The two take turns, so that any other load on the machine slows both. The first turn only warms them up."""
    program = ordinate.program(problem.generator)
    turns = [(ordinate.seconds(program), compile_uncached(problem)[1]) for _ in range(1 + RUNS)]
    ours, theirs = (median(side) * 1e3 for side in zip(*turns[1:]))
    return {"ours, ms": round(ours, 1), "Triton's, ms": round(theirs, 1), "speed over Triton's": theirs / ours}


def triton_cycles(ordinate: Ordinate, kernel: CompiledKernel, grid: int, arguments: list[str]) -> int:
    path = ordinate.folder / "triton.hsaco"
    path.write_bytes(kernel.asm["hsaco"])
    launch = f"--grid {grid} --block {64 * kernel.metadata.num_warps} --dynamic-lds {kernel.metadata.shared}".split()
    return ordinate.cycles("emulate", path, kernel.name, *launch, *arguments, "null", "null")


def triton_product(ordinate: Ordinate, target: str, layout: str, tiling: Tiling) -> dict[str, float]:
    kernel = problems.gemm(SIZE, layout, tiling, has_constant_length=False).compile_with_triton(target)
    grid = SIZE // tiling.tile[0] * SIZE // tiling.tile[1]
    cycles = triton_cycles(ordinate, kernel, grid, [f"zeros:{2 * SIZE * SIZE}"] * 3 + [f"i32:{SIZE}"])
    return listing.counts(kernel.asm["amdgcn"]) | {CYCLES: round(cycles / 1e3)}


def attention(ordinate: Ordinate, target: str, depth: int, is_causal: bool) -> dict[str, float]:
    """Our defaults, and the best by the timing model of those of Triton's tilings that need no scratch."""
    heads, length, theirs = 64, 4096, []
    for (rows, keys, waves), side in product([(128, 64, 4), (128, 32, 4), (256, 64, 8)], (16, 32)):
        problem = problems.attention(heads, length, is_causal, Tiling((rows, depth, keys), waves, side))
        kernel = problem.compile_with_triton(target)
        if ".amdhsa_private_segment_fixed_size 0" in kernel.asm["amdgcn"]:
            arguments = [f"zeros:{2 * heads * length * depth}"] * 4 + [f"i32:{length}"]
            theirs.append(triton_cycles(ordinate, kernel, heads * length // rows, arguments))
    ours = ordinate.cycles("run", ordinate.program(problem.generator), "--target", target)
    return {"ours": round(ours / 1e3), "Triton's": round(min(theirs) / 1e3)}


def products(ordinate: Ordinate, target: str, layout: str) -> Table:
    """Our defaults, and the best of Triton's tilings by the timing model."""
    generator = problems.gemm(SIZE, layout, Tiling(), has_constant_length=True).generator
    cycles = ordinate.cycles("run", ordinate.program(generator), "--target", target)
    theirs = {tiling: triton_product(ordinate, target, layout, tiling) for tiling in TILINGS}
    best = min(theirs, key=lambda tiling: theirs[tiling][CYCLES])
    return {
        f"{layout}, ours": listing.counts(ordinate.assembly(generator, target)) | {CYCLES: round(cycles / 1e3)},
        f"{layout}, Triton ({best})": theirs[best],
    }


def print_table(title: str, columns: Table) -> None:
    print(f"| {title} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(f'{round(column[row], 2):g}' for column in columns.values())} |")
    print()


def processor() -> str:
    names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return names[0] if names else "an unknown processor"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the `ordinate` command")
    parser.add_argument("timer", type=Path, help="the example `time_compile`")
    parser.add_argument("output", type=Path, nargs="?", help="where to save the results as JSON")
    arguments = parser.parse_args()
    if arguments.output and not arguments.output.parent.is_dir():
        parser.error(f"there is no folder {arguments.output.parent}")

    with (
        TemporaryDirectory() as folder,
        subprocess.Popen([arguments.timer], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as timer,
    ):
        ordinate = Ordinate(arguments.command, timer, Path(folder))
        loops: dict[str, Table] = {"gfx942": {}, "gfx950": {}}
        for target, table in loops.items():
            for layout in ["nt", "nn", "tn", "tt"]:
                table |= products(ordinate, target, layout)
            print_table(f"{target}, bf16 at {SIZE}", table)
        cases = product(loops, (64, 128), (False, True))
        streamed = {f"{own[0]}, {own[1]}{', causal' * own[2]}": attention(ordinate, *own) for own in cases}
        print_table(f"attention, {CYCLES}", streamed)
        timed = [problems.copy(), problems.transpose(), problems.gemm(4096, "nn", Tiling(), has_constant_length=True)]
        times = {problem.name: compile_times(ordinate, problem) for problem in timed}
    print_table(f"compiling, median of {RUNS}", times)
    speed = geometric_mean(column["speed over Triton's"] for column in times.values())
    print(f"{speed:.2f} times as fast as Triton {triton.__version__} in geometric mean, on {processor()}")

    if arguments.output:
        method = {"processor": processor(), "triton": triton.__version__, "runs": RUNS}
        results = {**method, "compiling": times, "geometric mean": speed, "main loops": loops, "attention": streamed}
        arguments.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
