"""Supersteps: local work, an exchange and a barrier."""

from gpudds.bsp.checkpoints import Checkpoint
from gpudds.bsp.costs import Costs, probe
from gpudds.bsp.errors import CheckpointError, SuperstepError
from gpudds.bsp.kernels.errors import CompileError, KernelError, KernelIndexError
from gpudds.bsp.kernels.kernel import Kernel, kernel
from gpudds.bsp.peer import Peer
from gpudds.bsp.running import Run, run

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "CompileError",
    "Costs",
    "Kernel",
    "KernelError",
    "KernelIndexError",
    "Peer",
    "Run",
    "SuperstepError",
    "kernel",
    "probe",
    "run",
]
