"""Dask arrays in and out, on the Dask backend and on threads."""

import numpy as np
import pytest

import gpudds as gd
from tests.support import assert_same, correlated

pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

DATA = correlated(60, 5)


@pytest.fixture(scope="module", params=["dask", "threads"], autouse=True)
def current(request):
    with gd.use_backend(request.param, workers=2) as started:
        yield started


@pytest.mark.parametrize(
    ("shape", "chunks", "shards", "axis"),
    [
        ((300,), 70, None, 0),
        ((60, 5), (60, 5), 3, 0),
        ((60, 5), (17, 2), (0, 59, 1), 0),
        ((60, 5), ((0, 60, 0), (5,)), 2, 0),
        ((60, 5), (17, 2), 2, -1),
        ((6, 10, 5), (4, 3, 2), 4, 1),
    ],
)
def test_any_chunking_goes_in_and_back(shape, chunks, shards, axis):
    values = DATA.reshape(shape)
    x = gd.asarray(da.from_array(values, chunks), shards, axis)
    assert x.shard_sizes == gd.asarray(values, shards, axis).shard_sizes
    assert_same(x.collect(), values)
    back = x.to_dask()
    assert back.chunks[axis] == x.shard_sizes
    assert_same(back.compute(), values)
    assert_same(gd.asarray(back + 1).collect(), values + 1)


@pytest.mark.parametrize("least", [0, 99])
def test_unknown_chunk_sizes(least):
    lazy = da.from_array(DATA, (7, 2))
    assert_same(gd.asarray(lazy[lazy[:, 0] > least], 2).collect(), DATA[DATA[:, 0] > least])


def test_the_type_is_that_of_the_chunks():
    misstated = da.arange(10, chunks=3).map_blocks(lambda chunk: chunk / 2, dtype=int)
    x = gd.asarray(misstated)
    assert x.dtype == float
    assert_same(x.collect(), np.arange(10) / 2)


def test_a_mask_is_never_dropped():
    mask = np.zeros(DATA.shape, bool)
    assert_same(gd.asarray(da.ma.masked_array(da.from_array(DATA, (7, 2)), mask)).collect(), DATA)
    mask[[23, 22, 40], [0, 3, 1]] = True
    masked = da.ma.masked_array(da.from_array(DATA, (7, 2)), mask)
    unannounced = masked.map_blocks(lambda chunk: chunk, meta=np.empty((0, 0)))
    for data in (masked, unannounced):
        for function in (gd.asarray, gd.cov):
            with pytest.raises(ValueError, match="masked value at row 22, column 3"):
                function(data)


def test_bad_arrays():
    with pytest.raises(TypeError, match="numeric"):
        gd.asarray(da.from_array(np.array(["a", "b"])))
    with pytest.raises(TypeError, match="must be an array"):
        gd.asarray(da.ones(3).sum())
    with pytest.raises(ValueError, match="copy=False"):
        gd.asarray(da.ones(3), copy=False)
    with pytest.raises(ZeroDivisionError):
        gd.asarray(da.ones(4, chunks=2).map_blocks(lambda chunk: 1 / 0, meta=np.empty(0)))


def test_algorithms_take_dask_arrays_and_give_them_back():
    lazy = da.from_array(DATA, (17, 2))
    fit, expected = gd.prcomp(lazy), gd.prcomp(gd.asarray(DATA))
    assert_same(fit.sdev, expected.sdev)
    assert isinstance(fit.x, da.Array)
    assert_same(fit.x.compute(), expected.x.collect())
    assert_same(fit.predict(lazy).compute(), expected.x.collect(), atol=1e-13)
    assert_same(gd.boot(lazy, "mean", 9, seed=0).t, gd.boot(gd.asarray(DATA), "mean", 9, seed=0).t)


def test_a_dask_array_outlives_the_handle_it_came_from(current):
    scheduler = getattr(current, "client", "threads")
    lazy = gd.asarray(DATA, 3).to_dask()
    for _ in range(2):
        assert_same((2 * lazy)[5:, 1].compute(scheduler=scheduler), 2 * DATA[5:, 1])
