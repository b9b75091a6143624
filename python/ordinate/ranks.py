"""Ordinate's job on each of an application's MPI communicators."""

import atexit
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from . import _native
from .errors import ArgumentError


@cache
def _attribute() -> int:
    return int(sys.modules["mpi4py.MPI"].Comm.Create_keyval())


def _tell_of_exception(job: _native.Job) -> None:
    if (error := getattr(sys, "last_value", None)) is not None:
        job.fail(f"{type(error).__name__}: {error}")


def job_of(comm: Any) -> _native.Job:
    """The first call for a communicator is collective."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or not comm:
        raise ArgumentError(f"`comm` must be an intracommunicator of mpi4py, and is {comm!r}")
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise ArgumentError("`comm` cannot be used, since MPI has not been initialised, or has been finalised")
    job: _native.Job | None = comm.Get_attr(_attribute())
    if job is None:
        job = _native.Job(comm.py2f(), mpi.Get_library_version())
        comm.Set_attr(_attribute(), job)
        atexit.register(_tell_of_exception, job)
    return job


@contextmanager
def telling(job: _native.Job | None) -> Iterator[None]:
    """Tells the other ranks of an exception, since they would wait for this one."""
    try:
        yield
    except Exception as error:
        if job is not None:
            job.fail(str(error))
        raise
