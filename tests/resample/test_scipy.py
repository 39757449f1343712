"""`gd.bootstrap` beside `scipy.stats.bootstrap`."""

import pickle
import threading
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpudds as gd
from gpudds.resample import batched, sharing
from gpudds_kernels import resampling
from gpudds_kernels.cpu.indices import _rows_by_block
from tests.support import assert_same, layouts, peak_bytes

RNG = np.random.default_rng(0)
A, B, C = RNG.exponential(size=41), RNG.exponential(size=28), RNG.normal(size=41)
CUBE = RNG.exponential(size=(3, 25, 2))
FUSED = [np.mean, np.median, np.var, np.std]


def difference(x, y, axis):
    return x.mean(axis) - np.std(y, axis)


def two_outputs(x, axis):
    return np.stack([x.mean(axis), x.std(axis)])


CASES = {
    **{f"{f.__name__} of {n}": ((A[:n],), f, {}) for f in FUSED for n in (40, 41)},
    **{f"{f.__name__} of a cube": ((CUBE,), f, {"axis": 1}) for f in FUSED},
    **{f"{f.__name__} with ties": ((np.round(3 * A).astype(int),), f, {}) for f in (np.mean, np.var, np.std)},
    "last axis": ((CUBE[:, :, 0],), np.std, {"axis": -1}),
    "a function": ((A,), stats.skew, {"batch": 77}),
    "a series": ((pd.Series(A),), np.std, {}),
    "two samples": ((A, list(B)), difference, {}),
    "three, one by one": ((A, B, C), lambda x, y, z: x.mean() * y.var() + z.mean(), {}),
    "paired": ((A, C), difference, {"paired": True}),
    "paired, one by one": ((A, C), lambda x, y: np.corrcoef(x, y)[0, 1], {"paired": True}),
    "broadcast": ((CUBE, B[:, None]), difference, {"axis": 1}),
    "paired cube": ((CUBE, CUBE[:1] ** 2), difference, {"axis": -2, "paired": True}),
    "two outputs": ((CUBE,), two_outputs, {"axis": 1}),
    "slices one by one": ((CUBE, B[:, None]), lambda x, y: [x.mean(), x.std() / y.mean()], {"axis": 1}),
    "declared vectorized": ((A,), lambda x, **given: np.std(x, **given), {"vectorized": True}),
    "text": ((np.array(list("abracadabra" * 3)),), lambda x, axis: (x == "a").mean(axis), {}),
}


def assert_same_result(actual, expected):
    found, wanted = (
        (*each.confidence_interval, each.standard_error, each.bootstrap_distribution)
        for each in (actual, expected)
    )
    for ours, theirs in zip(found, wanted, strict=True):
        assert type(ours) is type(theirs[()])  # Older SciPy gives an infinite end as a 0-d array.
        assert_same(ours, theirs, rtol=1e-10)


@pytest.mark.parametrize("case", CASES)
def test_scipys_intervals_on_the_same_distribution(case):
    data, statistic, options = CASES[case]
    ours = gd.bootstrap(data, statistic, n_resamples=200, rng=1, **options)
    theirs = stats.bootstrap(data, statistic, n_resamples=200, rng=1, **options)
    assert ours.bootstrap_distribution.shape == theirs.bootstrap_distribution.shape
    assert_same(ours.standard_error, theirs.standard_error, rtol=0.5)
    assert_same_result(
        ours, stats.bootstrap(data, statistic, n_resamples=0, bootstrap_result=ours, **options)
    )
    methods = ["BCa", "bca", "basic", "basic", "percentile"]
    for method, alternative in zip(
        methods, ["two-sided", "less", "two-sided", "Greater", "less"], strict=True
    ):
        again = {"method": method, "alternative": alternative, "confidence_level": 0.9, **options}
        results = [
            each.bootstrap(data, statistic, n_resamples=0, bootstrap_result=theirs, **again)
            for each in (gd, stats)
        ]
        assert_same_result(*results)


@pytest.mark.parametrize("n", [2, 3, 7, 30, 63, 100, 255, 1025, 5000])
def test_resamples_are_the_engines_draws(n):
    offsets, key, numbers = np.array([0, n]), (3, 4), np.arange(5, 305)
    indices, counts = resampling.ordinary_indices(offsets, key, numbers), np.empty((300, n))
    resampling.fill_counts(counts, np.arange(n), n, key, numbers)
    assert_same([np.bincount(row, minlength=n) for row in indices], counts.astype(np.int64))
    # One replicate alone takes the scalar sampler and the plain shuffle.
    for r, row in enumerate(indices):
        alone = _rows_by_block(offsets, key, numbers[r : r + 1])[0]
        resampling.shuffle_runs(alone, offsets, key, numbers[r : r + 1])
        assert alone.tolist() == row.tolist()
    items, out = np.arange(n) ** 2, np.empty_like(indices)
    resampling.fill_resamples(out, items, key, numbers)
    assert_same(out, items[indices])


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", "i1", "O"])
def test_every_route_makes_the_same_draws(dtype, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_VALUES_PER_THREAD", 8)
    monkeypatch.setattr(batched, "BATCH_VALUES", 500)
    x, run = np.round(9 * A).astype(dtype), partial(gd.bootstrap, n_resamples=50, method="percentile", rng=3)
    expected = gd.boot(x.astype(float), lambda d, i: d[i[7]], 50, seed=3).t[:, 0]
    results = [run((x,), lambda x, axis: x[..., 7], batch=batch) for batch in (None, 1, 7, 1000)]
    results += [run((x,), lambda x: x[7]), run((C, x), lambda c, x: x[7], paired=True)]
    for result in results:
        assert_same(result.bootstrap_distribution, expected)
    assert_same(run((np.c_[C, x, C],), lambda x, axis: x[..., 7]).bootstrap_distribution[1], expected)
    plain = run((x,), lambda x: x.astype(float).var())
    assert_same(run((x.astype(float),), np.var).bootstrap_distribution, plain.bootstrap_distribution, 1e-12)


def test_samples_are_drawn_apart_as_strata_are():
    result = gd.bootstrap((A, A), lambda x, y, axis: x.mean(axis) - y.mean(axis), n_resamples=300, rng=5)
    compared = gd.boot(np.r_[A, A], gd.stats.compare("mean", [0] * 41 + [1] * 41, 1), 300, seed=5)
    assert_same(result.bootstrap_distribution, compared.t[:, 0], atol=1e-13)


@pytest.mark.backends
@pytest.mark.parametrize("statistic", FUSED)
def test_numpys_statistics_leave_shards_where_they_are(statistic, monkeypatch):
    monkeypatch.delattr(gd.DArray, "collect")
    run = partial(gd.bootstrap, statistic=statistic, n_resamples=200, rng=0)
    for shards in layouts(41)[1:4]:
        assert_same_result(run((gd.asarray(A, shards),)), run((A,)))
    assert_same_result(run((gd.asarray(CUBE, 2),), axis=1), run((CUBE,), axis=1))


@pytest.mark.backends
@pytest.mark.parametrize("vectorized", [True, False])
def test_a_dear_function_is_divided_among_processes(vectorized, shared, backend):
    def statistic(x, y, axis=-1):
        return np.stack([difference(x, y, axis), np.full(x.shape[:-1], id(marker) != home)])

    marker = []
    home, options = id(marker), {"n_resamples": 50, "batch": 7, "rng": 0, "method": "percentile"}
    with gd.use_backend("threads", workers=1):
        expected = gd.bootstrap((A, B), difference, **options).bootstrap_distribution
    found, elsewhere = gd.bootstrap(
        (gd.asarray(A, 2), B), statistic, vectorized=vectorized, **options
    ).bootstrap_distribution
    assert_same(found, expected, rtol=1e-13)
    assert elsewhere.any() or backend.workers == 1


def test_batches_are_bounded_private_and_in_the_callers_thread():
    x, sizes, threads = RNG.normal(size=20_000), set(), set()
    original = x.copy()

    def statistic(x, axis):
        sizes.add(x.size)
        threads.add(threading.get_ident())
        x *= 2
        return x.mean(axis)

    run = partial(gd.bootstrap, (x,), n_resamples=1000, rng=0)
    assert peak_bytes(lambda: run(statistic)) < 30e6
    assert (max(sizes) <= batched.BATCH_VALUES, threads) == (True, {threading.get_ident()})
    sizes.clear()
    doubled = run(statistic, batch=3).confidence_interval
    assert max(sizes) == 3 * len(x)
    assert_same(x, original)
    assert_same(np.divide(doubled, 2), run(np.mean).confidence_interval, atol=1e-5)


def test_a_grouped_jackknife_keeps_large_samples_linear():
    x, seen = np.sort(np.random.default_rng(1).lognormal(size=30_017)), []

    def variance(x, axis):
        seen.append(x.size // x.shape[-1])
        return x.var(axis)

    found = batched.Batched(variance, [x], False, True, None).acceleration((), 999)
    assert sum(seen) == 1000
    assert_same(found, gd.boot(x, "var", 1).acceleration, atol=2e-3)
    assert found > 0.03


def test_a_million_values_in_bounded_memory():
    x = np.random.default_rng(0).normal(size=1_000_000)
    assert peak_bytes(lambda: gd.bootstrap((x,), np.std, n_resamples=99)) < 60e6


@pytest.mark.parametrize(
    ("x", "statistic"),
    [
        ([1, 2, 3, 3, 3, 4, 5], np.median),
        ([10_000] * 35, np.mean),
        ([0.1] * 35, np.mean),
        ([0.1] * 35, np.std),
        (np.r_[-1.0, -1.0, A], np.min),
        (C - 5, lambda x, axis: x.mean(axis).clip(0)),
    ],
)
def test_where_bca_is_undefined_the_interval_is_the_percentile_one(x, statistic):
    with pytest.warns(stats.DegenerateDataWarning, match="BCa confidence interval cannot") as caught:
        result = gd.bootstrap((x,), statistic, rng=0)
    assert (isinstance(caught[0].message, gd.BootWarning), caught[0].filename) == (True, __file__)
    assert result.method == "percentile"
    assert_same_result(result, gd.bootstrap((x,), statistic, rng=0, method="percentile"))
    assert np.isfinite(result.confidence_interval).all()
    if len(set(x)) == 1:
        assert (result.standard_error, *result.confidence_interval) == (
            0,
            *[x[0] * (statistic is np.mean)] * 2,
        )


def test_one_undefined_output_leaves_the_others_alone():
    with pytest.warns(gd.BootWarning, match="1 of 2 outputs"):
        result = gd.bootstrap((np.c_[A, np.ones(41)],), np.mean, rng=0)
    alone = gd.bootstrap((A,), np.mean, rng=0)
    assert (result.method, alone.method) == ("mixed", "BCa")
    assert_same(np.array(result.confidence_interval)[:, 0], alone.confidence_interval, rtol=1e-12)


def test_an_outlier_and_missing_values():
    x = np.r_[C, 1e9]
    ours = gd.bootstrap((x,), np.std, n_resamples=300, rng=0)
    assert_same_result(ours, gd.bootstrap((x,), lambda x, axis: x.std(axis), n_resamples=300, rng=0))
    x[-1] = np.nan
    assert np.isfinite(gd.bootstrap((x,), np.nanmean, n_resamples=300).confidence_interval).all()
    with pytest.raises(ValueError, match=r"missing value .* row 41"):
        gd.bootstrap((x,), np.mean)
    with pytest.warns(stats.DegenerateDataWarning, match="of 300 resamples are not finite"):
        assert np.isnan(gd.bootstrap((x,), np.sum, n_resamples=300, method="basic").confidence_interval).all()
    with pytest.raises(ValueError, match="masked"):
        gd.bootstrap((np.ma.masked_invalid(x),), np.sum)


def test_seeds():
    def draws(**options):
        return gd.bootstrap((A,), np.mean, n_resamples=20, **options).bootstrap_distribution.tolist()

    for make in (int, np.random.default_rng, np.random.RandomState, np.random.SeedSequence, np.random.PCG64):
        assert draws(rng=make(1)) == draws(random_state=make(1)) != draws(rng=make(2))
    shared = np.random.default_rng(0)
    assert draws(rng=shared) != draws(rng=shared)
    legacy, state = np.random, np.random.get_bit_generator().state
    first = gd.bootstrap((A,), np.mean, n_resamples=20)
    assert draws() != first.bootstrap_distribution.tolist() == draws(rng=first.seed)
    legacy.get_bit_generator().state = state
    assert draws() == first.bootstrap_distribution.tolist()
    more = draws(rng=first.seed, bootstrap_result=pickle.loads(pickle.dumps(first)))
    assert (more[:20], len(set(more))) == (first.bootstrap_distribution.tolist(), 40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": ()}, "at least one sample"),
        ({"data": ([1],)}, "two or more observations"),
        ({"data": (A, B), "paired": True}, "same length along"),
        ({"data": (CUBE, CUBE[:2]), "axis": 1}, "incompatible for broadcasting"),
        ({"vectorized": "yes"}, "`vectorized` must be"),
        ({"paired": 2}, "`paired` must be"),
        ({"axis": 1.5}, "`axis` must be an integer"),
        ({"axis": 1}, "axis"),
        ({"confidence_level": "high"}, "could not convert"),
        ({"alternative": "both"}, "`alternative` must be one of"),
        ({"n_resamples": -1}, "non-negative integer"),
        ({"n_resamples": 10.5}, "non-negative integer"),
        ({"n_resamples": 0}, "must be positive"),
        ({"batch": 0}, "positive integer or None"),
        ({"method": "stud"}, "`method` must be in"),
        ({"bootstrap_result": 10}, "must have attribute"),
        ({"rng": 1, "random_state": 1}, "multiple values"),
        ({"rng": "one"}, "SeedSequence expects"),
    ],
)
def test_scipys_errors(options, message):
    options = {"data": (A,), "statistic": np.mean, **options}
    with pytest.raises((ValueError, TypeError), match=message) as theirs:
        stats.bootstrap(**options)
    with pytest.raises(ValueError if isinstance(theirs.value, ValueError) else TypeError, match=message):
        gd.bootstrap(**options)


def test_further_errors():
    for data, options, message in [
        (A, {}, r"as \(x,\)"),
        (1, {}, "sequence of samples"),
        ((A,), {"confidence_level": 95}, "from 0 to 1"),
        ((A,), {"bootstrap_result": gd.bootstrap((CUBE,), np.mean, method="basic")}, "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            gd.bootstrap(data, np.mean, **options)
    with pytest.raises(gd.StatisticError, match="last axis"):
        gd.bootstrap((A,), lambda x, axis: x.mean())


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_failure_names_its_replicate(vectorized):
    def fussy(x, axis=-1):
        if (x[..., 0] == A[5]).any():
            raise KeyError("five")
        return x.mean(axis)

    first = gd.boot(A, lambda d, i: i[0] == 5, 999, seed=4).t.argmax()
    with pytest.raises(gd.StatisticError, match=f"replicate {first} of seed 4: KeyError"):
        gd.bootstrap((A,), fussy, vectorized=vectorized, rng=4)


def test_coverage():
    samples = np.random.default_rng(2).normal(size=(400, 60))
    with warnings.catch_warnings(action="error"):
        low, high = gd.bootstrap((samples,), np.mean, axis=1, n_resamples=999, rng=0).confidence_interval
    assert 0.91 < np.mean((low < 0) & (high > 0)) < 0.975
