"""The bootstrap's statistics, designs and schemes on the device path give the CPU's replicates."""

import numpy as np
import pytest

import gpudds as gd
from gpudds.resample.statistics import moment, order
from gpudds_kernels import resampling
from tests.resample.plain import BUILT_IN, skewed
from tests.support import assert_same

N = 90
TABLE = np.column_stack([skewed(N), np.arange(N) % 30 // 15, np.arange(N) % 30])


def assert_same_on_both(cupy, data, statistic, kind="bca", **options):
    results = []
    for device, source in [("cpu", data), ("cuda", cupy.asarray(data))]:
        with gd.use_backend("threads", workers=2, device=device):
            result = gd.boot(gd.asarray(source, (50, 0, N - 50)), statistic, 3, seed=1, **options)
            extra = result.source.variances() if kind == "stud" else result.influence()
            results.append((result.t0, result.t, extra, result.counts(2)))
    for on_cpu, on_gpu in zip(*results, strict=True):
        assert_same(on_gpu, on_cpu, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_statistic(cupy, name):
    assert_same_on_both(cupy, TABLE[:, :3], BUILT_IN[name][0])


@pytest.mark.parametrize(
    "options",
    [
        {"strata": 3},
        {"cluster": 4},
        {"cluster": TABLE[:, 4].astype(str), "strata": 3, "sim": "poisson"},
        {"sim": "bayesian"},
        {"sim": "balanced"},
        {"sim": "antithetic"},
        {"importance": 2},
    ],
    ids=lambda options: "-".join(options) + options.get("sim", ""),
)
def test_every_design_and_scheme(cupy, options):
    assert_same_on_both(cupy, TABLE, [gd.stats.ratio(0, 1), gd.stats.trimmed_mean(0.1, 0)], **options)


def test_comparisons_variances_and_one_columns_median(cupy):
    assert_same_on_both(cupy, TABLE, gd.stats.compare(gd.stats.mean(0), 3, 0, "lift"), "stud", cluster=4)
    assert_same_on_both(cupy, TABLE, gd.stats.median(0))


def test_windows_many_variance_terms_and_deletions(cupy, monkeypatch):
    monkeypatch.setattr(order, "FEW_ROWS", 0)
    monkeypatch.setattr(moment, "MOST_VARIANCE_TERMS", 0)
    assert_same_on_both(cupy, TABLE, gd.stats.trimmed_mean(0.1, 0), strata=4, sim="antithetic")
    assert_same_on_both(cupy, TABLE, gd.stats.lm(0, [1, 2]), "stud", cluster=4)
    with gd.use_backend("threads", workers=2, device="cpu"):
        expected = gd.jackknife(TABLE[:, :3], [gd.stats.lm(0), "mean"]).values
    with gd.use_backend("threads", workers=2, device="cuda"):
        found = gd.jackknife(gd.asarray(cupy.asarray(TABLE[:, :3]), 2), [gd.stats.lm(0), "mean"]).values
    assert_same(found, expected, rtol=1e-9)


def test_counts_across_blocks(cupy):
    n, units, replicates = 4200, np.array([0, 0, 5, 2047, 4100, 4199]), np.array([7, 1])
    expected, out = np.empty((2, 6)), cupy.empty((2, 6))
    for target in (expected, out):
        resampling.fill_counts(target, units, n, (1, 2), replicates)
    assert_same(out.get(), expected)
