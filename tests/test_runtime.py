import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpudds as gd
from gpudds.bsp.mapping import map_merge
from gpudds.runtime import selection
from gpudds.runtime.backend import Task
from gpudds.runtime.threads import ThreadsBackend
from tests.support import assert_same, correlated, run_script

X = correlated(3000, 5)


def test_import_is_light():
    heavy = {
        "numba",
        "scipy",
        "sklearn",
        "pandas",
        "cupy",
        "dask",
        "mpi4py",
        "narwhals",
        "matplotlib",
        "joblib",
    }
    assert not heavy & set(run_script("import sys, gpudds; print(*sys.modules)").split())


def test_the_default_is_a_thread_per_core():
    source = """
        import gpudds as gd, joblib
        print(gd.current_backend().name, gd.current_backend().workers == joblib.cpu_count())
    """
    assert run_script(source, GPUDDS_DEVICE="cpu") == "threads True"


def test_with_restores_the_previous_backend_and_closes_its_own(backend):
    outer = gd.asarray(X)
    with gd.use_backend("threads", workers=2, device="cpu") as inner:
        assert (gd.current_backend(), inner.workers, inner.devices) == (inner, 2, ("cpu", "cpu"))
        x = gd.asarray(X)
        with pytest.raises(gd.BackendError, match="different backend"):
            gd.cov(outer)
    assert gd.current_backend() is backend
    for use in (gd.cov, gd.collect):
        with pytest.raises(gd.BackendError, match="closed"):
            use(x)


def test_shutdown_and_replacement_stop_the_threads():
    source = """
        import threading, time, numpy as np, gpudds as gd
        for _ in range(10):
            gd.use_backend("threads", workers=3)
            gd.cov(gd.asarray(np.ones((9, 2)), 3))
        time.sleep(1)
        print(threading.active_count())
        gd.shutdown()
        time.sleep(1)
        print(threading.active_count(), gd.asarray([7]).collect())
    """
    assert run_script(source, GPUDDS_DEVICE="cpu").splitlines() == ["5", "1 [7]"]


def test_a_registered_backend(monkeypatch):
    monkeypatch.setattr(selection, "_factories", dict(selection._factories))
    gd.register_backend("pair", lambda: ThreadsBackend(["cpu"] * 2))
    assert {"threads", "pair"} <= set(gd.available_backends())
    with gd.use_backend("pair"):
        assert len(gd.asarray(X).shard_sizes) == 2


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("spark", {}, ValueError, "backend must be one of 'threads'"),
        ("threads", {"workers": 0}, ValueError, "workers must be at least 1"),
        ("threads", {"device": "tpu"}, ValueError, "device must be one of 'auto', 'cpu', 'cuda'"),
        ("threads", {"address": "x"}, TypeError, "address"),
    ],
)
def test_bad_options(backend, name, options, error, message):
    with pytest.raises(error, match=message):
        gd.use_backend(name, **options)
    assert gd.current_backend() is backend


@pytest.mark.parametrize("workers", [1, 2, 3, 5, 9])
def test_merges_follow_one_tree_on_any_placement(workers):
    with gd.use_backend("threads", workers=workers):
        tree = map_merge(gd.asarray(np.arange(7), 7).sharded, lambda shard, row: row, lambda a, b: (a, b))
    assert tree == (((0, 1), (2, 3)), ((4, 5), 6))


@pytest.mark.backends
def test_a_failed_task_leaves_the_backend_usable(backend):
    with pytest.raises(ZeroDivisionError):
        backend.run([Task(worker, partial(divmod, 1, worker - 1)) for worker in range(backend.workers)])
    assert_same(gd.cov(X), np.cov(X.T), rtol=1e-12)


@pytest.mark.backends
def test_calls_from_several_threads_at_once():
    x = gd.asarray(X, 4)

    def both(seed):
        return np.concatenate([gd.prcomp(x).sdev, gd.boot(x, "mean", 20, seed=seed % 2).se])

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(both, range(12)))
    assert_same(results, [both(0), both(1)] * 6)


def test_a_call_inside_a_worker_runs_in_that_thread(backend):
    def nested():
        return gd.current_backend().run([Task(0, threading.get_ident)]) == [threading.get_ident()], gd.cov(X)

    for same_thread, matrix in backend.run([Task(worker, nested) for worker in range(backend.workers)]):
        assert same_thread
        assert_same(matrix, np.cov(X.T), rtol=1e-12)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_call_in_a_forked_child():
    source = """
        import multiprocessing, numpy as np, gpudds as gd
        gd.use_backend("threads", workers=3)
        x = gd.asarray(np.arange(1.0, 6.0), 3)
        def variance(_):
            return round(float(gd.cov(x)), 9)
        variance(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(variance, range(2)), variance(0))
    """
    assert run_script(source, GPUDDS_DEVICE="cpu") == "[2.5, 2.5] 2.5"


def test_blas_has_one_thread_during_a_job_and_its_own_after(backend):
    def blas_threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        assert backend.run([Task(0, blas_threads), Task(1, blas_threads)]) == [{1}, {1}]
        assert blas_threads() == {2}


def test_dropping_an_array_frees_its_memory():
    data = X.copy()
    alive = weakref.ref(data)
    gd.prcomp(gd.asarray(data, 3))
    del data
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("slow", [0, 7, 299])
def test_many_tasks_keep_their_order_and_errors_wherever_they_run(slow):
    def number(k):
        time.sleep(0.02) if k == slow else None
        return 1 / k if k == 0 and failing else k

    with gd.use_backend("threads", workers=2, device="cpu") as backend:
        tasks, failing = [Task(k // 150, number, (299 - k,)) for k in range(300)], False
        assert backend.run(tasks) == list(range(299, -1, -1))
        failing = True
        with pytest.raises(ZeroDivisionError):
            backend.run(tasks)
