"""The bootstraps."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import gpudds as gd
from benchmarks.sweep.forms import FORMS, Job, float64, matrix


def _count(x):
    """The usual 999 replicates, or as few as 40 where the peers would take minutes."""
    return int(np.clip(4e7 // (x.shape[0] * x.shape[1]), 40, 999))


def _scipy_bootstrap(x, statistic, columns=slice(None)):
    replicates, x = _count(x), float64(x)[:, columns]
    options = {"n_resamples": replicates, "batch": max(2**20 // x.size, 1), "method": "percentile", "rng": 0}
    return stats.bootstrap((x,), statistic, **options)


def _loop(x, statistic):
    x, rng = float64(x), np.random.default_rng(0)
    return [statistic(x.take(rng.integers(len(x), size=len(x)), axis=0)) for _ in range(_count(x))]


def _own(data, i):
    return np.asarray(data)[i, 0].max()


def _regression(x):
    return np.linalg.lstsq(np.c_[np.ones(len(x)), x[:, 1:]], x[:, 0])[0]


def _blocks(x):
    from arch.bootstrap import CircularBlockBootstrap

    return CircularBlockBootstrap(10, float64(x), seed=0).apply(lambda rows: rows.mean(axis=0), _count(x))


JOBS = {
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


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", JOBS)
def test_form(sweep, name, form):
    job = JOBS[name]
    x = matrix(form, job.most_columns)
    ours, peer = partial(job.ours, x.ours, x.response), partial(job.peer, x.theirs, x.response)
    sweep(name, form, ours, peer, shards=x.shards)
