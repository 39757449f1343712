"""The main job, on a real data set and on a large generated one."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpudds.containers import random
from gpudds.containers.creation import asarray
from gpudds.containers.labelled import text_table
from gpudds.linalg.prcomp import prcomp
from gpudds.resample.boot import boot
from gpudds.runtime.selection import current_backend

T = TypeVar("T")


def _timed(label: str, call: Callable[[], T]) -> T:
    """The first call compiles or loads kernels, so it is timed apart from the best of three more."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        result = call()
        times.append(1e3 * (time.perf_counter() - start))
    print(f"\n{label}: {min(times[1:]):.1f} ms (first call {times[0]:,.0f} ms)")
    return result


def _wine() -> None:
    from sklearn.datasets import load_wine

    wine = load_wine()
    x = asarray(wine.data, shards=3)
    print(f"\nWine (Forina et al., from the UCI Machine Learning Repository): {x}")
    print(_timed("PCA of the scaled columns", lambda: prcomp(x, scale=True, rank=5)).summary())
    result = _timed("9,999 bootstrap replicates of each mean", lambda: boot(x, "mean", 9999, seed=1))
    interval = result.ci("perc")
    cells = [
        [f"{value:.4f}" for value in row] for row in np.c_[result.t0, result.se, interval.low, interval.high]
    ]
    print(text_table(cells, wine.feature_names, ["mean", "std. error", "2.5%", "97.5%"]))


def _large() -> None:
    from sklearn.decomposition import PCA

    lags = np.abs(np.subtract.outer(np.arange(70), np.arange(70)))
    data = random.normal((240_000, 70), seed=1).collect() @ np.linalg.cholesky(0.9**lags).T + 100
    x = asarray(data)
    print(f"\nCorrelated normal values: {x}")
    fit = _timed("PCA", lambda: prcomp(x, retx=False))
    print("  first standard deviations:", fit.sdev[:4].round(6))
    peer = _timed("PCA by scikit-learn", lambda: PCA().fit(data))
    print("  first standard deviations:", np.sqrt(peer.explained_variance_[:4]).round(6))
    interval = _timed("999 bootstrap replicates of all 70 means", lambda: boot(x, "mean", 999, seed=1)).ci(
        "perc"
    )
    print(f"  95% interval for the first mean: {interval.low[0]:.4f} to {interval.high[0]:.4f}")


def run_demo() -> None:
    print(current_backend())
    _wine()
    _large()
