"""Calling programs on NumPy's arrays, and checked runs."""

import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ordinate

GRAPHS = Path(__file__).parents[2] / "graphs"
AXPY = """ordinate 1
param R: 0..=1000
param C: 1..=1000
scalar a: f32
input x: f32[R, 2 * C + 1]
inout y: f32[R, C]
output z: f32[C, R]
dim i: R
dim j: C
map axpy {
  %a = load a[]
  %x = load x[i, 2 * j + 1]
  %y = load y[i, j]
  %sum = fma %a, %x, %y
  store %sum -> y[i, j]
  store %x -> z[j, i]
}
"""
COPY = "ordinate 1\nparam N: 1..=99\ninput x: {0}[N]\noutput y: {0}[N]\ndim i: N\ncopy x[N - 1 - i] -> y[i]"


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.fixture(scope="module")
def axpy():
    return ordinate.compile(AXPY)


@pytest.mark.parametrize(
    "view",
    [
        numbers,
        lambda r, c: numbers(c, r).T,
        lambda r, c: numbers(2 * r, 3 * c)[::2, 1::3],
        lambda r, c: numbers(r, c)[::-1, ::-1],
    ],
)
def test_arrays_keep_their_strides(axpy, view):
    x, y = view(5, 7), view(5, 3)
    expected = 2 * x[:, 1::2] + y
    outputs = axpy(x=x, y=y, a=2)
    assert outputs["y"] is y and list(outputs) == ["y", "z"]
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(outputs["z"], x[:, 1::2].T)
    assert axpy.counters["wave_instructions"] > 0


def test_an_output_is_written_only_where_it_lies(axpy):
    whole, x = np.full((6, 5), -1, np.float32), np.broadcast_to(numbers(7), (5, 7))
    axpy(x=x, y=numbers(5, 3), a=0.5, z=whole[::2])
    np.testing.assert_array_equal(whole[::2], x[:, 1::2].T)
    assert (whole[1::2] == -1).all()


def test_sizes_may_be_empty_or_given(axpy):
    assert axpy(x=numbers(0, 7), y=numbers(0, 3), a=1, C=np.int64(3))["z"].shape == (3, 0)
    halves = ordinate.compile(
        "ordinate 1\nparam N: 2..=9\ninput x: u8[N / 2]\noutput y: u8[N]\ndim i: N / 2\ncopy x[i] -> y[i]"
    )
    assert halves(x=np.uint8([7, 8]), N=5)["y"].tolist() == [7, 8, 0, 0, 0]
    with pytest.raises(ordinate.ArgumentError, match="do not settle the size `N`"):
        halves(x=np.uint8([7, 8]))


@pytest.mark.parametrize(
    "name,dtype", [("bf16", "u2"), ("f8e4m3", "u1"), ("f16", "f2"), ("c128", "c16"), ("i64", "i8"), ("f64", "f8")]
)
def test_types(name, dtype):
    y = ordinate.compile(COPY.format(name), "gfx1100")(x=np.arange(9).astype(dtype))["y"]
    assert y.dtype == dtype and y.tolist() == list(range(8, -1, -1))


def test_an_output_may_share_an_input():
    text = "ordinate 1\ninout x: f32[4]\noutput y: u32[2] alias x\ndim i: 2\n"
    text += "map m {\n%i = coordinate u32 i[i]\nstore %i -> y[i]\n}"
    outputs = ordinate.compile(text)(x=numbers(4))
    assert outputs["y"].tolist() == [0, 1] and np.shares_memory(outputs["x"], outputs["y"])


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "change,cause",
    [
        ({"x": numbers(5, 7).astype("f8")}, "`x` must hold float32, and holds float64"),
        ({"x": numbers(5, 9)}, r"`x` must have the shape \(5, 7\), and has \(5, 9\)"),
        ({"x": numbers(35)}, r"must have the shape \[R, C \* 2 \+ 1\]"),
        ({"x": [1.0]}, "`x` is a list"),
        ({"x": numbers(5, 7).astype(">f4")}, "byte order"),
        ({"x": None}, "`x` is a NoneType"),
        ({"y": read_only(numbers(5, 3))}, "read-only"),
        ({"R": 1001}, "`R` is 1001"),
        ({"R": 5.0}, "`R` must be an integer"),
        ({"R": [5]}, "`R` must be an integer"),
        ({"R": 2**200}, "`R` must be an integer"),
        ({"a": "two"}, "this is a str"),
        ({"a": 1e300}, "which is no f32"),
        ({"w": 1}, "no buffer or size `w`"),
    ],
)
def test_a_bad_argument_is_named(axpy, change, cause):
    with pytest.raises(ordinate.ArgumentError, match=cause):
        axpy(**{"x": numbers(5, 7), "y": numbers(5, 3), "a": 1} | change)


def test_missing_and_overlapping_arrays_are_refused(axpy):
    x = numbers(5, 7)
    with pytest.raises(ordinate.ArgumentError, match="`y` is missing"):
        axpy(x=x, a=1)
    with pytest.raises(ordinate.ArgumentError, match="`y` is written, and overlaps `x`"):
        axpy(x=x, y=x[:, :3], a=1)
    with pytest.raises(ordinate.Error, match="no-collision"):
        axpy(x=x, y=np.lib.stride_tricks.as_strided(numbers(3), (5, 3), (0, 4)), a=1)


def test_errors_carry_their_diagnostics():
    with pytest.raises(ordinate.ProgramError) as caught:
        ordinate.compile(COPY.format("f32").replace("copy x", "copy w"))
    assert pickle.loads(pickle.dumps(caught.value)).diagnostics[0][1:] == (6, 6)
    with pytest.raises(ordinate.RefutedError, match="bijection"):
        ordinate.compile((GRAPHS / "wrong_remap.ord").read_text())
    with pytest.raises(ordinate.ArgumentError, match="does not run code for sm_90"):
        ordinate.compile(COPY.format("u8"), "sm_90")(x=np.uint8([1]))
    with pytest.raises(ordinate.DeviceError):
        ordinate.run(COPY.format("u8"), {"N": 1}, device="cuda:99")


def test_a_panic_is_an_exception():
    native = ordinate.Program(COPY.format("u8"))._native
    with pytest.raises(ordinate.InternalError):
        native.for_arrays({}, {"x": [2]}, {})
    assert native.prove()


def test_a_checked_run():
    x = numbers(7, 5).T
    outcome = ordinate.run(AXPY, {"x": x, "a": 3}, target="gfx950", timing=True)
    np.testing.assert_array_equal(outcome.arrays["z"], x[:, 1::2].T)
    assert outcome.modelled_cycles > 0 and outcome.counters["wave_instructions"] > 0
    with pytest.raises(ordinate.FaultError, match="race"):
        ordinate.run(
            "ordinate 1\noutput y: u32[128]\nlds t: u32[128]\nworkitem w: 128\nkernel k grid (1) block (128) {\n"
            "%w = coordinate u32 w[w]\nstore %w -> t[w]\n%v = load t[127 - w]\nstore %v -> y[w]\n}"
        )


def reversed_by_ordinate(length):
    return ordinate.compile(COPY.format("i32"))(x=np.arange(length, dtype="i4"))["y"].tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_threads_and_forked_processes():
    expected = [list(range(length))[::-1] for length in (3, 4, 5)]
    assert list(ThreadPoolExecutor(3).map(reversed_by_ordinate, (3, 4, 5))) == expected
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(reversed_by_ordinate, (3, 4, 5)).get(60) == expected


def test_other_threads_run_while_it_compiles():
    program = ordinate.Program((GRAPHS / "softmax.ord").read_text())
    worker, turns = threading.Thread(target=program.explain), 0
    worker.start()
    while worker.is_alive():
        turns += 1
        time.sleep(0.001)
    assert turns > 5


def test_the_command_is_in_the_package(tmp_path):
    command = Path(sys.executable).with_name("ordinate")
    assert subprocess.run([command, "run", GRAPHS / "transpose.ord"], cwd=tmp_path).returncode == 0
    refuted = subprocess.run([sys.executable, "-m", "ordinate", "check", GRAPHS / "wrong_remap.ord"], cwd=tmp_path)
    assert refuted.returncode == 1


def test_the_library_needs_no_llvm_and_exports_none():
    listing = subprocess.check_output(["readelf", "-dW", "--dyn-syms", ordinate._native.__file__], text=True)
    assert "PyInit__native" in listing
    assert not [line for line in listing.lower().splitlines() if "llvm" in line and " weak " not in line]
