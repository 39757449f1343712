"""The processes in which the threads backend runs functions that hold the GIL."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.backends.dask_support import ended, eventually
from tests.support import script_environment

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")

UNGUARDED = """
import os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
import psutil, pytest
import gpudds as gd
from gpudds.runtime.backend import Task
from tests.backends.dask_support import count, ended, eventually

backend, folder = gd.use_backend("threads", workers=3, device="cpu"), Path(sys.argv[1])
twice = lambda function: backend.run_python([Task(0, function), Task(1, function)])

class Odd(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")

def fail():
    raise Odd(1, 2)

def work(name, seconds):
    Path(folder, f"{name}-{os.getpid()}").touch()
    time.sleep(seconds)
    return name

def press_ctrl_c():
    eventually(lambda: count(folder, "long") == 2, 100)
    os.kill(os.getpid(), signal.SIGINT)

with ThreadPoolExecutor() as pool:
    other = pool.submit(twice, partial(work, "other", 0.5))
    eventually(lambda: count(folder, "other"), 100)
    with pytest.raises(Odd, match="1 and 2"):
        twice(fail)
    assert other.result() == ["other"] * 2

with pytest.raises(gd.WorkerLostError):
    twice(partial(os._exit, 1))

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press_ctrl_c).start()
with pytest.raises(KeyboardInterrupt):
    twice(partial(work, "long", 600))
eventually(lambda: not any(psutil.pid_exists(int(path.name[5:])) for path in folder.glob("long-*")))

assert os.getpid() not in twice(os.getpid)
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(twice(int) != [0, 0])
assert os.waitpid(child, 0)[1] == 0
print("ready", flush=True)
time.sleep(600)
"""


def test_they_survive_errors_threads_ctrl_c_and_forks_and_die_with_the_driver(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED)
    command = [sys.executable, script, tmp_path]
    with subprocess.Popen(command, env=script_environment(), stdout=subprocess.PIPE, text=True) as driver:
        try:
            assert driver.stdout.readline() == "ready\n"
            children = psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.kill()
    assert len(children) >= 3  # One of them has never had a task.
    eventually(lambda: all(map(ended, children)))
