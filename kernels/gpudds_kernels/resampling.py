"""The kernels behind the bootstrap's schemes and statistics, dispatched like those in `operations`.

Draws address units: rows or clusters, numbered from 0 within their stratum. Where a function takes `offsets`,
stratum s has the units `offsets[s]` to `offsets[s + 1]`, and draws with `stratum_key(key, s)`.
"""

import numpy as np

from gpudds_kernels.arrays import Array
from gpudds_kernels.dispatch import kernels_for, kernels_on
from gpudds_kernels.operations import Key

ONE = -1
"""In `pair_products`, the number of a column of ones."""

ABSENT, MIXED = -1, -2


def stratum_key(key: Key, stratum: int) -> Key:
    return key[0], (key[1] + stratum) & 0xFFFFFFFF


def pair_products(x: Array, shift: np.ndarray, pairs: np.ndarray) -> Array:
    """With z = x - shift, the C-ordered float64 matrix whose column k is z[:, a] * z[:, b] for pairs[k]."""
    return kernels_for(x, "features").pair_products(x, shift, pairs)


def add_to_groups(values: Array, groups: Array, totals: Array) -> None:
    """Add each row of the C-ordered float64 `values` to row `groups[i]` of `totals`, in a fixed order."""
    kernels_for(values, "features").add_to_groups(values, groups, totals)


def common_labels(groups: Array, labels: Array, count: int) -> np.ndarray:
    """The label that each of `count` groups has in all its rows, or `ABSENT` or `MIXED`. Both are codes."""
    return kernels_for(groups, "features").common_labels(groups, labels, count)


def factorize(labels: Array) -> tuple[np.ndarray, Array]:
    """The distinct values of an int64 vector, in any order, and each element's int64 position among them."""
    return kernels_for(labels, "features").factorize(labels)


def fill_counts(out: Array, units: np.ndarray, n: int, key: Key, replicates: np.ndarray) -> None:
    """Set `out[r, j]` to how often `replicates[r]` draws `units[j]`. The units are in rising order."""
    kernels_for(out, "weights").fill_counts(out, units, n, key, replicates)


def fill_independent(out: Array, units: np.ndarray, key: Key, replicates: np.ndarray, poisson: bool) -> None:
    """`fill_counts`, with an independent Poisson or exponential weight of mean 1 for each unit."""
    kernels_for(out, "weights").fill_independent(out, units, key, replicates, poisson)


def read_lines(
    weights: Array, sources: np.ndarray, ranks: np.ndarray, terms: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """In replicate r, entry i of line j weighs `weights[r, sources[j, i]]`. `ranks` is (replicates, k).

    Rank k covers the weight from k to k + 1. This gives the entries at the ranks' middles, (replicates,
    lines, k), and each line's weighted sum of `terms`, if any, from the first rank to the last.
    """
    return kernels_for(weights, "lines").read_lines(weights, sources, ranks, terms)


# What follows needs no data, and runs on the host.


def stratified_counts(offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
    """(replicates, units): `fill_counts` for the whole of many small strata."""
    counts = np.zeros((offsets[-1], len(replicates)))
    kernels_on("cpu", "strata").count_strata(counts, offsets, key, replicates)
    return counts.T


def stratified_independent(
    strata: np.ndarray, units: np.ndarray, key: Key, replicates: np.ndarray, poisson: bool
) -> np.ndarray:
    """`fill_independent`, where `units[j]` lies in `strata[j]`."""
    out = np.empty((len(replicates), len(units)))
    kernels_on("cpu", "weights").fill_independent_in_strata(out, strata, units, key, replicates, poisson)
    return out


def counts_of(drawn: np.ndarray, n: int) -> np.ndarray:
    """(replicates, n): how often each row of the int64 `drawn` holds each unit."""
    counts = np.zeros((len(drawn), n))
    kernels_on("cpu", "indices").count_rows(drawn, counts)
    return counts


def weighted_counts(
    units: np.ndarray, cumulative: np.ndarray, key: Key, replicates: np.ndarray
) -> np.ndarray:
    """`fill_counts`, where unit i's chance is in proportion to `cumulative[i + 1] - cumulative[i]`."""
    return kernels_on("cpu", "importance").weighted_counts(units, cumulative, key, replicates)


def weighted_stratified_counts(
    cumulative: np.ndarray, origins: np.ndarray, offsets: np.ndarray, key: Key, replicates: np.ndarray
) -> np.ndarray:
    """`stratified_counts` at unequal chances. Stratum s has the `cumulative` ones from `origins[s]` on."""
    counts = np.zeros((offsets[-1], len(replicates)))
    kernels_on("cpu", "importance").count_strata(counts, cumulative, origins, offsets, key, replicates)
    return counts.T


def running_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For one stratum after another, a 0 and then the running sums of its values."""
    sums = np.zeros(len(values) + len(offsets) - 1)
    kernels_on("cpu", "importance").fill_running_sums(values, offsets, sums)
    return sums


def order_statistics(n: int, key: Key, replicates: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """(replicates, ranks): `np.sort(drawn_indices(n, key, r))[ranks]`, from one block's draws a rank."""
    return kernels_on("cpu", "order").order_statistics(n, key, replicates, ranks)


def ordinary_indices(offsets: np.ndarray, key: Key, replicates: np.ndarray) -> np.ndarray:
    """(replicates, units): each stratum's draws, in random order, in that stratum's places."""
    return kernels_on("cpu", "indices").ordinary_indices(offsets, key, replicates)


def shuffle(rows: np.ndarray, offsets: np.ndarray, key: Key, replicates: np.ndarray) -> None:
    """Shuffle each row of an int64 (replicates, units) matrix in place, within strata."""
    kernels_on("cpu", "indices").shuffle(rows, offsets, key, replicates)


def shuffle_runs(flat: np.ndarray, starts: np.ndarray, key: Key, replicates: np.ndarray) -> None:
    """`shuffle`, for one stratum whose size varies: replicate r has `flat[starts[r] : starts[r + 1]]`."""
    kernels_on("cpu", "indices").shuffle_runs(flat, starts, key, replicates)


def fill_resamples(out: np.ndarray, items: np.ndarray, key: Key, replicates: np.ndarray) -> None:
    """Set `out` to `items[ordinary_indices(...)]` for one stratum, with no indices. Both are int64."""
    kernels_on("cpu", "indices").fill_resamples(out, items, key, replicates)


def balanced_indices(offsets: np.ndarray, key: Key, replicates: np.ndarray, count: int) -> np.ndarray:
    """`ordinary_indices`, such that `count` replicates together draw every unit `count` times."""
    return kernels_on("cpu", "balanced").balanced_indices(offsets, key, replicates, count)


def fill_fixed_blocks(
    out: np.ndarray, n: int, block: int, choices: int, key: Key, replicates: np.ndarray
) -> None:
    """Fill each row with runs of `block` places on a circle of `n`, from random starts below `choices`."""
    kernels_on("cpu", "series").fill_fixed_blocks(out, n, block, choices, key, replicates)


def count_fixed_blocks(
    rows: range, n: int, length: int, block: int, choices: int, key: Key, replicates: np.ndarray
) -> np.ndarray:
    """(replicates, rows): how often `fill_fixed_blocks` puts each of some rows in its `length` places."""
    out = np.empty((len(replicates), len(rows)))
    kernels_on("cpu", "series").count_fixed_blocks(
        out, rows.start, n, length, block, choices, key, replicates
    )
    return out


def fill_geometric_blocks(out: np.ndarray, n: int, mean: float, key: Key, replicates: np.ndarray) -> None:
    """`fill_fixed_blocks`, for runs of geometric length that may start anywhere."""
    kernels_on("cpu", "series").fill_geometric_blocks(out, n, mean, key, replicates)


def hazard_guide(hazards: np.ndarray, offsets: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Where `invert_hazards` starts its searches. Law s has the rising `hazards` from `offsets[s]` on.

    They end with infinity. Times `scales[s]`, the others should spread up to about their number.
    """
    guide = np.full(len(hazards) + 1, len(hazards))
    kernels_on("cpu", "lifetimes").fill_guide(hazards, offsets, scales, guide)
    return guide


def invert_hazards(
    times: np.ndarray, hazards: np.ndarray, offsets: np.ndarray, scales: np.ndarray, guide: np.ndarray,
    laws: np.ndarray, draws: np.ndarray,
) -> None:  # fmt: skip
    """Replace each draw by the first of the `times` at which the hazard of its own law reaches it."""
    kernels_on("cpu", "lifetimes").invert_hazards(times, hazards, offsets, scales, guide, laws, draws)


def summarise_moves(
    moves: np.ndarray, first: int, offsets: np.ndarray, means: np.ndarray, t0: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """What deleting each unit from `first` on adds to the jackknife's variances, given its strata's `means`.

    The C-ordered `moves` become the influence values, and `out` the pseudo-values.
    """
    variances = np.zeros(len(t0))
    kernels_on("cpu", "jackknife").summarise_moves(moves, first, offsets, means, t0, out, variances)
    return variances
