"""A cluster on this machine: a scheduler in the driver, and a process for each worker."""

import asyncio
import ctypes
import logging
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import dask
import psutil
from distributed import Scheduler, Security, SpecCluster, Worker

from gpudds.runtime.errors import BackendError

# Given no host, Dask listens on every interface and probes an outside address to learn its own.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
NCCL_ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo"}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
NO_PROFILER = {"distributed.worker.profile.enabled": False}
"""A scheduler has one too, whose thread would take the driver's GIL a hundred times a second."""

PR_SET_PDEATHSIG = 1


def _is_not_about_shards(record: logging.LogRecord) -> bool:
    """The scheduler calls lost shards unrecoverable, as it knows nothing of their recipes."""
    return not ("lose scattered data" in str(record.msg) and "gpudds-" in record.getMessage())


class LocalWorkers:
    """Workers run this module, so a script needs no `__main__` guard. Each is named by its process id."""

    def __init__(self, security: Any, dashboard: bool) -> None:
        self.security = Security(**security) if isinstance(security, dict) else security or Security()
        if not isinstance(self.security, Security):
            raise TypeError(f"security must be a distributed.Security, not {security!r}")
        # The driver times out silent workers itself, and can tell a busy one from a frozen one.
        options = {"port": 0, "dashboard": dashboard, "worker_ttl": "3650 days", "security": self.security}
        with dask.config.set(NO_PROFILER):
            self.cluster = SpecCluster(
                scheduler={"cls": Scheduler, "options": LOOPBACK | options},
                security=self.security,
                silence_logs=logging.ERROR,
            )
        logging.getLogger("distributed.scheduler").addFilter(_is_not_about_shards)
        if not dashboard:
            self.cluster.loop.add_callback(self.cluster.scheduler.http_server.stop)
        self._scratch = TemporaryDirectory(prefix="gpudds-", ignore_cleanup_errors=True)
        self._starting: list[psutil.Popen] = []
        self._running: dict[str, psutil.Popen] = {}
        self._closed = False

    def _spawn(self) -> psutil.Popen:
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        # A session of its own keeps the terminal's Ctrl-C from killing the worker.
        process = psutil.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            env=NCCL_ON_LOOPBACK | os.environ | ONE_THREAD | {"PYTHONPATH": path},
            start_new_session=True,
        )
        with process.stdin as pipe:
            pickle.dump(
                (os.getpid(), self.cluster.scheduler_address, self.security, self._scratch.name), pipe
            )
        return process

    async def provide(self, count: int) -> None:
        """Have `count` workers up. Linux ties each to the thread that starts it: here, the scheduler's."""
        while not self._closed and len(self._running) + len(self._starting) < count:
            self._starting.append(self._spawn())
        while self._starting:
            await asyncio.sleep(0.02)
            addresses = {state.name: address for address, state in self.cluster.scheduler.workers.items()}
            for process in list(self._starting):
                if process.pid in addresses:
                    self._starting.remove(process)
                    self._running[addresses[process.pid]] = process
                elif process.poll() is not None:
                    self._starting.remove(process)
                    raise BackendError(f"a Dask worker exited with status {process.returncode} as it started")

    def processor_seconds(self, address: str) -> float:
        with suppress(KeyError, psutil.Error):
            return sum(self._running[address].cpu_times()[:2])
        return 0.0

    def kill(self, address: str) -> None:
        if process := self._running.pop(address, None):
            _kill(process)

    def close(self) -> None:
        self._closed = True
        for process in [*self._starting, *self._running.values()]:
            _kill(process)
        self.cluster.close()
        self._scratch.cleanup()

    def disown(self) -> None:
        """In a forked child, leave the parent's files alone at exit."""
        self._scratch._finalizer.detach()  # type: ignore[attr-defined]


def _kill(process: psutil.Popen) -> None:
    with suppress(psutil.Error):
        process.kill()
        process.wait(10)


async def _serve(scheduler: str, security: Security, scratch: str) -> None:
    options = {"nthreads": 1, "memory_limit": 0, "dashboard": False, "death_timeout": 60}
    worker = await Worker(
        scheduler, name=os.getpid(), security=security, local_directory=scratch, **LOOPBACK, **options
    )
    worker.http_server.stop()
    await worker.finished()
    os._exit(0)  # A task that never looks at its flag must not keep the process alive.


def _main() -> None:
    driver, *settings = pickle.load(sys.stdin.buffer)
    if sys.platform == "linux":  # Elsewhere, the worker leaves when it loses the scheduler.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != driver:
            return
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    logging.getLogger("distributed").setLevel(logging.ERROR)
    dask.config.set(NO_PROFILER)
    asyncio.run(_serve(*settings))


if __name__ == "__main__":
    _main()
