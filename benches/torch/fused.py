"""Times PyTorch on the cases that `ordinate bench attention` or `ordinate bench fused` has just timed and saved."""

import argparse
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
Case = dict[str, Any]
Peers = dict[str, Callable[[], object]]


def random(case: Case, *shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=TYPES[case["type"]], device="cuda").uniform_(-1, 1)


def median_ms(work: Callable[[], object], case: Case) -> float:
    """As `ordinate bench` does: 21 replays of a graph, after 5 of warm-up."""
    repeats = 2 if case["tflops"] * case["ms"] > 100 else -(-20 // case["copies"])
    for _ in range(3):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            work()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(27)]
    for event in events:
        event.record()
        graph.replay()
    torch.cuda.synchronize()
    times = (start.elapsed_time(end) for start, end in zip(events[5:], events[6:]))
    return float(statistics.median(times) / repeats / case["copies"])


def attention(case: Case) -> Peers:
    b, h, g, queries, keys, d, causal = (case["sizes"][name] for name in ["B", "H", "G", "Q", "K", "D", "causal"])
    if causal and queries != keys:
        return {}  # PyTorch's mask would then start from the other corner.
    shapes = [(b, h, queries, d), (b, g, keys, d), (b, g, keys, d)]
    copies = [[random(case, *shape) for shape in shapes] for _ in range(case["copies"])]

    def by(backend: SDPBackend) -> None:
        with sdpa_kernel(backend):
            for q, k, v in copies:
                functional.scaled_dot_product_attention(q, k, v, is_causal=bool(causal), enable_gqa=g < h)

    return {"cuDNN": lambda: by(SDPBackend.CUDNN_ATTENTION), "FlashAttention-2": lambda: by(SDPBackend.FLASH_ATTENTION)}


def window_attention(case: Case) -> Peers:
    b, h, n, w = (case["sizes"][name] for name in "BHNW")
    q, k, v = (random(case, b, h, n, 128) for _ in range(3))
    bias = random(case, h, n, n)
    mask = create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < w), None, None, n, n)
    compiled = torch.compile(flex_attention, dynamic=False)
    return {"flex_attention": lambda: compiled(q, k, v, lambda s, b, h, i, j: s + bias[h, i, j], block_mask=mask)}


def paged_attention(case: Case) -> Peers:
    b, g = case["sizes"]["B"], case["sizes"]["G"]
    dense = {"B": b, "H": 4 * g, "G": g, "Q": 1, "K": sum(case["counts"]) // b, "D": 128, "causal": 0}
    return {"cuDNN on as many keys, without pages": attention(case | {"sizes": dense})["cuDNN"]}


def gated(case: Case) -> Peers:
    m, n, k = (case["sizes"][name] for name in "MNK")
    x, w_gate, w_up = random(case, m, k), random(case, n, k), random(case, n, k)
    gate = torch.compile(lambda gate, up: functional.silu(gate) * up, dynamic=False)
    return {"two cuBLAS products and a compiled gate": lambda: gate(x @ w_gate.T, x @ w_up.T)}


def quantised(case: Case) -> Peers:
    m, n, k = (case["sizes"][name] for name in "MNK")
    copies = [(random(case, m, k), random(case, n, k)) for _ in range(case["copies"])]
    return {"cuBLAS in bf16": lambda: [x @ w.T for x, w in copies]}


def experts(case: Case) -> Peers:
    t, n, k = (case["sizes"][name] for name in "TNK")
    x = random(case, t, k)
    groups = [
        (torch.randperm(max(t, count), device="cuda")[:count] % t, random(case, n, k)) for count in case["counts"]
    ]
    gathered = [(x[rows], w) for rows, w in groups]
    return {
        "a loop of gathers and cuBLAS": lambda: [x.index_select(0, rows) @ w.T for rows, w in groups],
        "the same without the gathers": lambda: [rows @ w.T for rows, w in gathered],
    }


def convolution(case: Case) -> Peers:
    b, h, w, c = (case["sizes"][name] for name in "BHWC")
    x, weights = (random(case, *shape).permute(0, 3, 1, 2) for shape in [(b, h, w, c), (c, 3, 3, c)])
    torch.backends.cudnn.benchmark = True
    return {"cuDNN": lambda: functional.conv2d(x, weights, padding=1)}


KINDS = [attention, window_attention, paged_attention, gated, quantised, experts, convolution]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    results = json.loads(parser.parse_args().results.read_text())
    print(f"PyTorch {torch.__version__} and cuDNN {torch.backends.cudnn.version()} on {torch.cuda.get_device_name()}")
    print("    ours     peer  speed over the peer's")
    speeds: dict[str, list[float]] = {}
    for case in results["cases"]:
        sizes = " ".join(f"{name}={size}" for name, size in case["sizes"].items())
        peers = next(kind for kind in KINDS if kind.__name__ == case["kind"])(case)
        for name, work in peers.items():
            ms = median_ms(work, case)
            speeds.setdefault(name, []).append(ms / case["ms"])
            print(f"{case['ms']:8.4f} {ms:8.4f} {speeds[name][-1]:6.3f}  {case['kind']} {sizes}: {name}", flush=True)
    for name, own in speeds.items() if results["suite"] == "attention" else []:
        print(f"speed over {name}'s: geometric mean {statistics.geometric_mean(own):.3f}, least {min(own):.3f}")


if __name__ == "__main__":
    main()
