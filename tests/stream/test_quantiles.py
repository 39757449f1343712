import numpy as np
import pytest

from gpudds.stream import Quantiles
from tests.stream.support import fed, rows
from tests.support import assert_same

datasketches = pytest.importorskip("datasketches")

SHARES = np.linspace(0, 1, 101)


@pytest.mark.parametrize("data", [rows(1), rows(300), rows(1024)[:, 0], np.arange(12, dtype=np.int8)])
def test_few_rows_give_numpys_quantiles(data):
    sketch = fed(Quantiles(), np.array_split(data, 3))
    assert sketch.error_bound == 0
    for q in (0.5, SHARES):
        assert_same(sketch.quantile(q), np.quantile(data, q, axis=0), rtol=1e-14)
    assert_same(sketch.rank(100), (data <= 100).mean(axis=0))


@pytest.mark.parametrize("k", [8, 200, 1024])
@pytest.mark.parametrize("size", [777, 1601, 40_001, 200_000])
@pytest.mark.parametrize("shuffled", [False, True])
def test_ranks_are_within_the_bound(k, size, shuffled):
    """The sketch takes no seed, and each rank may miss one time in a hundred, so this counts the misses."""
    n = 200_000
    data = np.random.default_rng(0).permutation(n) if shuffled else np.arange(n)
    sketch = fed(Quantiles(k), np.split(data, range(size, n, size)))
    errors = np.abs(sketch.quantile(SHARES) / (n - 1) - SHARES)
    assert sketch.error_bound == datasketches.kll_doubles_sketch.get_normalized_rank_error(k, False)
    assert (errors > sketch.error_bound).mean() <= 0.1
    assert errors.max() < 2 * sketch.error_bound
    assert (errors[0], errors[-1], sketch.count) == (0, 0, n)
    low, high = sketch.bounds(0.5)
    assert low < sketch.quantile(0.5) < high


def test_the_library_reads_the_whole_weight_and_leaves_ours_alone():
    sketch = Quantiles(50).update(rows(12_345))
    theirs = sketch.to_datasketches()
    assert [sum(weight for _, weight in each) for each in theirs] == [12_345] * 3
    theirs[0].update(1.0)
    assert sketch.count == 12_345


@pytest.mark.parametrize("n", [5, 5000])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_must_be_finite(n, bad):
    data = rows(n)
    data[3, 1] = bad
    with pytest.raises(ValueError, match="at row 3, column 1"):
        Quantiles(8).update(data)


def test_missing_rows_may_be_left_out():
    sketch = fed(Quantiles(nan_policy="omit"), [[np.nan], [1, np.nan, 3]])
    assert (sketch.count, sketch.n_dropped, sketch.quantile(0.5)) == (2, 2, 2)


def test_errors_name_the_cause():
    for q in (1.5, np.nan, "half"):
        with pytest.raises(ValueError, match="q must be"):
            Quantiles().update([1]).quantile(q)
    with pytest.raises(ValueError, match="seen 0 rows"):
        Quantiles().quantile(0.5)
    with pytest.raises(ValueError, match="same k"):
        Quantiles(100).merge(Quantiles(200))
