"""Oracles and comparisons that the test files share."""

import os
import subprocess
import sys
import textwrap
import tracemalloc
from importlib import import_module
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent


def layouts(n):
    """Awkward ways to shard `n` rows: whole, uneven, with empty and one-row shards, and many."""
    return [1, 3, (0, 0, 1, n - 1), (n // 2, 0, n - n // 2 - 1, 1, 0), min(n, 11)]


def correlated(n, p, seed=0):
    """Normal rows with covariance 0.9^|i-j|."""
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return np.random.default_rng(seed).standard_normal((n, p)) @ np.linalg.cholesky(0.9**lags).T


def with_singular_values(n, values, seed=0):
    """Centred (n, len(values)) data with exactly these singular values."""
    rng = np.random.default_rng(seed)
    left = rng.standard_normal((n, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return left * values @ np.linalg.qr(rng.standard_normal((len(values), len(values))))[0]


def centred(x):
    """The careful float64 centring: subtract the first row, then the mean."""
    shifted = np.asarray(x, np.float64) - np.asarray(x[0], np.float64)
    return shifted - np.asfortranarray(shifted).mean(axis=0)


def assert_meets_contract(sdev, centred_data):
    exact = np.linalg.svd(centred_data, compute_uv=False) / np.sqrt(len(centred_data) - 1)
    assert sdev.shape == exact.shape
    np.testing.assert_array_less(np.abs(sdev - exact), np.maximum(1e-9 * exact, 1e-13 * exact[0]) + 5e-324)


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Equal in shape and type as well as in value."""
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=rtol, atol=atol, strict=True)


def script_environment(**variables):
    """The environment for a new process that uses this checkout and the default backend."""
    inherited = {name: value for name, value in os.environ.items() if name != "GPUDDS_BACKEND"}
    return {**inherited, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")]), **variables}


def run_script(source, timeout=200, **variables):
    """Run Python source in a new process, and return what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(
        command, env=script_environment(**variables), capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def traced_bytes(function):
    """The most memory that Python, NumPy and Numba hold at once during a call, its result included."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_bytes(function):
    """`traced_bytes` of a warm call."""
    if set(import_module("gpudds").current_backend().devices) != {"cpu"}:
        import_module("pytest").skip("a GPU's memory is not traced, and its tiles are larger")
    function()
    return traced_bytes(function)
