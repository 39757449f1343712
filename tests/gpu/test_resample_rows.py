"""Dropped rows and many small strata on the device path."""

import numpy as np

import gpudds as gd
from tests.resample.plain import skewed
from tests.support import assert_same


def test_incomplete_rows_in_many_small_strata(cupy):
    x, strata, results = skewed(40)[:, :2], np.arange(40.0) % 8, []
    x[3, 1] = strata[30] = np.nan
    for device, xp in [("cpu", np), ("cuda", cupy)]:
        with gd.use_backend("threads", workers=2, device=device):
            data, labels = gd.asarray(xp.asarray(x), (25, 0, 15)), gd.asarray(xp.asarray(strata), 2)
            result = gd.boot(data, "mean", 3, strata=labels, nan_policy="omit", seed=1)
            assert result.n_dropped == 2
            results.append((result.t, result.acceleration, result.source.variances(), result.counts(2)))
    for on_cpu, on_gpu in zip(*results, strict=True):
        assert_same(on_gpu, on_cpu, rtol=1e-9)


def test_deletions_blocks_tilted_strata_and_many_outputs(cupy):
    x, results = np.random.default_rng(0).exponential(size=(12, 48)) + 50, []
    x[5, 1] = 1e9
    for device, xp in [("cpu", np), ("cuda", cupy)]:
        with gd.use_backend("threads", workers=2, device=device):
            wide, narrow = (gd.asarray(xp.asarray(each), (7, 0, 5)) for each in (x, x[:, :2].copy()))
            tilted = gd.boot(narrow, "mean", 3, strata=np.arange(12) % 4, importance=x[:, 0], seed=1)
            results.append(
                (
                    gd.jackknife(narrow, ["std", "corr"]).values,
                    gd.tsboot(narrow, "mean", 3, l=5, seed=1).t,
                    gd.boot(wide, "mean", 2, "balanced", seed=1).acceleration,
                    tilted.t,
                )
            )
    for on_cpu, on_gpu in zip(*results, strict=True):
        assert_same(on_gpu, on_cpu, rtol=1e-9)
