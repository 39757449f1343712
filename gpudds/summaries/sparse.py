"""Statistics of sparse rows or columns. Each is a function of a tile, and a merge for columns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudds.summaries.centre import Centre, merge_centres
from gpudds_kernels import sparse_operations as kernels
from gpudds_kernels.arrays import Array, to_host
from gpudds_kernels.csr import Csr


class Fold(NamedTuple):
    """`of(tile, axis)` gives a value for each column or row, and `merge` combines two of them."""

    of: Callable[[Csr, int], Array]
    merge: np.ufunc


def _sums(dtype: np.dtype, tile: Csr, axis: int) -> Array:
    return kernels.totals(tile, axis, dtype)


def _non_zeros(tile: Csr, axis: int) -> Array:
    if (stored := tile.data != 0).all():
        return kernels.lengths(tile, axis)
    return kernels.totals(tile.with_data(stored), axis, np.dtype(np.int64))


def sums(dtype: np.dtype) -> Fold:
    """Sums in the 64-bit type of `dtype`'s kind."""
    return Fold(partial(_sums, kernels.wide_type(dtype)), np.add)


NON_ZEROS = Fold(_non_zeros, np.add)
MINIMA = Fold(partial(kernels.extremes, largest=False), np.minimum)
MAXIMA = Fold(partial(kernels.extremes, largest=True), np.maximum)


class Spread(NamedTuple):
    """Each column's mean, and its sum of squares about that."""

    centre: Centre
    squares: Any

    def pooled(self) -> float:
        """The sum of squares of all the columns together."""
        apart = (self.centre.origin - self.centre.origin[0]) + self.centre.offset
        return self.squares.sum() + self.centre.rows * ((apart - apart.mean()) ** 2).sum()


def column_spread(tile: Csr) -> Spread:
    origin, offset, squares = map(to_host, kernels.spread(tile, 0))
    return Spread(Centre(len(tile), origin, offset), squares)


def merge_spreads(a: Spread, b: Spread) -> Spread:
    centre, between = merge_centres(a.centre, b.centre)
    return Spread(centre, a.squares + b.squares + between * between)
