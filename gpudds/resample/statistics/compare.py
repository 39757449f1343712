"""A statistic's difference or lift between groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudds.resample.sample import Sample
from gpudds.resample.statistics.base import Estimate, Statistic, Want, joined
from gpudds.resample.statistics.named import as_statistic
from gpudds.resample.table import Table
from gpudds.runtime.arguments import checked_choice

MOST_GROUPS = 1000


def _contrast(kind: str, treated: Estimate, control: Estimate, want: Want) -> Estimate:
    """The groups are independent, so their influence values and variances add, each times its slope."""
    if kind == "difference":
        values = treated.values - control.values
        a, b = np.ones_like(values), -np.ones_like(values)
    else:
        values = treated.values / control.values - 1
        a, b = 1 / control.values, -treated.values / control.values**2
    extra = None
    if treated.extra is not None and control.extra is not None:
        own, other = (a**2, b**2) if want == "variances" else (a[0], b[0])
        extra = own * treated.extra + other * control.extra
        if want == "deletions" and kind == "lift":
            extra *= control.values[0] / control.values[1:]
    squares = a[0] ** 2 * treated.squares + b[0] ** 2 * control.squares
    return Estimate(values, squares, a[0] ** 3 * treated.cubes + b[0] ** 3 * control.cubes, extra)


@dataclass(frozen=True, eq=False)
class _Comparison(Statistic):
    statistic: Statistic
    group: Any
    control: Any
    kind: str

    @property
    def title(self) -> str:
        return f"{self.kind} in {self.statistic.title}"

    def group_sources(self) -> list[Any]:
        return [self.group]

    def positions(self, table: Table) -> list[int]:
        return self.statistic.positions(table)

    def estimate(self, sample: Sample, want: Want) -> Estimate:
        assert sample.groups is not None
        levels = sample.groups.levels.tolist()
        if not 2 <= len(levels) <= MOST_GROUPS:
            raise ValueError(f"compare needs from 2 to {MOST_GROUPS} groups, not {len(levels)}")
        if self.control not in levels:
            raise ValueError(f"control must be one of the groups {levels[:20]}, not {self.control!r}")
        sample = replace(sample, last_totals={})
        groups = [replace(sample, group=code) for code in range(len(levels))]
        for level, group in zip(levels, groups, strict=True):
            if len(group.units) == 1:
                unit = "cluster" if sample.design.clustered else "row"
                raise ValueError(f"group {level!r} has only 1 {unit}; at least 2 are needed")
        estimates = [self.statistic.estimate(group, want) for group in groups]
        control = estimates[levels.index(self.control)]
        with np.errstate(all="ignore"):
            return joined(
                [
                    _contrast(self.kind, each, control, want).named(
                        [f"{name}: {level} vs {self.control}" for name in each.names]
                    )
                    for level, each in zip(levels, estimates, strict=True)
                    if each is not control
                ]
            )


def compare(statistic: Any, group: Any, control: Any, kind: str = "difference") -> Statistic:
    """A built-in statistic in each other group against that in `control`. Each group is resampled apart.

    `group` is a column, or an array of labels. `kind` is "difference", or "lift" for their ratio less 1.
    """
    inner = as_statistic(statistic)
    if inner.group_sources():
        raise ValueError("compare cannot be nested")
    return _Comparison(inner, group, control, checked_choice("kind", kind, ("difference", "lift")))
