"""Tasks and clusters that the Dask tests share."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from gpudds.runtime.backend import Task
from gpudds.runtime.worker import check_cancelled
from tests.support import script_environment


def everywhere(backend, function):
    return [Task(worker, function) for worker in range(backend.workers)]


def processes(backend):
    return [psutil.Process(pid) for pid in backend.run(everywhere(backend, os.getpid))]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def spin(folder):
    """Work until cancelled, leaving a file at the start and another at the end."""
    Path(folder, f"started-{os.getpid()}").touch()
    try:
        while True:
            check_cancelled()
            time.sleep(0.01)
    finally:
        Path(folder, f"stopped-{os.getpid()}").touch()


def hold_the_gil(seconds):
    """One call into C, which ends by the clock and never lets another thread run."""
    deadline = time.monotonic() + seconds
    return any(map(deadline.__lt__, iter(time.monotonic, None)))


def count(folder, prefix):
    return len(list(Path(folder).glob(f"{prefix}-*")))


def greet(channel):
    return channel.exchange([(channel.rank, other) for other in range(channel.size)])


def greetings(size):
    return [[(sender, rank) for sender in range(size)] for rank in range(size)]


def open_port(address):
    with socket.create_server((address, 0)) as server:
        return server.getsockname()[1]


def _kill_with_children(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            each.kill()
    process.wait()


class Cluster:
    """A cluster from Dask's own commands, as a user would have. Each part listens on one given address."""

    def __init__(self, stack, folder, options, address, prefix):
        self._stack, self._options, self._folder = stack, options, folder
        self._file = folder / "scheduler.json"
        self.scheduler = self._start(prefix, "scheduler", address, "--port", "0")
        eventually(lambda: self._file.exists() and self._file.read_text().endswith("}"), 60)
        self.address = json.loads(self._file.read_text())["address"]

    def _start(self, prefix, role, address, *options):
        listen = ["--host", address, "--no-dashboard", "--dashboard-address", f"{address}:0"]
        command = [sys.executable, "-m", "dask", role, "--scheduler-file", self._file, *listen, *options]
        process = psutil.Popen(
            [*prefix, *command, *self._options],
            env=script_environment(DASK_TEMPORARY_DIRECTORY=str(self._folder)),
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(_kill_with_children, process)
        return process

    def add_worker(self, address="127.0.0.1", prefix=(), nanny=False):
        """A worker with a nanny has a fixed port, and so comes back at its address."""
        options = ["--nanny", "--worker-port", str(open_port(address))] if nanny else ["--no-nanny"]
        self._start(prefix, "worker", address, *options, "--nthreads", "1")


@contextmanager
def command_line_cluster(folder, workers, options=(), address="127.0.0.1", prefix=()):
    with ExitStack() as stack:
        cluster = Cluster(stack, folder, options, address, prefix)
        for _ in range(workers):
            cluster.add_worker(address, prefix)
        yield cluster
