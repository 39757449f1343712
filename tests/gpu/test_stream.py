"""The sketches on CuPy batches, and on shards that GPUs hold, give the CPU's answers."""

import numpy as np
import pytest

import gpudds as gd
from tests.resample.plain import MOMENTS, skewed
from tests.stream.support import SKETCHES
from tests.support import assert_same

N = 60


def assert_same_on_both(cupy, make, data, answer):
    with gd.use_backend("threads", workers=2, device="cpu"):
        expected = answer(make().update(data))
    with gd.use_backend("threads", workers=2, device="cuda"):
        sketch = make().update(cupy.asarray(data[:20])).update(data[20:22]).update(cupy.asarray(data[:0]))
        sketch.update(gd.asarray(cupy.asarray(data[22:]), (30, 0, N - 52)))
        assert_same(answer(sketch), expected, rtol=1e-9)


@pytest.mark.parametrize("kind", SKETCHES)
def test_every_sketch(cupy, kind):
    if kind == "Quantiles":
        pytest.importorskip("datasketches")
    make, data, answer = SKETCHES[kind]
    assert_same_on_both(cupy, make, data(N), answer)


@pytest.mark.parametrize("name", ["weighted mean", "lm"])
def test_bootstrap_statistics(cupy, name):
    data = skewed(N)
    data[3, 1] = 1e4
    assert_same_on_both(
        cupy, lambda: gd.stream.Bootstrap(MOMENTS[name][0], 4, 1), data, lambda s: s.result().t
    )


def test_quantiles_are_thinned_on_the_device(cupy):
    pytest.importorskip("datasketches")
    n, shares = 20_001, np.linspace(0, 1, 11)
    with gd.use_backend("threads", workers=2, device="cuda"):
        sketch = gd.stream.Quantiles(200).update(cupy.asarray(np.random.default_rng(0).permutation(n)))
    assert sketch.count == n
    assert_same(sketch.quantile(shares) / (n - 1), shares, atol=sketch.error_bound)
