"""What each rank does in test_ranks.py. The first argument names the function."""

import itertools
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

import ordinate

WORLD = MPI.COMM_WORLD
SUM = "ordinate 1\npes {}\nparam N: 1..=999\ninput x: f32[N]\noutput y: f32[N]\ndim i: N\ncollective reduce add x[i] -> y[i]"


def part(whole, shares, places):
    """A PE's part, with zeros in its spare places."""
    extents = [-(-length // among) for length, among in zip(whole.shape, shares)]
    padded = np.pad(whole, [(0, own * among - length) for own, among, length in zip(extents, shares, whole.shape)])
    return padded[tuple(slice(own * at, own * (at + 1)) for own, at in zip(extents, places))]


def transforms(folder):
    random = np.random.default_rng(1)
    signal = (random.normal(size=(50, 42, 36)) + 1j * random.normal(size=(50, 42, 36))).astype(np.complex64)
    for path in sorted(Path(folder).glob("*.ord")):
        columns, is_real, is_transposed = map(int, path.stem.split("-"))
        rows, (row, column) = WORLD.size // columns, divmod(WORLD.rank, columns)
        x = signal.real if is_real else signal
        spectrum = np.fft.rfftn(x.astype(float)) if is_real else np.fft.fftn(x.astype(complex))
        usual = (rows, columns, 1), (row, column, 0)
        y = ordinate.compile(path.read_text(), comm=WORLD)(x=part(x, *usual).copy())["y"]
        own = part(spectrum, (1, rows, columns), (0, row, column)).transpose(1, 0, 2)
        own = own if is_transposed else part(spectrum, *usual)
        assert y.shape == own.shape
        error = np.sqrt(WORLD.allreduce(np.linalg.norm(y - own) ** 2)) / np.linalg.norm(spectrum)
        assert error < 3.6e-7 * np.sqrt(np.log2(signal.size)), (path.name, error)


def sums():
    half = WORLD.Split(WORLD.rank % 2)
    for comm, count in itertools.product([WORLD, half], [5, 301]):
        x = np.random.default_rng(WORLD.rank).normal(size=count).astype(np.float32) * 10**WORLD.rank
        alone = ordinate.compile(SUM.format(comm.size))(x=np.stack(comm.allgather(x)))["y"]
        assert ordinate.compile(SUM.format(comm.size), comm=comm)(x=x)["y"].tobytes() == alone[comm.rank].tobytes()
    half.Free()


def fault(kind):
    total, is_odd = ordinate.compile(SUM.format(WORLD.size), comm=WORLD), WORLD.rank == 1
    if is_odd and kind == "raises":
        raise ValueError("the application's own")
    if is_odd and kind == "exits":
        return
    x = np.ones(6 if is_odd and kind == "size" else 5, np.float32)
    total(**{} if is_odd and kind == "missing" else {"x": x})


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
