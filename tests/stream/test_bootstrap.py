import pickle
import warnings

import numpy as np
import pytest

import gpudds as gd
from gpudds.stream import Bootstrap
from tests.resample.plain import MOMENTS, skewed
from tests.stream.support import fed
from tests.support import assert_same

STATISTICS = {
    **{name: statistic for name, (statistic, _) in MOMENTS.items()},
    "list": [gd.stats.var(2, ddof=0), gd.stats.mean(weights=2), gd.stats.lm(1)],
}


def merged_pieces(data, statistic, size, count=40):
    """A sketch for each piece, so that none waits for the next."""
    total = Bootstrap(statistic, count, 1)
    for start in range(0, len(data), size):
        total.merge(Bootstrap(statistic, count, 1, start).update(data[start : start + size]))
    return total


def plain_replicates(data, function, count=40):
    draws = gd.boot(np.zeros(len(data)), "sum", count, sim="poisson", seed=1)
    return np.array([function(data.repeat(draws.counts(r), axis=0)) for r in range(count)])


@pytest.mark.parametrize("name", STATISTICS)
def test_it_is_the_poisson_bootstrap_of_all_rows(name, small_tiles):
    data = skewed(150)
    whole = gd.boot(data, STATISTICS[name], 40, sim="poisson", seed=1)
    streamed = fed(Bootstrap(STATISTICS[name], 40, 1), np.split(data, [1, 4, 100]))
    for result in (streamed.result(), merged_pieces(data, STATISTICS[name], 2).result()):
        assert_same(np.vstack([result.t0, result.t]), np.vstack([whole.t0, whole.t]), rtol=1e-9)
        assert_same(result.acceleration, whole.acceleration, rtol=1e-6, atol=1e-9)
        assert_same(result.ci(conf=0.5).high, whole.ci(conf=0.5).high, rtol=1e-6)
        assert (result.names, result.seed) == (whole.names, 1)


def test_a_long_stream_estimates_the_acceleration():
    data = skewed(30_000)[:, 2]
    whole = gd.boot(data, "mean", 5, sim="poisson", seed=1)
    one, other = (fed(Bootstrap("mean", 5, 1), np.split(data, parts)).result() for parts in (2, 30))
    assert_same(other.t, whole.t, rtol=1e-13)
    assert_same(one.acceleration, other.acceleration)
    assert_same(one.acceleration, whole.acceleration, rtol=0.2)


@pytest.mark.parametrize("size", [1, 2, 101])
@pytest.mark.parametrize("name", ["mean", "std", "cov", "lm", "pca"])
def test_replicates_that_miss_an_outlier_are_right(name, size):
    data = skewed(101)
    data[1, 1] = 1e9
    statistic, plain = MOMENTS[name]
    missed = plain_replicates(data, lambda x: x.max() < 1e9)
    assert missed.any()
    found = merged_pieces(data, statistic, size).result().t
    assert_same(found[missed], plain_replicates(data, plain)[missed], rtol=1e-10)


@pytest.mark.parametrize("size", [3, 120])
def test_nearly_collinear_timestamps_keep_their_digits(size):
    data = skewed(120)
    data[:, 2] = data[:, 1] + 1e-5 * data[:, 2]
    data[:, 1:] += 1e6

    def plain(x):
        x = x - x[0]
        return np.linalg.lstsq(x[:, 1:] - x[:, 1:].mean(axis=0), x[:, 0] - x[:, 0].mean())[0]

    found = merged_pieces(data, gd.stats.lm(0), size).result().t[:, 1:]
    assert_same(found, plain_replicates(data, plain), rtol=1e-8)


def test_a_rare_dummy_is_aliased_in_some_replicates():
    data = skewed(60)
    data[:, 1] = np.arange(60) == 33
    with pytest.raises(ValueError, match="column 1 is constant"):
        Bootstrap(gd.stats.lm(0), 40, 1).update(data[:20]).result()
    with pytest.warns(gd.BootWarning):
        whole = gd.boot(data, gd.stats.lm(0), 40, sim="poisson", seed=1)
    with pytest.warns(gd.BootWarning):
        result = merged_pieces(data, gd.stats.lm(0), 20).result()
    assert result.n_failed == whole.n_failed
    assert_same(result.t, whole.t, rtol=1e-9)


def test_constant_data_and_empty_replicates():
    result = fed(Bootstrap(["mean", "std"], 40, 1), [[0.1] * 20, [0.1] * 15]).result()
    assert (result.t == [0.1, 0]).all()
    with warnings.catch_warnings(action="ignore", category=gd.BootWarning):
        whole = gd.boot([1.0, 3.0], ["mean", "sum", "var"], 40, sim="poisson", seed=1)
        result = Bootstrap(["mean", "sum", "var"], 40, 1).update([1.0, 3.0]).result()
    assert np.isnan(result.t).any()
    assert_same(result.t, whole.t, atol=1e-14)


def test_positions_merge_in_any_order_but_must_not_overlap():
    data = skewed(90)
    a, b, c = (Bootstrap("mean", 9, 1, start).update(data[start : start + 30]) for start in (0, 30, 60))
    c.merge(a)
    with pytest.raises(ValueError, match="positions 25 to 29"):
        c.merge(Bootstrap("mean", 9, 1, 25).update(data[25:40]))
    with pytest.raises(ValueError, match="positions 30 to 59"):
        b.merge(b)
    for unlike in (Bootstrap("mean", 9, 2, 30), Bootstrap("var", 9, 1, 30), Bootstrap("mean", 8, 1, 30)):
        with pytest.raises(ValueError, match="must have the same"):
            c.merge(unlike)
    assert (c.merge(b).position, c.count) == (90, 90)
    assert_same(c.result().t, Bootstrap("mean", 9, 1).update(data).result().t, rtol=1e-13)


def test_tables_go_by_name_and_may_have_text():
    frame = pytest.importorskip("pandas").DataFrame(skewed(50), columns=["y", "a", "b"]).assign(note="text")
    statistic = [gd.stats.lm("y ~ b + a + b"), gd.stats.ratio("a", "b")]
    result = fed(Bootstrap(statistic, 9, 1), [frame[:1], frame[1:][["b", "note", "a", "y"]]]).result()
    whole = gd.boot(frame, statistic, 9, sim="poisson", seed=1)
    assert result.names == whole.names
    assert_same(result.t, whole.t, rtol=1e-10)


def test_a_pickled_result_keeps_its_acceleration_but_no_rows():
    result = Bootstrap("mean", 9, 1).update(skewed(5000)).result()
    stored = pickle.dumps(result)
    assert len(stored) < 3000
    assert_same(pickle.loads(stored).acceleration, result.acceleration)


def test_a_drawn_seed_is_recorded():
    first = Bootstrap("mean", 9).update(skewed(50))
    assert_same(Bootstrap("mean", 9, first.seed).update(skewed(50)).result().t, first.result().t)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bootstrap("median", 9), "more than moments"),
        (lambda: Bootstrap(gd.stats.lm("y ~ C(a)"), 9), "only formulas like"),
        (lambda: Bootstrap(gd.stats.lm("y + a ~ b"), 9), "only formulas like"),
        (lambda: Bootstrap("mean", 0), "R must be"),
        (lambda: Bootstrap("mean", 9, start=-1), "start must be"),
        (lambda: Bootstrap("mean", 9).update([1.0]).result(), "at least 2"),
        (lambda: Bootstrap("corr", 9).update([1.0, 2.0]), "at least 2 columns"),
        (lambda: Bootstrap("cov", 10**6).update(np.ones((2, 50))), "the limit is"),
        (lambda: Bootstrap("mean", 9).update([1.0]).update([2.0, np.inf]), "infinite value"),
        (lambda: Bootstrap("var", 9).update([1.0]).update([1e200, -1e200]), "too large"),
        (lambda: Bootstrap(gd.stats.mean(0, 1), 9).update([[1, 1]]).update([[1, -1]]), "negative at row 0"),
        (lambda: Bootstrap("mean", 9, 1).update(skewed(50)).result().ci("stud"), "does not keep its rows"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
