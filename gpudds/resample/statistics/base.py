"""What every built-in statistic gives."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gpudds.resample.sample import Sample
from gpudds.resample.table import Table

Want = Literal["variances", "influence", "deletions"] | None
"""What to work out besides the replicates. With "deletions", replicate j is the sample without unit j."""


@dataclass(frozen=True)
class Estimate:
    """Every array has a last axis of outputs. u is an output's derivative by a unit's weight, centred."""

    values: np.ndarray
    """(1 + replicates, outputs): the sample's, then each replicate's."""
    squares: np.ndarray
    """The sum of u^2."""
    cubes: np.ndarray
    extra: np.ndarray | None = None
    """What was wanted: the variance of each of `values`, or for each unit, u or its deletion's move."""
    names: Sequence[Hashable] = ()

    def named(self, names: Sequence[Hashable]) -> "Estimate":
        return replace(self, names=names)


def joined(parts: Sequence[Estimate]) -> Estimate:
    if len(parts) == 1:
        return parts[0]
    values, squares, cubes = (
        np.hstack([getattr(p, name) for p in parts]) for name in ("values", "squares", "cubes")
    )
    extras = [part.extra for part in parts if part.extra is not None]
    names = [name for part in parts for name in part.names]
    return Estimate(values, squares, cubes, np.hstack(extras) if extras else None, names)


class Statistic(ABC):
    """A built-in statistic. Pass it to `gd.boot`, alone or in a list that shares the draws."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def positions(self, table: Table) -> list[int]:
        """The columns that it reads."""

    @abstractmethod
    def estimate(self, sample: Sample, want: Want) -> Estimate: ...

    def group_sources(self) -> list[Any]:
        """What names the groups that must be resampled apart."""
        return []

    def no_variance(self) -> ValueError:
        return ValueError(f'no variance is known for {self.title}, so it has no "stud" interval; use "bca"')


class OfColumns(Statistic):
    """A statistic of its columns as they stand. Weights, a denominator or a response come last."""

    def output_names(self, labels: list[Hashable]) -> list[Hashable]:
        """From the names of the columns at `positions`."""
        return labels

    @abstractmethod
    def estimate_at(self, sample: Sample, positions: list[int], want: Want) -> Estimate:
        """With no names, and with its columns at these positions."""

    def estimate(self, sample: Sample, want: Want) -> Estimate:
        positions = self.positions(sample.table)
        names = self.output_names([sample.table.name(j) for j in positions])
        return self.estimate_at(sample, positions, want).named(names)


@dataclass(frozen=True)
class Several(Statistic):
    parts: Sequence[Statistic]

    @property
    def title(self) -> str:
        return ", ".join(part.title for part in self.parts)

    def group_sources(self) -> list[Any]:
        return [source for part in self.parts for source in part.group_sources()]

    def positions(self, table: Table) -> list[int]:
        return [j for part in self.parts for j in part.positions(table)]

    def estimate(self, sample: Sample, want: Want) -> Estimate:
        estimates = [(part.title, part.estimate(sample, want)) for part in self.parts]
        return joined([each.named([f"{title}({name})" for name in each.names]) for title, each in estimates])
