"""Start MPI jobs. A start takes seconds, so one job runs many checks, and a test reads each one's outcome."""

import json
import subprocess
import sys
import textwrap
import traceback
from contextlib import contextmanager
from pathlib import Path
from shutil import which

import pytest

from tests.support import script_environment

ONE_MACHINE = {"UCX_TLS": "self,sm"}
"""The ranks talk through shared memory, and listen on no interface."""


def mpiexec():
    pytest.importorskip("mpi4py")
    return which("mpiexec", path=Path(sys.executable).parent) or which("mpiexec") or pytest.skip("no mpiexec")


def on_this_machine(ranks):
    return [mpiexec(), "-n", str(ranks), "-localhost", "127.0.0.1"]


def source(text):
    """Python's arguments for running `text`."""
    return ["-c", textwrap.dedent(text)]


@contextmanager
def started(launcher, arguments, **variables):
    command = [*launcher, sys.executable, *map(str, arguments)]
    environment = script_environment(**ONE_MACHINE | variables)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as job:
        try:
            yield job
        finally:
            job.terminate()  # mpiexec ends its ranks.


def finished(launcher, arguments, timeout=200, **variables):
    with started(launcher, arguments, **variables) as job:
        out, err = job.communicate(timeout=timeout)
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def output(launcher, arguments, **variables):
    done = finished(launcher, arguments, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Checks(dict):
    """A decorator that collects the functions which a test file runs when it is a job's script."""

    def __call__(self, function):
        self[function.__name__] = function
        return function

    def run(self, rank, *arguments):
        outcomes = {}
        for name, function in self.items():
            try:
                function(*arguments)
                outcomes[name] = "passed", ""
            except pytest.skip.Exception as reason:
                outcomes[name] = "skipped", str(reason)
            except BaseException:
                outcomes[name] = "failed", traceback.format_exc()
        Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(outcomes))


def assert_passed(outcome):
    verdict, details = outcome
    if verdict == "skipped":
        pytest.skip(details)
    assert verdict == "passed", details


def outcomes_of(script, ranks, folder):
    """For each rank that ran the checks, each check's outcome."""
    output(on_this_machine(ranks), [script, folder])
    return {int(path.stem): json.loads(path.read_text()) for path in folder.glob("*.json")}
