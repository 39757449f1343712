"""Each built-in statistic beside the plain NumPy that it must equal."""

import numpy as np
from scipy import stats

import gpudds as gd


def least_squares(x):
    return np.linalg.lstsq(np.c_[np.ones(len(x)), x[:, 1:]], x[:, 0])[0]


def deviations(x):
    return np.linalg.svd(x - x.mean(axis=0), compute_uv=False) / np.sqrt(len(x) - 1)


MOMENTS = {
    "mean": ("mean", lambda x: x.mean(axis=0)),
    "sum": ("sum", lambda x: x.sum(axis=0)),
    "std": ("std", lambda x: x.std(axis=0, ddof=1)),
    "weighted mean": (gd.stats.mean(0, weights=2), lambda x: [np.average(x[:, 0], weights=x[:, 2])]),
    "ratio": (gd.stats.ratio(0, 2), lambda x: [x[:, 0].sum() / x[:, 2].sum()]),
    "cov": ("cov", lambda x: np.cov(x.T)[np.triu_indices(3)]),
    "corr": ("corr", lambda x: np.corrcoef(x.T)[np.triu_indices(3, 1)]),
    "lm": (gd.stats.lm(0, [1, 2]), least_squares),
    "pca": (gd.stats.pca_sdev(2), lambda x: deviations(x)[:2]),
}

BUILT_IN = {
    **MOMENTS,
    "medians": ("median", lambda x: np.median(x, axis=0)),
    "quantiles": (gd.stats.quantile([0, 0.31, 0.95], 1), lambda x: np.quantile(x[:, 1], [0, 0.31, 0.95])),
    "trimmed mean": (gd.stats.trimmed_mean(0.2, [0, 1]), lambda x: stats.trim_mean(x[:, :2], 0.2)),
    "list": (["var", gd.stats.median(0)], lambda x: [*x.var(axis=0, ddof=1), np.median(x[:, 0])]),
}


def skewed(n, seed=0):
    """Three correlated columns: skewed, heavily tied, and positive."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.exponential(size=(3, n))
    return np.column_stack([10 + a + b + c, np.round(4 * b), 1 + c])


def assert_agrees_with_r(result, expected, replicates_in_r):
    """The bias and standard error are within four Monte Carlo errors of R's."""
    t0, bias, se = (np.atleast_1d(expected[name]).astype(float) for name in ("t0", "bias", "se"))
    t, error = result.t, 4 * np.sqrt(1 / result.R + 1 / replicates_in_r)
    kurtosis = ((t - t.mean(axis=0)) ** 4).mean(axis=0) / t.var(axis=0).clip(1e-30) ** 2
    np.testing.assert_allclose(result.t0, t0, rtol=1e-12)
    np.testing.assert_array_less(np.abs(t.mean(axis=0) - t0 - bias), error * se + 1e-11)
    np.testing.assert_array_less(
        np.abs(t.std(axis=0) - se), error * se * np.sqrt(kurtosis.clip(1) - 1) / 2 + 1e-11
    )
