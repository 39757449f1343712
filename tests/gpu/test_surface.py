"""NumPy's functions on arrays that live on GPUs."""

import numpy as np
import pytest

import gpudds as gd
from gpudds.containers import layout
from gpudds_kernels.array_operations import column_sums
from tests.containers.surface_cases import (
    LOCATORS,
    MATRIX_CALLS,
    REDUCTIONS,
    SCANS,
    assert_like_numpy,
    assert_matches,
    hard_vector,
    matrices,
)
from tests.containers.tensors import Tensor, to_bfloat16
from tests.support import assert_same, correlated


@pytest.fixture(autouse=True)
def gpus(cupy):
    with gd.use_backend("threads", workers=2, device="cuda") as backend:
        yield backend


def assert_resident(result):
    for x in result if isinstance(result, tuple) else [result]:
        if isinstance(x, gd.DArray):
            assert [f"cuda:{shard.device.id}" for shard in x.sharded.refs] == list(x.devices)
    return result


@pytest.mark.parametrize("name", MATRIX_CALLS)
@pytest.mark.parametrize(("shards", "axis"), [((4, 0, 9), 0), ((3, 1), 1)], ids=["rows", "columns"])
def test_calls(name, shards, axis):
    (a, b), call = matrices(), MATRIX_CALLS[name]
    with np.errstate(all="ignore"):
        assert_matches(
            assert_resident(call(gd.asarray(a, shards, axis), gd.asarray(b, (0, 7, 6)))), call(a, b)
        )


@pytest.mark.parametrize("name", REDUCTIONS + LOCATORS + SCANS)
def test_each_axis(name):
    a = matrices()[0]
    a[[2, 8], 1] = np.nan
    for data in (a, matrices()[1].astype("i2")):
        call = getattr(np, name)
        assert_like_numpy(
            lambda x, call=call: assert_resident(tuple(call(x, axis=axis) for axis in (None, 0, 1))),
            [data],
            [gd.asarray(data, (4, 0, 9))],
        )


def test_device_operands(cupy):
    a, b = matrices()
    x, local = gd.asarray(a, 2), cupy.asarray(b)
    results = x + local, x @ local[:4], x[local[:, 0] > 0], gd.concatenate([x, local]), x * local[0, 0]
    assert_matches(
        assert_resident(results), (a + b, a @ b[:4], a[b[:, 0] > 0], np.vstack([a, b]), a * b[0, 0])
    )


def test_filled_arrays():
    made = gd.zeros((5, 2), shards=2), gd.full(3, 7, "i1", shards=(3, 0)), gd.arange(1, 3, 0.25, shards=2)
    assert_matches(assert_resident(made), (np.zeros((5, 2)), np.full(3, 7, "i1"), np.arange(1, 3, 0.25)))


@pytest.mark.parametrize("shards", [1, (30, 70)])
def test_order_with_nan(shards):
    a = np.random.default_rng(0).standard_normal(100)
    a[::7] = np.nan
    x = gd.asarray(a, shards)
    assert_matches((np.sort(x), np.nanquantile(x, 0.1)), (np.sort(a), np.nanquantile(a, 0.1)))


@pytest.mark.parametrize("name", ["chain", "masks", "positions", "sorts", "slices", "inner product"])
def test_many_small_shards(name, monkeypatch):
    monkeypatch.setattr(layout, "LEAST_SHARD_VALUES", 16)
    (a, b), call = matrices(), MATRIX_CALLS[name]
    x, y = gd.asarray(a, 20), gd.asarray(b, 17)
    assert_matches(assert_resident(call(x, y)), call(a, b))


def test_sorts_scans_and_draws_in_groups():
    a = hard_vector(200, "f8")
    x, drawn = gd.asarray(a, (70, 0, 130)), gd.random.integers(-5, 5, 40, dtype="i2", seed=0, shards=20)
    assert_matches(assert_resident((x.argsort(), np.sort(x))), (a.argsort(kind="stable"), np.sort(a)))
    with gd.use_backend("threads", device="cpu"):
        expected = gd.random.integers(-5, 5, 40, dtype="i2", seed=0).collect()
    assert_matches(assert_resident((drawn, drawn.cumsum())), (expected, expected.cumsum()))


def test_unsigned_values_against_a_signed_table():
    a, table = np.array([0, 3, 2**60, 2**60 + 1, 2**64 - 1], np.uint64), np.array([-5, -1, 3, 2**60 + 1])
    x = gd.asarray(a, 2)
    assert np.isin(x, table).collect().tolist() == [False, True, False, True, False]
    assert_matches(
        (np.searchsorted(table, x), np.digitize(x, table)), (np.searchsorted(table, a), np.digitize(a, table))
    )


def test_selection_by_sampling_and_by_sorting():
    a = np.random.default_rng(0).standard_normal(100_001)
    x, q = gd.asarray(a, (0, 1, 60_000, 40_000)), np.linspace(0, 1, 50)
    assert_matches((np.median(x), np.quantile(x, q)), (np.median(a), np.quantile(a, q)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "u8", "?"])
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 1:]], ids=["C", "F", "strided"]
)
def test_column_sums_kernel(cupy, dtype, view):
    a = abs(np.random.default_rng(0).standard_normal((601, 3)) * 9).astype(dtype)
    a[4, 1] = np.nan if a.dtype.kind == "f" else 0
    origin = np.arange(view(a).shape[1], dtype=float)
    for skip_nan in (False, True):
        sums = column_sums(view(cupy.asarray(a)), cupy.asarray(origin), skip_nan)
        assert_same(sums.get(), column_sums(view(a), origin, skip_nan), rtol=1e-13)


@pytest.mark.parametrize("kind", ["CuPy", "float16", "bfloat16"])
def test_device_input_and_its_scores_never_visit_the_host(pretend, kind, monkeypatch):
    bits, values = to_bfloat16(correlated(400, 2))
    expected = gd.prcomp(values.astype("f2") if kind == "float16" else values).x
    with pretend.cuda.Device(1):
        arrays = {"CuPy": values, "float16": values.astype("f2"), "bfloat16": bits}
        array = pretend.asarray(arrays[kind])
    data = array if kind == "CuPy" else Tensor(array, 4 if kind == "bfloat16" else None)
    sizes, get = [], pretend.ndarray.get
    monkeypatch.setattr(pretend.ndarray, "get", lambda x, order="C": sizes.append(x.size) or get(x, order))
    with gd.use_backend("threads", device="cuda"):
        scores, x = gd.prcomp(data).x, gd.asarray(data, 2)
        assert max(sizes) < len(values)
        assert_same(x.collect(), arrays["float16" if kind == "float16" else "CuPy"])
    assert type(scores) is type(data)
    assert scores.__dlpack_device__() == (2, 1)
    assert_same(getattr(scores, "array", scores).get(), expected, atol=1e-12)
