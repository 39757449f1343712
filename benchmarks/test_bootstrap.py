import numpy as np
import pytest
from scipy import stats

import gpudds as gd

BATCH_VALUES = 1 << 20
"""SciPy is fastest when a batch of resamples fits the cache."""


def scipy_se(data, statistic, replicates, batched, **options):
    batch = max(BATCH_VALUES // len(data[0]), 1) if batched else None
    options = {"n_resamples": replicates, "batch": batch, "method": "percentile", "rng": 0, **options}
    return stats.bootstrap(data, statistic, **options).standard_error


def arch_se(x, replicates):
    return pytest.importorskip("arch.bootstrap").IIDBootstrap(x, seed=0).apply(np.mean, replicates).std()


MEANS = {
    "gpudds": lambda x, replicates: gd.boot(x, "mean", replicates, seed=0).se[0],
    "arch": arch_se,
    "SciPy": lambda x, replicates: scipy_se((x,), np.mean, replicates, False),
    "SciPy, batched": lambda x, replicates: scipy_se((x,), np.mean, replicates, True),
}


@pytest.mark.parametrize("who", MEANS)
@pytest.mark.parametrize(
    ("n", "replicates", "required"),
    [(10_000, 9999, 12), (1_000_000, 200, 20), (30, 999, None), (777, 9999, None)],
)
def test_mean(race, n, replicates, required, who):
    x = np.random.default_rng(0).normal(size=n)
    se = race(
        f"Bootstrap mean, n = {n:,}, R = {replicates:,}", who, lambda: MEANS[who](x, replicates), required
    )
    assert se == pytest.approx(x.std() / np.sqrt(n), rel=3 / np.sqrt(replicates))


def test_ten_times_the_rows(race):
    x = np.random.default_rng(0).normal(size=10_000_000)
    se = race("Bootstrap mean, n = 10,000,000, R = 200", "gpudds", lambda: MEANS["gpudds"](x, 200))
    assert se == pytest.approx(len(x) ** -0.5, rel=0.2)
