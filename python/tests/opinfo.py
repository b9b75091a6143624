"""Runs the f32 samples of PyTorch's OpInfo database through the back end, and counts the operators that pass.

It fails if any operator gives a wrong value, or if Ordinate itself fails on one.
"""

import argparse
import collections
import copy
import itertools
import logging
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
import warnings

import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_methods_invocations import op_db

import ordinate.torch

# Those of PyTorch's own compiler on the same samples.
TOLERANCES = {"rtol": 1.3e-5, "atol": 1.5e-5}
OUTCOMES = ["passes", "passes, and is only a view", "falls back", "is not traced", "fails", "is wrong"]


# Dynamo cannot trace the database's own way to seed an operator.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def seeded(function, arguments):
    torch.default_generator.manual_seed(42)
    return function(*arguments)


def judge(op, sample, arguments):
    """An outcome, and what to say of it."""

    def function(x, args, kwargs):
        return op.op(x, *args, **kwargs)

    programs = []
    torch._dynamo.reset_code(function.__code__)
    ordinate.torch.fallbacks.clear()
    options = {"target": arguments.target, "on_program": programs.append}
    compiled = torch.compile(function, backend="ordinate", fullgraph=True, dynamic=arguments.dynamic, options=options)
    # An operator may update its arguments, as batch_norm does.
    given = (sample.input, sample.args, sample.kwargs)
    try:
        expected, found = seeded(function, copy.deepcopy(given)), seeded(compiled, given)
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        detail = f"{cause!r:.200} at {traceback.extract_tb(cause.__traceback__)[-1]}"
        try:
            torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=arguments.dynamic)(
                *copy.deepcopy(given)
            )
        except Exception:
            return "is not traced", detail
        return "fails", detail
    reasons = "; ".join(f"{name}: {reason}" for name, reason in ordinate.torch.fallbacks.items())
    if "segment failed" in reasons:
        return "fails", reasons
    if programs and not op.name.startswith(("empty", "new_empty")):
        try:
            torch.testing.assert_close(found, expected, equal_nan=True, **TOLERANCES)
        except AssertionError as error:
            return "is wrong", f"{error} {sample.summary()}"
    return ("falls back", reasons) if reasons else (OUTCOMES[not programs], "")


def check(task):
    """The worst outcome of an operator's samples. It stops at the first that does not pass."""
    op, arguments, start, outcomes = op_db[task[0]], task[1], time.monotonic(), []
    samples = list(op.sample_inputs(arguments.device, torch.float32))
    for sample in itertools.islice(samples, 0, None, -(-len(samples) // arguments.samples) or 1):
        outcomes.append(judge(op, sample, arguments))
        if not outcomes[-1][0].startswith("passes"):
            return op.full_name, *outcomes[-1], time.monotonic() - start
    return op.full_name, min([own[0] for own in outcomes], default="is not traced"), "", time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the operators [default: all]")
    parser.add_argument("--samples", type=int, default=sys.maxsize, help="the most for each operator")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target")
    parser.add_argument("--dynamic", action="store_true", help="compile for sizes that are given at launch")
    arguments, counts = parser.parse_args(), collections.Counter()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    chosen = [at for at, op in enumerate(op_db) if op.supports_dtype(torch.float32, arguments.device)]
    tasks = [(at, arguments) for at in chosen if op_db[at].full_name in arguments.names or not arguments.names]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ORDINATE_CACHE_DIR"] = cache
        with multiprocessing.get_context("fork").Pool() as pool:
            for name, outcome, detail, seconds in pool.imap_unordered(check, tasks):
                counts[outcome] += 1
                print(f"{name} {outcome} ({seconds:.1f} s) {' '.join(detail.split()):.600}", flush=True)
    print(f"Of {len(tasks)} operators: " + "; ".join(f"{counts[own]} {own}" for own in OUTCOMES))
    return bool(counts["fails"] + counts["is wrong"])


if __name__ == "__main__":
    sys.exit(main())
