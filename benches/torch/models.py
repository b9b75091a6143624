"""Times GPT-2 and a small Llama under Ordinate and under PyTorch's default compiler, and a call's cost on the host.

Each model and compiler gets a new process with empty caches. It needs an NVIDIA GPU, PyTorch and transformers.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import transformers
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

BATCH, TOKENS = 8, 1024
CACHES = ["ORDINATE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]
OPTIONS: dict[str, Any] = {"ordinate": {"fallback": False}, "inductor": None}
SMALL = "ordinate 1\ninput x: f32[1024]\noutput y: f32[1024]\ndim i: 1024\ncopy x[1023 - i] -> y[i]"


def model_named(name: str) -> Any:
    if name == "gpt2":
        return GPT2LMHeadModel(GPT2Config(use_cache=False))
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=4, use_cache=False, **sizes))


def median_ms(work: Callable[[], object]) -> float:
    """Of 21 runs after 5 of warm-up, queued back to back."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(27)]
    for event in events:
        event.record()
        work()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in zip(events[5:], events[6:])))


def measure(name: str, backend: str) -> dict[str, float]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = model_named(name).to(torch.bfloat16).eval()
        tokens = torch.randint(model.config.vocab_size, (BATCH, TOKENS))
    eager_ms, start = median_ms(lambda: model(tokens)), time.perf_counter()
    compiled = torch.compile(model, backend=backend, fullgraph=True, options=OPTIONS[backend])
    found = compiled(tokens).logits
    torch.cuda.synchronize()
    seconds, ms = time.perf_counter() - start, median_ms(lambda: compiled(tokens))
    exact = model.float()(tokens[:1]).logits
    error = float((found[:1] - exact).norm() / exact.norm())
    return {"ms": ms, "eager ms": eager_ms, "compile s": seconds, "error against f32": error}


def host_microseconds(call: Callable[[], object]) -> float:
    """The median of 21 batches of 200 calls, which the GPU's queue holds without waiting."""
    times = []
    for _ in range(22):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            call()
        times.append((time.perf_counter() - start) / 200 * 1e6)
    return statistics.median(times[1:])


def calls() -> dict[str, float]:
    import ordinate

    x, function = torch.randn(1024, device="cuda"), ordinate.compile(SMALL)
    times = {"ordinate.compile": host_microseconds(lambda: function(x=x))}
    for backend, options in OPTIONS.items():
        torch.compiler.reset()
        compiled = torch.compile(lambda x: x * 2 + 1, backend=backend, options=options)
        times[f"torch.compile by {backend}"] = host_microseconds(lambda: compiled(x))
    return times


def with_empty_caches(case: Callable[..., dict[str, float]], *arguments: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update({name: f"{folder}/{name}" for name in CACHES})
        torch.set_grad_enabled(False)
        figures = case(*arguments)
    rounded = {name: round(own, 4) for name, own in figures.items()}
    print(torch.cuda.get_device_name(), *arguments, rounded, flush=True)
    return figures


def in_new_process(*case: Any) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(with_empty_caches, *case).result()


def main() -> None:
    print(f"PyTorch {torch.__version__} and transformers {transformers.__version__}", flush=True)
    in_new_process(calls)
    pairs = [[in_new_process(measure, name, backend) for backend in OPTIONS] for name in ["gpt2", "llama"]]
    for figure in ["ms", "compile s"]:
        ratio = statistics.geometric_mean(theirs[figure] / ours[figure] for ours, theirs in pairs)
        print(f"{figure}, PyTorch's over ours, in geometric mean: {ratio:.2f}")


if __name__ == "__main__":
    main()
