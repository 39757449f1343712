import numpy as np
import pandas as pd
import pytest

import gpudds as gd
from gpudds.bsp.mapping import map_keep
from gpudds.containers import layout
from gpudds.runtime import pickling, tiles
from gpudds.runtime.threads import ThreadsBackend
from tests.containers.surface_cases import MATRIX_CALLS, assert_matches, matrices
from tests.support import assert_same, centred, correlated, layouts, peak_bytes

A, B = matrices()


@pytest.mark.backends
@pytest.mark.parametrize("name", MATRIX_CALLS)
def test_calls(name):
    with np.errstate(all="ignore"):
        result = MATRIX_CALLS[name](gd.asarray(A, (4, 0, 9)), gd.asarray(B, (3, 1), axis=1))
        assert_matches(result, MATRIX_CALLS[name](A, B))


@pytest.mark.parametrize("name", MATRIX_CALLS)
def test_calls_on_many_tiny_shards(name, monkeypatch):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 24)
    x, y = gd.asarray(A, 40), gd.asarray(B, 37, axis=1)
    with np.errstate(all="ignore"):
        assert_matches(MATRIX_CALLS[name](x, y), MATRIX_CALLS[name](A, B))


def test_tiny_shards_are_worked_on_together_and_keep_their_layout(monkeypatch):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 500)
    a, sums = np.random.default_rng(0).standard_normal((500, 4)), []
    for workers in (1, 3):
        with gd.use_backend("threads", workers=workers, device="cpu"):
            x = gd.asarray(a, 100)
            assert layout.in_groups(x.sharded, x.size).sizes == (250, 250)
            for result in (x + 1, x.cumsum(0), np.sort(x, 0), np.sort(x[:, 0])):
                assert result.shard_sizes == x.shard_sizes
            sums.append(x.sum(axis=0))
    assert_same(*sums)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("dtype", ["f8", "f4", "u8"])
def test_long_argsorts_are_stable(axis, dtype):
    a = np.random.default_rng(0).integers(0, 30, (300, 40)).astype(dtype)
    if a.dtype.kind == "f":
        a = np.where(a == 3, np.nan, np.where(a == 4, -0.0, a))
    for values in (a, np.random.default_rng(0).permutation(a.size).reshape(a.shape).astype(dtype)):
        assert_matches(np.argsort(gd.asarray(values, 2), axis), np.argsort(values, axis, kind="stable"))


@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray, lambda a: a[:, ::2], np.float32])
def test_long_square_roots_have_numpys_bits_and_warnings(view):
    with gd.use_backend("threads", workers=1, device="cpu"):
        a = view(np.random.default_rng(0).random((70_000, 8)))
        a[-1, :4] = np.inf, np.nan, 0.0, -0.0
        assert np.sqrt(gd.asarray(a)).collect().tobytes() == np.sqrt(a).tobytes()
        with pytest.warns(RuntimeWarning, match="invalid value encountered in sqrt"):
            np.sqrt(gd.asarray(a - 0.5))


def test_results_share_no_memory_with_the_callers_array():
    a = A.copy()
    x = gd.asarray(a, 1)
    results = (
        x.copy(),
        x.astype(float),
        x.round(),
        x.astype(int).round(),
        np.nan_to_num(x),
        x[np.ones(13, bool)],
    )
    expected = [result.collect() for result in results]
    a[:] = 0
    assert_matches(results, tuple(expected))


class Rows:
    """A shard that, like one in a file, has only a shape and runs of rows. It counts what is read."""

    read = 0

    def __init__(self, rows, start=0):
        self.rows, self.shape, self.dtype = rows, rows.shape, rows.dtype

    def __getitem__(self, span):
        assert span.step is None
        return Rows(self.rows[span])

    def __array__(self, dtype=None, copy=None):
        Rows.read += len(self.rows)
        return self.rows.copy()


@pytest.fixture
def lazy():
    with gd.use_backend("threads", workers=1, device="cpu"):
        yield lambda a, shards: gd.DArray(map_keep(gd.asarray(a, shards).sharded, Rows), a.shape, a.dtype)


@pytest.mark.parametrize("name", MATRIX_CALLS)
def test_calls_on_shards_that_are_read_on_demand(name, lazy, monkeypatch):
    monkeypatch.setitem(tiles.SCRATCH_BYTES, "cpu", 16 * 8)
    with np.errstate(all="ignore"):
        assert_matches(MATRIX_CALLS[name](lazy(A, (4, 0, 9)), lazy(B, 2)), MATRIX_CALLS[name](A, B))


def test_only_the_wanted_rows_are_read(lazy):
    a = np.zeros((1_000_000, 4))
    x, Rows.read = lazy(a, 2), 0
    assert (x.T.shape, x[10:20].shape, x[-1].shape, Rows.read) == ((4, 1_000_000), (10, 4), (4,), 11)
    for call in (lambda: x.T @ x, lambda: x.std(axis=0), lambda: x[[5, -5]], lambda: np.cov(x.T)):
        assert peak_bytes(call) < a.nbytes / 2.5


def test_results_are_distributed_unless_the_split_axis_goes():
    x = gd.asarray(A, (4, 0, 9))
    for result in (x + 1, x.sum(axis=1), x @ B.T, np.sort(x, 0), x.cumsum(0), np.sort(x[:, 0])):
        assert result.shard_sizes == (4, 0, 9)
    assert {type(result) for result in (x.sum(axis=0), x.T @ x, x[0], np.median(x, 0))} == {np.ndarray}


def test_transposes_and_slices_are_views():
    with gd.use_backend("threads", device="cpu"):
        x = gd.asarray(A, 2)
        for view in (x.T, x[1:-1, ::2], x.reshape(-1)):
            assert all(np.shares_memory(shard, A) for shard in view.sharded.refs)


def test_large_operands_never_come_to_the_caller(monkeypatch):
    with gd.use_backend("threads", workers=3, device="cpu") as backend:
        a = np.random.default_rng(0).standard_normal((400_000, 2))
        x, y = gd.asarray(a, 3), gd.asarray(a, (1, 1), axis=1)

        def run(tasks):
            results = ThreadsBackend.run(backend, tasks)
            assert sum(map(len, pickling.dumps(results, "results"))) < a.nbytes / 10
            return results

        monkeypatch.setattr(backend, "keep", lambda tasks: ThreadsBackend.run(backend, tasks))
        monkeypatch.setattr(backend, "run", run)
        results = (
            (x + y).mean(),
            np.median(x),
            np.sort(x[:, 0])[9],
            x[y[:, :1].ravel().argsort()][0],
            x[y > 0].sum(),
        )
        assert_matches(
            results, (2 * a.mean(), np.median(a), np.sort(a[:, 0])[9], a[a[:, 0].argmin()], a[a > 0].sum())
        )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (np.fft.fft, TypeError, "fft does not take a DArray"),
        (lambda x: np.add.outer(x, x), TypeError, "add.outer does not take a DArray"),
        (list, TypeError, "iterating would gather"),
        (bool, ValueError, r"use any\(\) or all\(\)"),
        (lambda x: np.add(x, 1, out=A.copy()), TypeError, "no `out`"),
        (lambda x: np.sum(x, where=A > 0), TypeError, "no `where`"),
        (lambda x: x.max(initial=0), TypeError, "max does not take all .* 'initial'"),
        (lambda x: x.__setitem__(0, 1), TypeError, "immutable"),
        (lambda x: x + np.ones(3), ValueError, "cannot be broadcast"),
        (lambda x: x + np.ma.masked_less(A, 0), ValueError, "masked value"),
        (lambda x: x @ x, ValueError, "4 != 13"),
        (lambda x: x.astype(str), TypeError, "holds numbers"),
        (lambda x: x[gd.asarray([13])], IndexError, "index 13 is out of bounds"),
        (lambda x: x[[0.5]], IndexError, "integers or booleans"),
        (lambda x: x[x[1:, 0] > 0], IndexError, "does not fit"),
        (lambda x: x["a"], IndexError, "no column names"),
        (lambda x: np.concatenate([x, x.T]), ValueError, r"array 1 has shape \(4, 13\)"),
        (lambda x: np.histogram(x, "auto"), TypeError, "bins must be a count"),
        (lambda x: gd.zeros(-1), ValueError, "shape must be at least 0"),
        (lambda x: gd.arange(0, 5, 0), ValueError, "step must not be 0"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(gd.asarray(A, 2))


def test_a_join_keeps_no_view_of_its_inputs():
    buffer = np.ones(4)
    x = gd.concatenate([gd.zeros(4, shards=2), buffer])
    buffer[:] = 9
    assert x.sum() == 4


def test_an_update_makes_a_new_array():
    x = before = gd.asarray(A, 2)
    x += 1
    assert_matches((before, x), (A, A + 1))


@pytest.mark.backends
def test_the_callers_error_state_reaches_the_workers(cpu_workers):
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / gd.asarray([1.0, 2.0, 0.0], 3)


@pytest.mark.backends
def test_filled_arrays():
    made = gd.zeros((5, 2), shards=(2, 0, 3)), gd.ones(3, bool), gd.full((2, 3), -0.0, shards=2, axis=1)
    assert_matches(made, (np.zeros((5, 2)), np.ones(3, bool), np.full((2, 3), -0.0)))
    assert np.signbit(made[2]).all()
    assert_matches(gd.concatenate([[1, 2], gd.arange(3, shards=4)]), np.array([1, 2, 0, 1, 2]))


def test_column_names_follow_their_columns():
    x = gd.asarray(pd.DataFrame(A, columns=list("abcd")), 2)
    assert ((x - x.mean(axis=0))[x["a"] > 0].names, x[:, ::-2].names) == (tuple("abcd"), ("d", "b"))
    assert np.column_stack([x[["c", "a"]], x["b"]]).names == ("c", "a", "b")
    assert_matches(x[2:, ["c", "a"]], A[2:, [2, 0]])
    assert x.T.names is x.sum(axis=1).names is (x + x[:, ::-1]).names is None
    with pytest.raises(ValueError, match="columns differ"):
        np.concatenate([x, x[:, ::-1]])
    assert isinstance(pd.Series(A[:, 0]) + x["a"], gd.DArray)


def test_reprs_are_short_and_escaped():
    names = ["<script>alert(1)</script>", *(f"c{j}" * 50 for j in range(999))]
    x = gd.asarray(pd.DataFrame(np.zeros((2, 1000)), columns=names), 200)
    assert len(repr(x)) < 500
    html = x._repr_html_()
    assert "<script>" not in html
    for text in ("&lt;script&gt;", "(2, 1000)", "200 (1, 1, 0", x.devices[0], "and 992 more"):
        assert text in html


@pytest.mark.parametrize("width", [1, 3, 32, 300])
@pytest.mark.parametrize("view", [np.asarray, np.asfortranarray, lambda a: np.asfortranarray(a)[::-2]])
def test_long_arrays_take_the_folded_paths(width, view):
    a = view(np.random.default_rng(0).standard_normal((300_007 // width, width)))
    holes = np.where(a > 1, np.nan, a)
    x, y = gd.asarray(a, (1, len(a) - 1)), gd.asarray(holes, 2)
    for call in (
        lambda x, y: (
            x.var(0),
            x.mean(),
            x.max(0),
            (x > 0).sum(0),
            x.std(1),
            np.nanstd(y, 0),
            np.nanmin(y, 0),
        ),
        lambda x, y: (x - a[0], a[:1] / x, x @ a[:5].T, x @ a[0], np.nanmedian(y), np.sort(y[:, 0])),
    ):
        assert_matches(call(x, y), call(a, holes))


def test_median_of_shards_of_two():
    assert np.median(gd.arange(12, shards=6)) == 5.5


def test_mean_and_variance_with_empty_shards():
    x = gd.asarray([1, 2, 3, 4, 5], (0, 0, 1, 4))
    assert (x.mean(), x.var(ddof=1)) == (3, 2.5)


def test_large_ids_stay_distinct():
    ids = np.random.default_rng(0).permutation(50_000) + 1_800_000_000_000_000_000
    x = gd.asarray(ids, 3)
    for call in (np.unique, np.sort, np.max, np.argmin, lambda x: np.quantile(x, 0.5, method="lower")):
        assert_matches(call(x), call(ids))
    assert np.count_nonzero(x == ids[7]) == 1


@pytest.mark.parametrize(
    "a",
    [
        correlated(20_000, 5) + 1e6,
        (correlated(20_000, 5) + 100).astype(np.float32),
        np.sort(correlated(20_000, 2), axis=0) * 1e-3 + 1.7e9,
        np.vstack([[[1e9]], correlated(20_000, 1)]),
        np.full((1000, 2), 0.1),
    ],
    ids=["offset", "float32", "timestamps", "outlier", "constant"],
)
def test_variances_are_those_of_careful_centring(a):
    exact = np.asfortranarray(centred(a) ** 2).mean(axis=0)
    for shards in layouts(len(a)):
        assert_same(gd.asarray(a, shards).var(axis=0, dtype=float), exact, rtol=1e-13)


def test_float32_sums_are_float64_inside():
    a = np.random.default_rng(0).uniform(250, 320, (10_000_000, 2)).astype(np.float32)
    x = gd.asarray(a)
    assert_same(x.mean(axis=0), a.mean(axis=0, dtype=float).astype(np.float32))
    assert_same(x[:, 0].cumsum()[-1], np.float32(a[:, 0].sum(dtype=float)))


def test_small_integers_neither_overflow_nor_get_copied():
    with gd.use_backend("threads", workers=2, device="cpu"):
        x = gd.asarray(np.tile(np.arange(5, dtype=np.int8), (4_000_000, 1)).reshape(-1, 4))
        assert (x.sum(), x.mean(), x.var()) == (40_000_000, 2, pytest.approx(2, rel=1e-14))
        assert peak_bytes(lambda: (x.sum(), x.var(axis=0), x.mean())) < x.nbytes / 4


def test_more_than_four_billion_elements():
    with gd.use_backend("threads", workers=2, device="cpu"):
        rows, width = 4097, 1 << 20
        column = np.ones((rows, 1), np.int8)
        column[-1] = 2
        x = gd.asarray(np.broadcast_to(column, (rows, width)))
        assert x.size > 1 << 32
        assert x.sum() == x.size + width
        assert x.argmax() == 1 << 32
        flat = gd.asarray(np.broadcast_to(np.int8(3), x.size))
        assert (flat[(1 << 32) + 5], flat[1 << 32 :].sum(), flat[[-1]].item()) == (3, 3 * width, 3)
