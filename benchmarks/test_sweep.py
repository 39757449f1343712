"""Each algorithm beside its fastest peer, on sizes, widths, types and containers that it was not tuned on.

It runs on the backend that GPUDDS_BACKEND names, and reports each algorithm's worst case.
"""

import time
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.utils.extmath import randomized_svd

import gpudds as gd
from tests.support import correlated

ALLOWANCE = 200e-6
"""A call may take this much longer than its peer, whatever the size."""

VALUES = 1_000_000


def _strided(x):
    return np.repeat(x, 2, axis=1)[:, ::2]


FORMS = {
    "tiny": (60, 4, np.asarray),
    "tiny pandas": (60, 4, pd.DataFrame),
    "tiny DArray": (60, 4, gd.asarray),
    **{f"{p} columns": (VALUES // p, p, np.asarray) for p in (3, 17, 33, 200)},
    "ten times the rows": (10 * VALUES // 17, 17, np.asarray),
    "float32": (VALUES // 17, 17, lambda x: x.astype(np.float32)),
    "integers": (VALUES // 17, 17, lambda x: (1000 * x).astype(np.int32)),
    "Fortran order": (VALUES // 17, 17, np.asfortranarray),
    "strided": (VALUES // 17, 17, _strided),
    "pandas": (VALUES // 17, 17, pd.DataFrame),
    "DArray": (VALUES // 17, 17, gd.asarray),
    "1,000 shards": (VALUES // 17, 17, lambda x: gd.asarray(x, 1000)),
}
ON_CLUSTERS = ("tiny", "tiny DArray", "17 columns", "pandas", "DArray", "1,000 shards")


class Job(NamedTuple):
    ours: Any
    peer: Any
    """It gets the data as NumPy or pandas. Each takes the data and a response."""
    most_columns: int = 200


def _f8(x):
    """A peer must work in float64 to be as accurate."""
    return np.asarray(x, np.float64)


def _count(x):
    """The usual 999 replicates, or as few as 40 where the peers would take minutes."""
    return int(np.clip(4e7 // (x.shape[0] * x.shape[1]), 40, 999))


def _scipy_bootstrap(x, statistic, columns=slice(None)):
    replicates, x = _count(x), _f8(x)[:, columns]
    options = {"n_resamples": replicates, "batch": max(2**20 // x.size, 1), "method": "percentile", "rng": 0}
    return stats.bootstrap((x,), statistic, **options)


def _loop(x, statistic):
    x, rng = _f8(x), np.random.default_rng(0)
    return [statistic(x.take(rng.integers(len(x), size=len(x)), axis=0)) for _ in range(_count(x))]


def _own(data, i):
    return np.asarray(data)[i, 0].max()


def _regression(x):
    return np.linalg.lstsq(np.c_[np.ones(len(x)), x[:, 1:]], x[:, 0])[0]


def _blocks(x):
    from arch.bootstrap import CircularBlockBootstrap

    return CircularBlockBootstrap(10, _f8(x), seed=0).apply(lambda rows: rows.mean(axis=0), _count(x))


JOBS = {
    "cov": Job(lambda x, y: gd.cov(x), lambda x, y: np.cov(x, rowvar=False)),
    "corr": Job(lambda x, y: gd.corr(x), lambda x, y: np.corrcoef(x, rowvar=False)),
    "prcomp": Job(lambda x, y: gd.prcomp(x), lambda x, y: PCA().fit_transform(_f8(x))),
    "PCA.fit": Job(lambda x, y: gd.PCA(2).fit(x), lambda x, y: PCA(2).fit(_f8(x))),
    "qr": Job(lambda x, y: gd.linalg.qr(x), lambda x, y: scipy.linalg.qr(_f8(x), mode="economic")),
    "svd": Job(lambda x, y: gd.linalg.svd(x), lambda x, y: scipy.linalg.svd(_f8(x), full_matrices=False)),
    "randomized_svd": Job(
        lambda x, y: gd.linalg.randomized_svd(x, 2, seed=0),
        lambda x, y: randomized_svd(_f8(x), 2, random_state=0),
    ),
    "lstsq": Job(gd.linalg.lstsq, lambda x, y: np.linalg.lstsq(_f8(x), y)),
    "boot mean": Job(
        lambda x, y: gd.boot(x, "mean", _count(x), seed=0), lambda x, y: _scipy_bootstrap(x, np.mean)
    ),
    "boot var": Job(
        lambda x, y: gd.boot(x, "var", _count(x), seed=0), lambda x, y: _scipy_bootstrap(x, np.var)
    ),
    "boot median": Job(
        lambda x, y: gd.boot(x, "median", _count(x), seed=0), lambda x, y: _scipy_bootstrap(x, np.median)
    ),
    "boot trimmed_mean": Job(
        lambda x, y: gd.boot(x, gd.stats.trimmed_mean(0.1, 0), _count(x), seed=0),
        lambda x, y: _scipy_bootstrap(x, lambda v, axis: stats.trim_mean(v, 0.1, axis), 0),
    ),
    "boot corr": Job(
        lambda x, y: gd.boot(x, "corr", _count(x), seed=0),
        lambda x, y: _loop(x, lambda r: np.corrcoef(r.T)),
        33,
    ),
    "boot lm": Job(
        lambda x, y: gd.boot(x, gd.stats.lm(0), _count(x), seed=0), lambda x, y: _loop(x, _regression), 33
    ),
    "boot pca_sdev": Job(
        lambda x, y: gd.boot(x, gd.stats.pca_sdev(2), _count(x), seed=0),
        lambda x, y: _loop(x, lambda rows: np.linalg.eigvalsh(np.cov(rows.T))),
        33,
    ),
    "boot, own function": Job(
        lambda x, y: gd.boot(x, _own, _count(x), seed=0),
        lambda x, y: [
            _own(x, rng.integers(len(x), size=len(x))) for rng in [np.random.default_rng(0)] * _count(x)
        ],
    ),
    "bootstrap": Job(
        lambda x, y: gd.bootstrap((x,), np.mean, n_resamples=_count(x), method="percentile", rng=0),
        lambda x, y: _scipy_bootstrap(x, np.mean),
    ),
    "tsboot": Job(lambda x, y: gd.tsboot(x, "mean", _count(x), l=10, seed=0), lambda x, y: _blocks(x)),
}


@lru_cache(maxsize=2)
def _data(n, p):
    x = correlated(n, p) + 3
    return x, x.mean(axis=1) + np.random.default_rng(1).standard_normal(n)


def _best_seconds(function, *arguments):
    """The least of several calls, after one that compiles. Two slow calls are enough."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < 0.1 and len(times) < 50):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def _case(job, form):
    """Our seconds, the peer's, and the allowance."""
    n, p, convert = FORMS[form]
    x, y = _data(n, p)
    given = convert(x)
    sharded = isinstance(given, gd.DArray)
    time.sleep(0.05)  # A peer's BLAS threads spin for a while.
    ours = _best_seconds(job.ours, given, y)
    extra_shards = max(len(given.shard_sizes) - gd.current_backend().workers, 0) if sharded else 0
    return ours, _best_seconds(job.peer, x if sharded else given, y), ALLOWANCE + 20e-6 * extra_shards


@pytest.mark.parametrize("name", JOBS)
def test_every_form(report, name):
    job, backend = JOBS[name], gd.current_backend().name
    forms = [f for f in (FORMS if backend == "threads" else ON_CLUSTERS) if FORMS[f][1] <= job.most_columns]
    with warnings.catch_warnings(action="ignore"):
        cases = {form: _case(job, form) for form in forms}
    ratios = {form: peer / ours for form, (ours, peer, _) in cases.items()}
    missed = [
        f"{form} ({ours * 1e3:.3g} ms against {peer * 1e3:.3g})"
        for form, (ours, peer, allowance) in cases.items()
        if ours > peer + allowance
    ]
    summary = f"median {np.median(list(ratios.values())):.3g}x; slower on {'; '.join(missed) or 'none'}"
    report(f"{name} on {backend}", summary)
