"""From what the user passed as `statistic` to a built-in one."""

from collections.abc import Callable
from typing import Any

from gpudds.resample.statistics import columnwise, order, pairs
from gpudds.resample.statistics.base import Several, Statistic
from gpudds.runtime.arguments import checked_choice

_BY_NAME: dict[str, Callable[[], Statistic]] = {
    "mean": columnwise.mean,
    "sum": columnwise.sum,
    "var": columnwise.var,
    "std": columnwise.std,
    "median": order.median,
    "corr": pairs.corr,
    "cov": pairs.cov,
}


def as_statistic(statistic: Any) -> Statistic:
    if isinstance(statistic, Statistic):
        return statistic
    if isinstance(statistic, str):
        return _BY_NAME[checked_choice("statistic", statistic, _BY_NAME)]()
    if isinstance(statistic, list | tuple) and statistic:
        return Several([as_statistic(part) for part in statistic])
    raise TypeError(f"expected a statistic's name, one from gd.stats or a list of those, not {statistic!r}")
