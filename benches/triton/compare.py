"""Sets Ordinate beside Triton for gfx942: the time to compile, and the main loop of a matrix product.

scripts/compare_triton.sh builds the two programs that this needs, and runs it.
"""

import argparse
import json
import re
import subprocess
import time
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import listing
import problems
import triton
from problems import Problem, Tiling
from triton.compiler import CompiledKernel

RUNS = 21

Table = dict[str, dict[str, float]]


class Ordinate:
    def __init__(self, command: Path, timer: "subprocess.Popen[str]", folder: Path) -> None:
        self.command, self.timer, self.folder = command, timer, folder

    def program(self, arguments: str) -> Path:
        path = self.folder / "program.ord"
        path.write_bytes(subprocess.check_output([self.command, "gen", *arguments.split()]))
        return path

    def assembly(self, arguments: str) -> str:
        flags = ["--target", problems.TARGET.arch, "--emit", "asm"]
        subprocess.check_output([self.command, "compile", self.program(arguments), "-o", self.folder, *flags])
        return (self.folder / "module.s").read_text()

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


def triton_loop(layout: str, tiling: Tiling, instructions: set[str]) -> dict[str, float]:
    kernel, _ = compile_uncached(problems.gemm(layout, tiling, has_constant_length=False))
    assembly = kernel.asm["amdgcn"]
    has_waves = f"warpsPerCTA = {list(tiling.waves)}, instrShape" in kernel.asm["ttgir"]
    if not has_waves or listing.matrix_instructions(assembly) != instructions:
        raise SystemExit(f"for {layout}, Triton chose other waves or another instruction than `{tiling.flags()}`")
    return listing.counts(assembly, kernel.metadata.shared)


def main_loops(ordinate: Ordinate, layout: str) -> Table:
    tiling = Tiling()
    generator = problems.gemm(layout, tiling, has_constant_length=True).generator
    ours = ordinate.assembly(generator)
    if ours != ordinate.assembly(f"{generator} {tiling.flags()}"):
        raise SystemExit(f"for {layout}, the defaults are no longer `{tiling.flags()}`; update problems.py")
    instructions = listing.matrix_instructions(ours)
    return {
        f"{layout}, ours": listing.counts(ours),
        f"{layout}, Triton": triton_loop(layout, tiling, instructions),
        # Whether Triton can turn a factor on its way to LDS depends on which side is the longer.
        f"{layout}, Triton mirrored": triton_loop(layout, tiling.mirrored(), instructions),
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
        loops = main_loops(ordinate, "nn") | main_loops(ordinate, "nt")
        print_table("main loop, static counts", loops)
        timed = [problems.copy(), problems.transpose(), problems.gemm("nn", Tiling(), has_constant_length=True)]
        times = {problem.name: compile_times(ordinate, problem) for problem in timed}
    print_table(f"compiling, median of {RUNS}", times)
    speed = geometric_mean(column["speed over Triton's"] for column in times.values())
    print(f"{speed:.2f} times as fast as Triton {triton.__version__} in geometric mean, on {processor()}")

    if arguments.output:
        method = {"processor": processor(), "triton": triton.__version__, "runs": RUNS}
        results = {**method, "compiling": times, "geometric mean": speed, "main loops": loops}
        arguments.output.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
