"""Times the gated layer and the experts in turns with their peers, in one process.

These run at the GPU's power limit, so a time depends on what ran just before it. Taking turns treats both sides alike.
"""

import argparse
import random
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import fused
import torch

import ordinate

GRAPHS = Path(__file__).parents[2] / "graphs"
ROUNDS = 15
# The experts' shares of the rows, as in `ordinate bench fused`.
SHARES = [27, 5, 14, 9, 2, 21, 16, 6]


def ours(name: str, sizes: dict[str, int], is_at_launch: bool) -> ordinate.Function:
    text = (GRAPHS / f"{name}.ord").read_text()
    for size, value in {} if is_at_launch else sizes.items():
        text = re.sub(rf"param {size}:.*", f"param {size}: {value}..={value} multiple {value}", text)
    return ordinate.compile(text)


def times_ms(graph: torch.cuda.CUDAGraph, count: int) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for event in events:
        event.record()
        graph.replay()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in zip(events, events[1:])]


def compare(sides: dict[str, Callable[[], object]]) -> None:
    graphs = {name: torch.cuda.CUDAGraph() for name in sides}
    for name, work in sides.items():
        work()
        with torch.cuda.graph(graphs[name]):
            work()
    rested: dict[str, list[float]] = {name: [] for name in sides}
    sustained: dict[str, list[float]] = {name: [] for name in sides}
    for name in [*sides] * 3:
        time.sleep(0.2)
        rested[name].append(statistics.median(times_ms(graphs[name], 9)))
    times_ms(graphs[name], 600)
    for _ in range(ROUNDS):
        for name in random.sample(list(sides), len(sides)):
            sustained[name].append(statistics.mean(times_ms(graphs[name], 70)[10:]))
    for name in sides:
        mean, error = statistics.mean(sustained[name]), statistics.stdev(sustained[name]) / ROUNDS**0.5
        print(f"{statistics.median(rested[name]):9.3f} {mean:9.3f} {error:6.3f}  {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-launch", action="store_true", help="leave the sizes to the launch")
    is_at_launch = parser.parse_args().at_launch
    random.seed(0)
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}; times in ms\n   rested sustained  error")
    m, n, k = 4096, 14336, 4096
    case: fused.Case = {"type": "bf16", "sizes": {"M": m, "N": n, "K": k}}
    x, gated = fused.random(case, m, k), ours("gated", case["sizes"], is_at_launch)
    weights = {name: fused.random(case, n, k) for name in ["w_gate", "w_up"]}
    compare({"the gated layer": lambda: gated(x=x, **weights)} | fused.gated(case))

    case["sizes"] = {"E": len(SHARES), "T": m, "C": m, "N": n, "K": k}
    case["counts"] = [2 * m * share // sum(SHARES) for share in SHARES]
    experts = ours("experts", case["sizes"], is_at_launch)
    w, y = fused.random(case, len(SHARES), n, k), fused.random(case, len(SHARES), m, n)
    rows = torch.stack([torch.randperm(m, device="cuda") for _ in SHARES]).int()
    count = torch.tensor(case["counts"], dtype=torch.int32, device="cuda")
    compare({"the experts": lambda: experts(x=x, w=w, rows=rows, count=count, y=y)} | fused.experts(case))


if __name__ == "__main__":
    main()
