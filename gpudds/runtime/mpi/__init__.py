"""Workers that are the ranks of an MPI job. Importing this package does not start MPI."""

from typing import Any

from gpudds.runtime.backend import Backend
from gpudds.runtime.errors import require
from gpudds.runtime.selection import install


def start(workers: int | None = None, device: str | None = None) -> Backend:
    """Return on rank 0. The other ranks work for it until it exits, and then exit too."""
    require("mpi4py.MPI", "mpi")
    from gpudds.runtime.mpi.driver import start_driver

    return start_driver(workers, device)


def spmd(comm: Any = None, device: str | None = None) -> Backend:
    """Use the ranks of an mpi4py communicator, COMM_WORLD by default, from inside an MPI program.

    Every rank goes on with the script, makes the same gpudds calls in the same order, and gets the same
    results. `gd.from_local` joins the data that they hold. Entering and leaving the `with` block are
    collective. gpudds talks on a duplicate of `comm`, so the program's own messages are safe.
    """
    require("mpi4py.MPI", "mpi")
    from gpudds.runtime.mpi.lockstep import start_lockstep

    return install(start_lockstep(comm, device))
