"""The built-in statistics, as `gd.stats`. Columns go by name or position; None means every column."""

from gpudds.resample.statistics.base import Statistic
from gpudds.resample.statistics.columnwise import mean, ratio, std, sum, var
from gpudds.resample.statistics.compare import compare
from gpudds.resample.statistics.components import pca_sdev
from gpudds.resample.statistics.order import median, quantile, trimmed_mean
from gpudds.resample.statistics.pairs import corr, cov
from gpudds.resample.statistics.regression import lm

__all__ = [
    "Statistic",
    "compare",
    "corr",
    "cov",
    "lm",
    "mean",
    "median",
    "pca_sdev",
    "quantile",
    "ratio",
    "std",
    "sum",
    "trimmed_mean",
    "var",
]
