import pytest

from gpudds.resample import calls
from gpudds.runtime import threads
from gpudds.runtime.pickling import dumps, loads
from gpudds.runtime.worker import execute
from gpudds_kernels.arrays import CPU


@pytest.fixture(autouse=True)
def in_place(monkeypatch):
    """A busy machine does not make a quick function look dear."""
    monkeypatch.setattr(calls, "LEAST_SHARED_SECONDS", float("inf"))


@pytest.fixture
def shared_with_processes(in_place, monkeypatch):
    """Even a quick function goes to the workers."""
    monkeypatch.setattr(calls, "TRIAL_SECONDS", 0)
    monkeypatch.setattr(calls, "LEAST_SHARED_SECONDS", -1)


@pytest.fixture
def shared(shared_with_processes, monkeypatch):
    """The same, but the default backend runs pickled copies here: each error would cost a new pool."""

    def run_copies(tasks, workers):
        copies = [loads(dumps(task, "a task")) for task in tasks]
        return [execute(CPU, task.function, task.refs) for task in copies]

    monkeypatch.setattr(threads, "run_in_processes", run_copies)
