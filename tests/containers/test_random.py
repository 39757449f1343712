from functools import partial

import numpy as np
import pytest
from scipy import stats

import gpudds as gd
from tests.support import assert_same, layouts, peak_bytes

MAKERS = [gd.random.normal, gd.random.uniform, partial(gd.random.integers, -3, 1000)]


@pytest.mark.backends
@pytest.mark.parametrize("make", MAKERS)
def test_values_depend_only_on_seed_and_position(make, small_tiles):
    expected = make(2101, seed=5, shards=1).collect()[:2100].reshape(700, 3)
    for shards in layouts(700):
        assert_same(make((700, 3), seed=5, shards=shards), expected)
    assert (make((700, 3), seed=6).collect() != expected).mean() > 0.99


@pytest.mark.parametrize("make", MAKERS)
def test_the_seed_is_recorded(make):
    for seed in (None, np.random.default_rng(0)):
        first, second = make(9, seed=seed), make(9, seed=seed)
        assert first.seed != second.seed
        assert_same(make(9, seed=first.seed), first)


def test_distributions():
    normal = gd.random.normal(1_000_000, loc=3, scale=2, seed=0).collect()
    uniform = gd.random.uniform(1_000_000, low=-1, high=4, dtype=np.float32, seed=0).collect()
    assert stats.kstest(normal, stats.norm(3, 2).cdf).pvalue > 0.001
    assert stats.kstest(uniform, stats.uniform(-1, 5).cdf).pvalue > 0.001
    assert uniform.dtype == np.float32
    assert abs(np.corrcoef(normal[:-1], normal[1:])[0, 1]) < 0.004
    assert abs(np.corrcoef(normal, uniform)[0, 1]) < 0.004


def test_uniform_never_reaches_high():
    assert (
        gd.random.uniform(1000, low=1, high=1 + 2**-22, dtype=np.float32, seed=0).collect().max() < 1 + 2**-22
    )


def test_integers_are_unbiased_even_when_many_words_are_rejected():
    small = gd.random.integers(-128, 128, 500_000, dtype=np.int8, seed=0).collect()
    assert stats.chisquare(np.bincount(small.astype(int) + 128, minlength=256)).pvalue > 0.001
    # Without rejection, multiples of 3 would be twice as likely as the rest.
    large = gd.random.integers(0, 3 << 62, 30_000, dtype=np.uint64, seed=0).collect()
    assert stats.chisquare(np.bincount((large % 3).astype(int))).pvalue > 0.001


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gd.random.normal(-1), ValueError, "size must be at least 0"),
        (lambda: gd.random.normal(3, scale=-1), ValueError, "scale must be"),
        (lambda: gd.random.normal(3, seed=1.5), TypeError, "seed must be an integer"),
        (lambda: gd.random.normal(3, seed=-1), ValueError, "seed must be at least 0"),
        (lambda: gd.random.normal(3, dtype=int), TypeError, "float32 or float64"),
        (lambda: gd.random.uniform(3, low=2), ValueError, "high must be"),
        (lambda: gd.random.integers(4, 4, 3), ValueError, "high must be from 5"),
        (lambda: gd.random.integers(0, 300, 3, dtype=np.uint8), ValueError, "high must be from 1 to 256"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("make", MAKERS)
def test_dropped_arrays_are_freed(make):
    assert peak_bytes(lambda: [len(make(200_000, seed=seed)) for seed in range(20)]) < 8e6
