"""`python -m gpudds demo` and `python -m gpudds check`."""

import argparse
import platform
import sys
from importlib import metadata

from gpudds.demo import run_demo
from gpudds.diagnostics import TOLERANCE, kernel_errors
from gpudds.runtime.devices import usable_gpus
from gpudds.runtime.errors import GpuddsError
from gpudds.runtime.selection import current_backend
from gpudds_kernels.arrays import CPU

_PACKAGES = ("gpudds", "numpy", "scipy", "numba", "numba-cuda", "cupy", "distributed", "mpi4py")


def _check() -> int:
    installed = {
        package.name.lower().split("-cuda1")[0]: package.version for package in metadata.distributions()
    }
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for name in _PACKAGES:
        print(f"{name} {installed.get(name, 'is not installed')}")
    print(current_backend())
    failed = False
    for device in (CPU, *usable_gpus(None)):
        for name, error in kernel_errors(device).items():
            right = error < TOLERANCE
            failed |= not right
            print(f"{device}: {name}: {'ok' if right else 'WRONG'} (error {error:.0e})")
    return int(failed)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gpudds")
    commands = parser.add_subparsers(required=True)
    commands.add_parser("demo", help="run PCA and a bootstrap, and time them").set_defaults(run=run_demo)
    commands.add_parser("check", help="list versions and devices, and test each kernel").set_defaults(
        run=_check
    )
    try:
        return parser.parse_args(arguments).run() or 0
    except GpuddsError as error:
        print(f"gpudds: {error}", file=sys.stderr)
        return 1
