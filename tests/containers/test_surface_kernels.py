"""The paths that only long arrays, or many small shards, take."""

from dataclasses import replace

import numpy as np
import pytest

import gpudds as gd
from gpudds.containers import layout
from gpudds_kernels import array_operations
from tests.containers.surface_cases import assert_matches, hard_vector
from tests.support import assert_same, layouts, peak_bytes

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((9_000, 5))
VIEWS = {
    "C": np.asarray,
    "Fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-2],
    "read-only": lambda a: np.broadcast_to(a, a.shape),
}


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(array_operations, "LEAST_COMPILED", 1)


@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i8", "u8", "i4", "u4"])
@pytest.mark.parametrize("shape", [(5_000,), (50, 100)])
def test_stable_order_tells_close_values_apart(dtype, shape):
    a = hard_vector(5_000, dtype).reshape(shape)
    for values in (a, a[..., ::-1], a % 7 if a.dtype.kind != "f" else a[a == a]):
        for axis in range(values.ndim):
            assert_same(array_operations.stable_order(values, axis), values.argsort(axis, "stable"))


@pytest.mark.backends
@pytest.mark.parametrize("dtype", ["f8", "u8"])
def test_sorts_across_shards(dtype, compiled):
    a = hard_vector(3_001, dtype)
    for values in (a, np.sort(a), np.sort(a)[::-1]):
        expected = np.sort(values), values.argsort(kind="stable"), np.unique(values, True, True, True)
        for shards in layouts(len(a))[1:4]:
            x = gd.asarray(values, shards)
            found = np.sort(x), x.argsort(), np.unique(x, True, True, True)
            np.testing.assert_equal(np.asarray(found[0]), expected[0])
            assert_matches(found[1:], expected[1:])


@pytest.mark.parametrize("lengths", [(1, 1), (1, 30), (4, 3), (0, 5, 0), (9, 1, 0, 2, 7)])
def test_merges_of_short_runs(lengths, compiled):
    values = [np.sort(RANDOM.choice([np.nan, -np.inf, 0.0, 1.0, 2.0], n)) for n in lengths]
    labels, whole = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]), np.concatenate(values)
    merged = array_operations.merge_runs(list(zip(values, labels, strict=True)))
    assert_matches(tuple(merged), (np.sort(whole), whole.argsort(kind="stable")))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [1, 2, 7, 8, 500])
def test_searches(side, length, compiled):
    a = hard_vector(1_000, "f8")
    for table, values in ((np.sort(a[:length]), a.reshape(-1, 4).T), (np.arange(length), np.float32(a[:99]))):
        expected = np.searchsorted(table, values, side)
        assert_matches(np.searchsorted(table, gd.asarray(values, 2), side), expected)


@pytest.mark.parametrize(
    "bins",
    [1, 7, 100, [-np.inf, 0, 0, 1, np.inf], [1, 1], [-1, 1, 1], 1 + np.arange(30) * 2.0**-52, [0, 1e-320]],
)
def test_histograms(bins, compiled):
    hard = hard_vector(4_000, "f8").reshape(-1, 4)
    grid = np.linspace(-1, 1, 1_001)
    for a in (hard, hard.T.astype("f4"), grid, grid.astype("f4"), np.arange(-9, 9)):
        weights = RANDOM.random(a.shape)
        for count in (
            lambda x: np.histogram(x, bins, (-1, 1)),
            lambda x, w=weights: np.histogram(x, bins, (-1, 1), weights=w),
        ):
            np.testing.assert_allclose(count(gd.asarray(a, 2))[0], count(a)[0], 0, 1e-9, strict=True)


def test_counts_of_codes(compiled):
    codes, weights = RANDOM.integers(0, 50, 600)[::2], RANDOM.random(300).astype("f4")
    for shards in layouts(300):
        x = gd.asarray(codes, shards)
        found = np.bincount(x), np.bincount(x.astype("u1"), weights, 70)
        assert_matches(found, (np.bincount(codes), np.bincount(codes, weights, 70)))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", ["f8", "i2", "c16", ">f4"])
def test_rows_are_gathered_from_any_layout(view, dtype):
    a, positions = VIEWS[view]((TABLE * 99).astype(dtype)), RANDOM.integers(-9_000, 9_000, 40_000)
    for shards in [*layouts(len(a)), 300]:
        x = gd.asarray(a, shards)
        assert_same(x[positions], a[positions].astype(a.dtype.newbyteorder("=")))
        assert_same(x[:, 1][gd.asarray(positions, 3)], a[positions, 1].astype(a.dtype.newbyteorder("=")))


@pytest.mark.parametrize("view", VIEWS)
def test_long_lanes(view):
    a = VIEWS[view](TABLE.round(1))
    holes = VIEWS[view](np.where((TABLE > 3) & [True, False, False, False, True], np.nan, TABLE))
    for call in (
        lambda x, y: (x.argmax(), x.argmin(0), x.argmax(1), y.argmax(0), y.argmin(), x.T.argmax(1)),
        lambda x, y: (x.max(1), y.min(1), np.nanmax(y, 1), (x > 0).sum(1), x.sum(), np.nansum(y), x.mean(0)),
        lambda x, y: (
            np.median(y, 0),
            np.nanquantile(y, [0.1, 0.12], 0),
            np.percentile(x.astype(int), 99, 0),
        ),
        lambda x, y: (x.T @ y, x.T @ x, (x > 0).T @ (x > 3), x.astype("i1").T @ x.astype("i1")),
        lambda x, y: (
            x[:, 0] @ x,
            x.T @ x[:, 1],
            x[:, 0] @ x[:, 1],
            np.linalg.norm(x),
            np.hstack([x, y]),
            x.imag,
        ),
        lambda x, y: (np.sort(y, 0), (1 + x / 99).cumprod(0), x[:, 0].astype(int).cumsum(), np.diff(x, 2, 0)),
    ):
        for shards in (1, (8_500, 0, 500)):
            assert_matches(call(gd.asarray(a, shards), gd.asarray(holes, 2)), call(a, holes))


@pytest.mark.parametrize(
    ("scan", "values", "message"),
    [(np.cumprod, [1, 1e200, 1e200], "overflow"), (np.cumsum, [1, np.inf, -np.inf, 1], "invalid")],
)
def test_running_totals_heed_the_error_state(scan, values, message, cpu_workers):
    for a in (np.array(values), np.column_stack([values, np.ones(len(values))])):
        with np.errstate(all="raise"), pytest.raises(FloatingPointError, match=message):
            scan(gd.asarray(a, 1), axis=0)
    with np.errstate(all="raise"):
        assert_matches(scan(gd.asarray([1, np.inf, np.nan], 1)), np.array([1, np.inf, np.nan]))


def test_small_shards_give_the_same_bits_on_any_workers(monkeypatch):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 2_000)
    sizes, results = np.diff(np.sort([0, 9_000, *RANDOM.integers(9_000, size=99)])).tolist(), []
    for workers in (1, 3):
        with gd.use_backend("threads", workers=workers, device="cpu"):
            x = gd.asarray(TABLE, sizes)
            made = (
                x @ TABLE[:5],
                x @ TABLE[0],
                x.sum(1),
                x.cumsum(0),
                gd.random.normal(9_000, seed=0, shards=sizes),
            )
            assert {each.shard_sizes for each in made} == {x.shard_sizes}
            assert {each.sharded.owners for each in made} == {x.sharded.owners}
            results.append([*(each.collect() for each in made), x.std(0), x.T @ x])
    np.testing.assert_equal(*results)
    assert_matches(
        tuple(results[0][:4]), (TABLE @ TABLE[:5], TABLE @ TABLE[0], TABLE.sum(1), TABLE.cumsum(0))
    )


def test_operands_in_other_layouts_are_not_copied(monkeypatch):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 1 << 12)
    with gd.use_backend("threads", workers=2, device="cpu"):
        a = np.zeros((200_000, 4))
        x, y = gd.asarray(a, 2), gd.asarray(a, 300)
        for call in (lambda: np.diff(x, axis=0), lambda: x + y, lambda: y + y):
            assert peak_bytes(call) < 1.2 * a.nbytes
        assert peak_bytes(lambda: (y.argmax(0), y.std(0), x.argmax())) < 0.2 * a.nbytes


def test_merges_of_shards_whose_byte_orders_differ(compiled):
    a = TABLE[:, 0].astype(">f8")
    x = gd.asarray(a, [1_000, 1_000, 7_000]).repartition([2_000, 7_000])
    assert_same(np.unique(x), np.unique(TABLE[:, 0]))
    assert_same(np.sort(x), np.sort(TABLE[:, 0]))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("axis", [0, 1])
def test_results_on_many_shards_have_the_same_bits_on_any_workers(order, axis, monkeypatch):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 1_000)
    a, found = np.asarray(TABLE.T if axis else TABLE, order=order), []
    for workers in (1, 3, 17):
        with gd.use_backend("threads", workers=workers, device="cpu"):
            x = gd.asarray(a, 17, axis)
            results = [x + 1, np.diff(x, axis=axis), np.sort(x, axis)]
            found.append(
                [[y.sum(), np.nanmean(y), y.var(), np.linalg.norm(y), *y.mean(axis)] for y in results]
            )
    assert found[0] == found[1] == found[2]
    assert_same(found[0][0][:4], [f(a + 1) for f in (np.sum, np.mean, np.var, np.linalg.norm)], rtol=1e-13)


GAPPED = {
    "Fortran rows": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "strided Fortran": lambda a: np.asfortranarray(np.repeat(a, 2, 0))[::2],
    "some columns": lambda a: np.concatenate([a, a], -1)[..., : a.shape[-1]],
    "reversed": lambda a: a[::-1],
    "unaligned": lambda a: np.frombuffer(b"-" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


@pytest.mark.parametrize("view", GAPPED)
@pytest.mark.parametrize("shape", [(70_001,), (70_001, 3), (301, 40), (530, 1_100), (9, 9_000), (901, 3, 5)])
def test_gaps_in_a_shard_do_not_change_the_bits_of_sums(view, shape):
    """Threads read a view in place, and a cluster receives it without its gaps."""
    real = 1 + np.random.default_rng(0).normal(size=shape) / 1_000
    for a in map(GAPPED[view], (real, real + 1e-3j * real)):
        with gd.use_backend("threads", workers=2, device="cpu"):
            x = gd.asarray(a, 2)
            refs = [shard.copy(order="K") for shard in x.sharded.refs]
            sent = gd.DArray(replace(x.sharded, refs=refs), x.shape, x.dtype, 0)
            for function in (np.sum, np.nansum, np.prod, np.var, np.linalg.norm, np.cumsum):
                for axis in (None, 0, -1):
                    if a.dtype.kind == "f" or function in (np.sum, np.prod):
                        found = function(x, axis=axis)
                        assert np.array_equal(found, function(sent, axis=axis)), (function, axis)
                        np.testing.assert_allclose(np.asarray(found), function(a, axis=axis), rtol=1e-9)
