"""A PE on each rank of a communicator of mpi4py. `scripts/python.sh --mpi` installs what these need."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ordinate

needs_mpi = pytest.mark.skipif(importlib.util.find_spec("mpi4py") is None, reason="needs mpi4py")
ALLOWED = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def on_ranks(count, *arguments):
    command = ["mpirun", "-n", str(count), sys.executable, "-B", Path(__file__).with_name("ranks.py"), *arguments]
    return subprocess.run(command, env=os.environ | ALLOWED, capture_output=True, text=True, timeout=600)


@needs_mpi
@pytest.mark.parametrize("ranks", range(1, 7))
def test_slabs_and_pencils_equal_numpys_transform(ranks, tmp_path):
    grids = [columns for columns in range(1, ranks + 1) if ranks % columns == 0]
    cases = [(columns, real, transposed) for columns in grids for real in (0, 1) for transposed in (0, 1)]
    for columns, real, transposed in (
        cases if "ORDINATE_FULL" in os.environ else [cases[ranks % 4], cases[-ranks % 4 - 4]]
    ):
        flags = f"--length 50x42x36 --pes {ranks} --columns {columns}" + " --real" * real + " --transposed" * transposed
        text = subprocess.check_output([sys.executable, "-m", "ordinate", "gen", "pencil-fft", *flags.split()])
        (tmp_path / f"{columns}-{real}-{transposed}.ord").write_bytes(text)
    finished = on_ranks(ranks, "transforms", tmp_path)
    assert finished.returncode == 0, finished.stderr


@needs_mpi
def test_a_sum_on_any_communicator_has_the_bits_of_one_process():
    finished = on_ranks(5, "sums")
    assert finished.returncode == 0, finished.stderr


@needs_mpi
@pytest.mark.parametrize(
    "kind, words",
    [
        ("size", ["the ranks disagree", "rank 1 is to", "N=6"]),
        ("missing", ["rank 1: ", "`x`"]),
        ("raises", ["rank 1: ValueError: the application's own"]),
        ("exits", ["rank 1 never arrived"]),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(kind, words):
    finished = on_ranks(3, "fault", kind)
    assert finished.returncode != 0 and all(word in finished.stderr for word in words), finished.stderr


def test_comm_must_be_a_communicator():
    with pytest.raises(ordinate.ArgumentError, match="intracommunicator of mpi4py"):
        ordinate.compile("ordinate 1\npes 2", comm=0)
