import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import estimator_checks

import gpudds as gd
from gpudds.containers.frames import FrameRows
from gpudds.containers.lazy import LazyRows
from gpudds.containers.weights import map_pairs
from gpudds.models.kmeans import assigning, lloyd, starts
from gpudds.models.kmeans.assigning import LabelledShard, Step
from gpudds.resample import sharing
from gpudds.runtime import tiles
from gpudds.summaries.weighted import Weighted
from tests.models.kmeans_checks import blobs, plain_lloyd, squares
from tests.support import assert_same, layouts, peak_bytes

X = blobs(600, 5, 6)


@pytest.fixture
def in_rounds(monkeypatch):
    """Small inputs take the routes of large ones."""
    monkeypatch.setattr(starts, "GATHERED_VALUES", 0)
    monkeypatch.setattr(lloyd, "KEPT_VALUES", 0)


def assert_same_model(fit, expected):
    assert fit.n_iter_ == expected.n_iter_
    assert_same(fit.labels_, expected.labels_)
    assert_same(fit.cluster_centers_, expected.cluster_centers_, 1e-12, 1e-12)
    assert fit.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)


@estimator_checks.parametrize_with_checks([gd.KMeans(), gd.KMeans(2, n_init=2, nan_policy="omit")])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_of_output():
    estimator_checks.check_set_output_transform_pandas("KMeans", gd.KMeans())
    estimator_checks.check_transformer_get_feature_names_out_pandas("KMeans", gd.KMeans())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"tol": 0}, {"tol": 0.02}, {"max_iter": 1}, {"max_iter": 3}], ids=str
)
def test_equals_scikit_learn(options, weighted):
    weights = np.random.default_rng(0).random(len(X)) * (np.arange(len(X)) % 7 > 0) if weighted else None
    fit, expected = (
        kind(6, init=X[:6], n_init=1, **options).fit(X, sample_weight=weights)
        for kind in (gd.KMeans, cluster.KMeans)
    )
    assert_same_model(fit, expected)
    assert_same(fit.predict(2 * X), expected.predict(2 * X))
    assert_same(fit.transform(2 * X), expected.transform(2 * X), 1e-12)
    assert fit.score(X, sample_weight=weights) == pytest.approx(-expected.inertia_, rel=1e-12)


def test_equals_r_on_iris():
    """R 4's kmeans(iris[, 1:4], iris[c(1, 51, 101), 1:4], algorithm = "Lloyd")."""
    iris = load_iris().data
    fit = gd.KMeans(3, init=iris[[0, 50, 100]], tol=0).fit(iris)
    assert_same(fit.cluster_sizes_, [50, 62, 38])
    assert_same(fit.within_ss_, [15.151, 39.8209677419355, 23.8794736842105], 1e-13)
    assert_same([fit.between_ss_, fit.total_ss_], [602.519158573854, 681.3706], 1e-13)


@pytest.mark.parametrize("max_iter", [1, 300])
def test_sums_of_squares(max_iter):
    weights = np.arange(len(X)) % 3
    fit = gd.KMeans(6, max_iter=max_iter, random_state=0).fit(X + 1e6, sample_weight=weights)
    shifted, centres = (X + 1e6) - 1e6, fit.cluster_centers_ - 1e6
    assert_same(fit.cluster_sizes_, np.bincount(fit.labels_, weights))
    assert_same(
        fit.within_ss_, np.bincount(fit.labels_, weights * squares(shifted, centres).min(axis=1)), 1e-12
    )
    total = weights @ ((shifted - np.average(shifted, 0, weights)) ** 2).sum(axis=1)
    assert_same([fit.total_ss_, fit.between_ss_], [total, total - fit.inertia_], 1e-12)


@pytest.mark.parametrize(
    "x",
    [
        blobs(3000, 2, 9),
        blobs(700, 33, 9),
        blobs(900, 3, 9) * [1e5, 1, 1e-5] + [1.7e9, 0, 0],
        np.exp(3 * blobs(900, 7, 9)),
        blobs(900, 4, 9) * 1e100,
        blobs(900, 4, 9) * 1e-100,
    ],
    ids=["narrow", "wide", "mixed units", "heavy tails", "huge", "tiny"],
)
def test_bounds_change_no_step(x, small_tiles, in_rounds):
    fit = gd.KMeans(9, init=x[:9], max_iter=40, tol=0).fit(x)
    centres, labels = plain_lloyd(x, x[:9], fit.n_iter_)
    assert_same(fit.labels_, labels.astype(np.int32))
    assert_same(fit.cluster_centers_ / np.abs(x).max(axis=0), centres / np.abs(x).max(axis=0), atol=1e-14)
    assert fit.inertia_ == pytest.approx(squares(x, fit.cluster_centers_).min(axis=1).sum(), rel=1e-12, abs=0)


@pytest.mark.backends
@pytest.mark.parametrize("init", ["k-means||", "random"])
def test_one_model_on_any_layout(init, in_rounds):
    weights = np.random.default_rng(1).random(len(X))
    make = partial(gd.KMeans, 6, init=init, n_init=2, max_iter=4, random_state=3)
    expected = make().fit(gd.asarray(X, 1), sample_weight=weights)
    for shards in layouts(len(X))[2:4]:
        x = gd.asarray(X, shards)
        fit = make().fit(x, sample_weight=weights)
        assert_same_model(fit, expected)
        assert fit.labels_.shard_sizes == fit.predict(x).shard_sizes == x.shard_sizes
    assert_same(fit.predict(x), expected.labels_)
    assert_same(fit.transform(x), np.sqrt(squares(X, fit.cluster_centers_)), 1e-14)


@pytest.mark.parametrize("seed", range(6))
def test_ties_do_not_depend_on_the_layout(seed, in_rounds, small_tiles):
    grid = np.random.default_rng(seed).integers(0, 5, (300, 2))
    fits = [gd.KMeans(7, random_state=seed).fit(gd.asarray(grid, shards)) for shards in [*layouts(300), 100]]
    for fit in fits[1:]:
        assert_same_model(fit, fits[0])


def test_the_bits_do_not_depend_on_the_workers(in_rounds):
    found = []
    for workers in (1, 4):
        with gd.use_backend("threads", workers=workers):
            found.append(gd.KMeans(6, random_state=0).fit(gd.asarray(X, 7)).cluster_centers_)
    assert_same(*found)


@pytest.mark.parametrize("rounds", [False, True])
def test_starts_find_small_distant_clusters(rounds, request):
    if rounds:
        request.getfixturevalue("in_rounds")
    sizes = [900, 300, 40, 10, 5, 3, 2, 1]
    x = np.random.default_rng(0).standard_normal((sum(sizes), 8)) + 300 * np.eye(8).repeat(sizes, axis=0)
    for seed in range(5):
        assert sorted(gd.KMeans(8, random_state=seed).fit(x).cluster_sizes_, reverse=True) == sizes


def test_random_starts_go_by_weight():
    shards = gd.asarray(np.arange(4.0)[:, None], 2).sharded
    weights = gd.asarray(np.array([1.0, 0.0, 2.0, 5.0]), 2).sharded
    draws = starts.Starts(map_pairs(Weighted, shards, weights), 1, 1, 0, id)
    counts = np.bincount([int(draws.random(start)[0, 0]) for start in range(400)], minlength=4)
    assert counts[1] == 0
    assert_same(counts / 400, [1 / 8, 0, 2 / 8, 5 / 8], atol=0.07)


def test_a_drawn_seed_is_recorded():
    fit = gd.KMeans(9, max_iter=1).fit(X)
    assert_same_model(gd.KMeans(9, max_iter=1, random_state=fit.seed_).fit(X), fit)


def test_one_cluster_and_one_weight():
    fits = [gd.KMeans(1).fit(X[:n], sample_weight=2) for n in range(50, 60)]
    assert all(0 <= fit.between_ss_ < 1e-20 for fit in fits)
    assert fits[0].cluster_sizes_.tolist() == [100]


def test_more_starts_keep_the_best():
    fits = [gd.KMeans(12, init="random", n_init=n, random_state=1).fit(X) for n in (1, 3, "auto")]
    assert fits[0].inertia_ >= fits[1].inertia_ >= fits[2].inertia_
    assert fits[0].inertia_ > fits[2].inertia_
    for fit in fits:
        assert_same(fit.labels_, fit.predict(X))


def test_init_may_be_a_function_or_a_table():
    expected = gd.KMeans(4, init=X[:4]).fit(X)
    frame = pd.DataFrame(X, columns=list("abcde"))
    assert_same_model(gd.KMeans(4, init=lambda x, k, random_state: x[:k]).fit(X), expected)
    assert_same_model(gd.KMeans(4, init=frame[list("edcba")][:4]).fit(frame), expected)
    for kind in (gd.asarray, gd.dframe):
        assert_same_model(gd.KMeans(4, init=kind(frame[list("edcba")][:4])).fit(frame), expected)


@pytest.mark.backends
def test_an_empty_cluster_takes_the_furthest_row():
    init = np.vstack([X[:3], np.full(5, 1e3)])
    for max_iter in (1, 5):
        fit = gd.KMeans(4, init=init, max_iter=max_iter).fit(gd.asarray(X, 3))
        assert_same_model(fit, cluster.KMeans(4, init=init, n_init=1, max_iter=max_iter).fit(X))


def test_every_cluster_is_filled_from_identical_centres():
    assert gd.KMeans(9, init=np.zeros((9, 5))).fit(X).cluster_sizes_.all()


@pytest.mark.parametrize("init", ["k-means||", "random"])
def test_too_few_distinct_rows_warn(init, in_rounds):
    x = np.array([[0.1, 0.7], [0.3, 0.9]]).repeat([70, 33], axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        fit = gd.KMeans(4, init=init, tol=0, random_state=0).fit(x)
    assert fit.inertia_ == 0
    assert fit.n_iter_ < 10


def test_an_outlier_that_leaves_takes_no_digits_with_it():
    x = np.vstack([X, np.full(5, 1e15)])
    fit = gd.KMeans(2, init=X[:2], tol=0).fit(x)
    rest = fit.cluster_sizes_.argmax()
    assert_same(fit.cluster_centers_[rest], X.mean(axis=0), atol=1e-14)
    assert fit.inertia_ == pytest.approx(len(X) * X.var(axis=0).sum(), rel=1e-13)


@pytest.mark.backends
def test_a_shard_may_have_fewer_rows_than_clusters(in_rounds):
    fit = gd.KMeans(5, random_state=0).fit(gd.asarray(X[:100], (2, 98)))
    assert_same_model(fit, gd.KMeans(5, random_state=0).fit(X[:100]))
    with pytest.raises(ValueError, match="n_samples=3 should be >= n_clusters=5"):
        gd.KMeans(5).fit(gd.asarray(X[:3], 2))


@pytest.mark.parametrize("seed", range(4))
def test_float32_far_from_zero(seed):
    fit = gd.KMeans(2, random_state=seed).fit(np.float32([[10000], [10001], [10010], [10011]]))
    assert sorted(fit.cluster_centers_[:, 0]) == [10000.5, 10010.5]
    assert fit.inertia_ == 1


def test_tables_and_files(tmp_path, small_tiles, in_rounds):
    expected = gd.KMeans(6, random_state=0).fit(X)
    frame = pd.DataFrame(X, columns=list("abcde"))
    np.save(tmp_path / "x.npy", X)
    for x in (gd.load(tmp_path / "x.npy"), gd.asarray(X, 2, axis=1), X.tolist(), gd.dframe(frame), frame):
        assert_same_model(fit := gd.KMeans(6, random_state=0).fit(x), expected)
    assert isinstance(fit.labels_, np.ndarray)
    assert_same(fit.predict(frame[list("edcba")]), expected.labels_)


@pytest.mark.backends
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_tables_columns_are_read_in_place(library, in_rounds, small_tiles, monkeypatch):
    module, weights = pytest.importorskip(library), np.arange(len(X)) % 3
    columns = {code: (9 * X[:, j] + 99).astype(code) for j, code in enumerate(["f8", "i8", "f4", "u1", "i2"])}
    table = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    make = partial(gd.KMeans, 4, max_iter=3, random_state=0)
    expected = make().fit(np.column_stack(list(columns.values())), sample_weight=weights)
    monkeypatch.delattr(FrameRows, "__array__")
    assert_same_model(make().fit(table, sample_weight=weights), expected)


@pytest.mark.backends
def test_a_distributed_frame_is_not_copied(in_rounds, small_tiles, monkeypatch):
    pa, weights = pytest.importorskip("pyarrow"), np.arange(len(X)) % 3
    whole = np.round(9 * X[:, 0])
    columns = {"a": [whole.astype("i2")], "b": [X[:50, 1], X[50:, 1]], "c": [X[:400, 2], X[400:, 2]]}
    frame = gd.dframe(pa.table({name: pa.chunked_array(v) for name, v in columns.items()}), (100, 500))
    make = partial(gd.KMeans, 4, max_iter=3, random_state=0)
    expected = make().fit(np.column_stack([whole, X[:, 1:3]]), sample_weight=weights)
    monkeypatch.delattr(LazyRows, "__array__")
    assert_same_model(make().fit(frame, sample_weight=weights), expected)


def test_a_table_in_chunks_or_with_gaps(in_rounds):
    pa = pytest.importorskip("pyarrow")
    chunked = pa.table(
        {name: pa.chunked_array([v[:50], v[50:]]) for name, v in zip("abcde", X.T, strict=True)}
    )
    assert_same_model(gd.KMeans(3, init=X[:3]).fit(chunked), gd.KMeans(3, init=X[:3]).fit(X))
    for table in (pa.table({"a": [1, 2, None], "b": [1, 2, 3]}), pd.DataFrame({"a": [1, 2, np.nan]})):
        with pytest.raises(ValueError, match="row 2, column 'a'"):
            gd.KMeans(2).fit(table)


def test_missing_values():
    x = X.copy()
    x[[7, 400], 2] = np.nan
    for init in ("k-means||", "random", X[:3]):
        with pytest.raises(ValueError, match=r"missing value \(NaN\) at row 7, column 2"):
            gd.KMeans(3, init=init).fit(x)
    fit, expected = (gd.KMeans(3, random_state=0, nan_policy=policy) for policy in ("omit", "raise"))
    fit.fit(x), expected.fit(np.delete(X, [7, 400], axis=0))
    assert fit.n_dropped == 2
    assert_same(fit.cluster_centers_, expected.cluster_centers_, 1e-13)
    assert_same(fit.labels_, np.insert(expected.labels_, [7, 399], -1))
    for method in (expected.predict, expected.transform, expected.score):
        with pytest.raises(ValueError, match="row 7, column 2"):
            method(x)
    x[9, 1] = np.inf
    with pytest.raises(ValueError, match=r"infinite value \(inf\) at row 9"):
        fit.predict(x)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"n_clusters": 0}, [X], "n_clusters must be at least 1"),
        ({"init": "best"}, [X], "init must be one of"),
        ({"init": X[:3]}, [X], r"\(8, 5\), but its shape is \(3, 5\)"),
        ({"init": X[:8] * np.nan}, [X], "init has a missing"),
        ({"n_init": 0}, [X], "n_init"),
        ({"tol": -1}, [X], "tol must be"),
        ({}, [X, None, np.ones(3)], "weights has 3 rows, but the data has 600"),
        ({}, [X, None, -np.ones(600)], "at least 0"),
        ({}, [X * 1e200], "too large"),
        ({}, [X * 1e-200], "too small"),
    ],
)
def test_bad_input(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        gd.KMeans(**options).fit(*arguments)


@pytest.mark.backends
def test_a_pickle_leaves_sharded_labels_behind():
    x = gd.asarray(X, 3)
    fit = gd.KMeans(3, init=x[:3], max_iter=2).fit(x)
    loaded = pickle.loads(pickle.dumps(fit))
    assert type(loaded.init) is np.ndarray
    assert not hasattr(loaded, "labels_")
    assert_same(loaded.predict(X), fit.labels_)


def test_a_step_can_be_repeated_or_start_from_lost_labels():
    step = Step(X[3:6], X[:3], np.full(3, 1e3))
    shard = LabelledShard(False, X, 0)
    shard.take(Step(X[:3]))
    first = shard.take(step)
    for again in (shard.take(step), LabelledShard(False, X, 0).take(step)):
        assert again.moved == first.moved > 0
        assert_same(again.totals, first.totals)


def test_a_step_that_was_interrupted_is_run_again(in_rounds, small_tiles, monkeypatch):
    """Each step fails once, after it has changed its second tile's labels and bounds."""
    expected, take, assign = gd.KMeans(6, init=X[:6]).fit(X), LabelledShard.take, assigning.assign
    calls = []

    def failing(*arguments, **options):
        calls.append(assign(*arguments, **options))
        if len(calls) == 2:
            raise MemoryError
        return calls[-1]

    def twice(shard, step):
        calls.clear()
        with pytest.raises(MemoryError):
            take(shard, step)
        return take(shard, step)

    monkeypatch.setattr(assigning, "assign", failing)
    monkeypatch.setattr(LabelledShard, "take", twice)
    with gd.use_backend("threads", workers=1):
        assert_same_model(gd.KMeans(6, init=X[:6]).fit(X), expected)


def test_progress(monkeypatch, capsys):
    gd.KMeans(3, verbose=1).fit(X)
    printed = capsys.readouterr()
    assert printed.out.startswith("Iteration 0, inertia ")
    assert not printed.err
    monkeypatch.setattr(sharing, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sharing, "_is_watched", lambda: True)
    gd.KMeans(3).fit(X)
    assert "passes" in capsys.readouterr().err


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("i2", "F")])
def test_scratch_is_a_few_values_a_row(dtype, order, monkeypatch):
    monkeypatch.setitem(tiles.SCRATCH_BYTES, "cpu", 1 << 16)
    x = np.asarray(10 * blobs(40_000, 40, 5), dtype, order)
    with gd.use_backend("threads", workers=1, device="cpu"):
        assert peak_bytes(lambda: gd.KMeans(30, max_iter=3, random_state=0).fit(x)) < 32 * len(x)
