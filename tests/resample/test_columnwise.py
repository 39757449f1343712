import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from tests.support import assert_same, layouts, peak_bytes

PLAIN = {
    "mean": lambda x: x.mean(axis=0),
    "sum": lambda x: x.sum(axis=0),
    "var": lambda x: (x - x[0]).var(axis=0, ddof=1),
    "std": lambda x: (x - x[0]).std(axis=0, ddof=1),
}


def assert_follows_indices(data, statistic, replicates, rtol=1e-12):
    result = gd.boot(data, statistic, replicates, seed=3)
    x = np.asarray(data, float).reshape(len(data), -1)
    assert_same(result.t0, PLAIN[statistic](x), rtol=rtol)
    assert_same(result.t, [PLAIN[statistic](x[result.indices(r)]) for r in range(replicates)], rtol=rtol)


@pytest.mark.backends
@pytest.mark.parametrize("statistic", PLAIN)
@pytest.mark.parametrize("shape", [(7,), (5000, 3), (300, 140)])
def test_each_replicate_is_the_statistic_of_its_rows(statistic, shape, small_tiles):
    assert_follows_indices(np.random.default_rng(0).normal(5, 2, shape), statistic, 9)


@pytest.mark.backends
def test_one_seed_on_any_layout_and_any_workers():
    x = np.random.default_rng(0).normal(size=9000)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    expected = gd.boot(x, "var", 200, seed=7).t
    for shards in layouts(len(x)):
        assert_same(gd.boot(gd.asarray(x, shards), "var", 200, seed=7).t, expected, rtol=1e-13)
    for workers, replicates in [(1, 200), (3, 20), (7, 2), (7, 200)]:
        with gd.use_backend("threads", workers=workers):
            assert_same(gd.boot(x, "var", replicates, seed=7).t, expected[:replicates], rtol=1e-13)
    assert_same(np.random.get_state()[1], state)  # noqa: NPY002


def test_dividing_replicates_among_workers_changes_no_bit():
    x = np.random.default_rng(0).normal(size=(3000, 11))
    results = []
    for workers in (1, 5):
        with gd.use_backend("threads", workers=workers):
            results.append(gd.boot(gd.asarray(x, 1), "mean", 999, seed=7).t)
    assert_same(*results)


def test_replicates_that_miss_an_outlier_are_right_too():
    assert_follows_indices(np.append(np.random.default_rng(0).normal(size=100), 1e9), "var", 60)


@pytest.mark.parametrize("statistic", PLAIN)
def test_replicates_far_from_the_median_are_computed_again(statistic):
    columns = [[1e9, 1e9 + 1, 1e9 + 3, 1e-3, 2e-3], [0.1, 0.1, 0.7, 0.7, 5e7]]
    assert_follows_indices(np.transpose(columns), statistic, 400)


def test_timestamps():
    assert_follows_indices(1.7e9 + np.random.default_rng(0).random(5000), "var", 9)


@pytest.mark.parametrize("value", [10_000, 0.1])
def test_constant_data(value):
    result = gd.boot([value] * 35, "mean", 999, seed=0)
    interval = result.ci("perc")
    assert (result.se[0], result.bias[0], interval.low[0], interval.high[0]) == (0, 0, value, value)


def test_the_standard_error_and_interval_of_a_mean():
    x = np.random.default_rng(0).normal(size=4000)
    result, se = gd.boot(x, "mean", 20_000, seed=0), x.std() / np.sqrt(len(x))
    interval = result.ci("perc", conf=0.9)
    assert_same(result.se, [se], rtol=0.02)
    assert_same(
        [interval.low[0], interval.high[0]], x.mean() + se * np.array([-1.645, 1.645]), atol=0.05 * se
    )


def test_the_seed_and_names_are_recorded():
    frame = pd.DataFrame({"a": [1.0, 2, 4], "b": [0, 5, 6]})
    result = gd.boot(frame, "mean", 30)
    assert_same(gd.boot(frame, "mean", 30, seed=result.seed).t, result.t)
    assert result.names == ("a", "b") == tuple(result.to_frame().index)
    assert_same(result.counts(4), np.bincount(result.indices(4), minlength=3))


def test_scratch_does_not_grow_with_rows_or_replicates():
    x = np.random.default_rng(0).random(6_000_000, np.float32)
    assert peak_bytes(lambda: gd.boot(x, "var", 20, seed=0)) < 32e6


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gd.boot([1, 2], "mode", 9), ValueError, "statistic must be .*'mean'"),
        (lambda: gd.boot([1, 2], "mean", 0), ValueError, "R must be from 1"),
        (lambda: gd.boot([1, 2], "mean", 9.5), TypeError, "R must be an integer"),
        (lambda: gd.boot([1, 2], "mean", 9).indices(9), ValueError, "r must be from 0 to 8"),
        (lambda: gd.boot([1, 2], "mean", 9).ci("perc", 95), ValueError, "conf must be between 0 and 1"),
        (lambda: gd.boot([1, 1e200], "var", 9), ValueError, "too large"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.backends
def test_many_small_shards_give_the_replicates_of_one():
    x, strata = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 3
    statistics = [gd.stats.mean(), gd.stats.median(1)]
    many = gd.boot(gd.asarray(x, 150), statistics, 20, strata=gd.asarray(strata, 100), seed=1)
    assert_same(many.t, gd.boot(x, statistics, 20, strata=strata, seed=1).t, atol=1e-15)


@pytest.mark.parametrize(("name", "columns"), [("mean", 50), ("var", 50), ("corr", 11)])
def test_the_influence_on_many_outputs_is_that_on_each(name, columns):
    x = np.random.default_rng(0).exponential(size=(40, columns)) + 99 * (np.arange(columns) % 2)
    together = gd.boot(x, name, 2, seed=0).influence()[:, -1]
    assert_same(together, gd.boot(x[:, -2:], name, 2, seed=0).influence()[:, -1], rtol=1e-10, atol=1e-13)


def test_columns_read_in_place_give_the_bits_of_a_copy():
    x = np.random.default_rng(0).normal(size=3001)[1:].reshape(-1, 3)
    found = [gd.boot(each, "mean", 20, "poisson", seed=0) for each in (x, np.asfortranarray(x))]
    assert_same(*(np.vstack([each.t0, each.t, each.acceleration]) for each in found))
