"""The public functions on GPUs, against the same calls on the CPU."""

import numpy as np
import pytest

import gpudds as gd
from gpudds.runtime.threads import ThreadsBackend
from gpudds_kernels.arrays import to_host
from tests.support import assert_meets_contract, assert_same, centred, correlated, with_singular_values

X = correlated(150, 5) + 1e6


@pytest.fixture(params=["a worker on each card", "two workers on one card"])
def gpus(request, cupy):
    with gd.use_backend("threads", device="cuda") as found:
        devices = found.devices if "each" in request.param else found.devices[:1] * 2
    with gd.runtime.selection.install(ThreadsBackend(devices)) as backend:
        yield backend


@pytest.fixture(params=["host", "device", "sharded"])
def place(request, cupy, gpus):
    """Turn a NumPy array into one of the kinds of input."""

    def sharded(x):
        return gd.asarray(x, shards=(len(x) // 3, 0, 1, len(x) - len(x) // 3 - 1))

    return {"host": np.asarray, "device": cupy.asarray, "sharded": sharded}[request.param]


def on_cpu(function, *arguments, **options):
    with gd.use_backend("threads", workers=1, device="cpu"):
        result = function(*arguments, **options)
        return result.collect() if isinstance(result, gd.DArray) else result


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "?", "c8"])
def test_arrays_go_to_the_gpus_and_come_back(gpus, place, dtype, axis):
    data = (X - 1e6).astype(dtype)
    x = gd.asarray(place(data), shards=4, axis=axis, copy=True)
    assert set(x.devices) == set(gpus.devices[:4])
    assert [f"cuda:{shard.device.id}" for shard in x.sharded.refs] == list(x.devices)
    np.testing.assert_array_equal(x.collect(), data, strict=True)
    np.testing.assert_array_equal(x.repartition((0, 149, 1), axis=0).collect(), data, strict=True)


def test_long_doubles_are_read_but_not_held(gpus):
    assert_same(gd.cov(X.astype(np.longdouble)), gd.cov(X))
    with pytest.raises(TypeError, match="cannot hold long doubles"):
        gd.asarray(X.astype(np.longdouble))


def test_a_cpu_backend_takes_device_arrays(cupy):
    assert_same(on_cpu(gd.asarray, cupy.asarray(X), shards=2), X)
    assert_same(on_cpu(gd.cov, cupy.asarray(X)), on_cpu(gd.cov, X), rtol=1e-12)


@pytest.mark.parametrize(
    ("draw", "options", "rtol"),
    [
        (gd.random.uniform, {"low": -1, "high": 3}, 0),
        (gd.random.uniform, {"dtype": np.float32}, 0),
        (gd.random.normal, {"scale": 2}, 2e-15),
        (gd.random.integers, {"low": -5, "high": 100, "dtype": np.int8}, 0),
    ],
)
def test_a_seed_gives_the_cpus_random_arrays(gpus, draw, options, rtol):
    expected = on_cpu(draw, size=(41, 3), seed=1, **options)
    assert_same(draw(size=(41, 3), seed=1, shards=3, **options).collect(), expected, rtol=rtol)


@pytest.mark.parametrize("function", [gd.cov, gd.corr])
@pytest.mark.parametrize(
    "data",
    [X, np.asfortranarray(X, np.float32), X.astype(np.int32), (X - 1e6).astype(np.float16), X[:, 0]],
    ids=["float64", "float32 by columns", "int32", "float16", "vector"],
)
def test_cov_and_corr(place, function, data):
    assert_same(function(place(data)), on_cpu(function, data), rtol=1e-12)


@pytest.mark.usefixtures("small_tiles")
def test_cov_in_tiles_repeats_exactly(place):
    data = correlated(700, 3)
    x = place(data)
    assert_same(gd.cov(x), on_cpu(gd.cov, data), rtol=1e-12)
    assert_same(gd.cov(x), gd.cov(x))


@pytest.mark.parametrize("function", [gd.cov, gd.prcomp, lambda x: gd.boot(x, "mean", 5)])
def test_a_missing_value_is_named(place, function):
    data = X.copy()
    data[140, 3] = np.nan
    with pytest.raises(ValueError, match="row 140, column 3"):
        function(place(data))


@pytest.mark.parametrize(
    ("data", "options", "route"),
    [
        (X, {}, "covariance"),
        (X, {"scale": True, "rank": 2}, "covariance"),
        (X - 1e6, {"center": False, "method": "covariance"}, "covariance"),
        (X, {"method": "qr"}, "qr"),
        (with_singular_values(60, [1, 1e-2, 1e-5]), {}, "qr"),
        ((X - 1e6) * 1e200, {}, "qr"),
        (correlated(6, 20), {"rank": 5}, "covariance"),
    ],
    ids=["plain", "scaled", "uncentred", "second pass", "ill-conditioned", "householder", "wide"],
)
def test_prcomp(place, data, options, route):
    x = place(data)
    fit, expected = gd.prcomp(x, **options), on_cpu(gd.prcomp, data, **options)
    assert fit.method == expected.method == route
    if not {"scale", "center"} & set(options):
        assert_meets_contract(fit.sdev, centred(data))
    assert_same(fit.sdev, expected.sdev, rtol=1e-9, atol=1e-13 * fit.sdev[0])
    assert_same(fit.rotation, expected.rotation, atol=1e-9)
    for scores in (fit.x, fit.predict(x)):
        assert type(scores) is type(x)
        assert_same(to_host(scores), expected.x, atol=1e-9 * fit.sdev[0])


def test_prcomp_takes_a_centre_on_the_device(cupy, gpus):
    fit = gd.prcomp(X, center=cupy.asarray(X[0]), retx=False)
    assert_same(fit.sdev, on_cpu(gd.prcomp, X, center=X[0]).sdev, rtol=1e-10)


@pytest.mark.parametrize(
    ("statistic", "columns"), [("mean", 0), ("var", 0), ("sum", [1, 2]), ("std", [1, 2])]
)
def test_boot_makes_the_cpus_replicates(place, statistic, columns):
    data = X[:68, columns]
    result, expected = gd.boot(place(data), statistic, 7, seed=3), on_cpu(gd.boot, data, statistic, 7, seed=3)
    assert_same(result.t0, expected.t0, rtol=1e-12)
    assert_same(result.t, expected.t, rtol=1e-12)


def test_the_callers_device_array_is_unchanged(cupy, gpus):
    x = cupy.asarray(X[:32] * 1e140)
    gd.prcomp(x, scale=True)
    gd.boot(x, "mean", 2)
    assert_same(x.get(), X[:32] * 1e140)


def test_input_from_a_non_blocking_stream(hardware):
    with gd.use_backend("threads", workers=2, device="cuda"), hardware.cuda.Stream(non_blocking=True):
        x = hardware.zeros((4_000_000, 8))
        for _ in range(200):
            x[::2] += 1
        assert_same(gd.cov(gd.asarray(x), ddof=0), np.full((8, 8), 100.0**2), rtol=1e-14)
