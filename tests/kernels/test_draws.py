"""The generator is Philox, the samplers have the right laws, and a replicate is one multinomial draw."""

import numpy as np
import pytest
from numba import njit
from scipy import special, stats

import gpudds as gd
from gpudds_kernels.common import draws, samplers
from gpudds_kernels.common.philox import philox
from gpudds_kernels.common.samplers import binomial
from gpudds_kernels.cpu.resample import ROWS_PER_WALK
from gpudds_kernels.operations import BLOCK_ROWS, drawn_counts, drawn_indices, resampled_sums
from tests.support import assert_same

KEY = (12345, 67890)

# The known-answer vectors published with Random123: counter, key, output.
PUBLISHED = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


@pytest.mark.parametrize("generator", [philox, njit(philox)], ids=["Python", "compiled"])
def test_published_vectors(generator):
    for line in PUBLISHED:
        words = [np.uint64(int(word, 16)) for word in line.split()]
        halves = [
            int(word) >> shift & 0xFFFFFFFF for word in generator(tuple(words[:6])) for shift in (0, 32)
        ]
        assert halves == words[6:]


@pytest.mark.backends
def test_a_seeds_draws_never_change():
    small, large = gd.boot(np.arange(10), "sum", 3, seed=1), gd.boot(np.arange(100_000), "sum", 3, seed=1)
    assert small.indices(2).tolist() == [1, 2, 9, 1, 0, 7, 0, 5, 9, 9]
    assert large.indices(0)[:5].tolist() == [71412, 26541, 1505, 76330, 22018]
    assert large.t[:, 0].round().tolist() == [4983366872, 5006817574, 5004291089]
    assert gd.random.integers(0, 1000, 4, seed=1).collect().tolist() == [83, 480, 208, 644]
    assert gd.random.uniform(2, seed=1).collect().tolist() == [0.7752972160939138, 0.3289348684269007]
    assert_same(gd.random.normal(2, seed=1), [0.9061984872388267, 0.3556236005632544], rtol=1e-14)


def test_the_normal_sampler_is_the_quantile_function():
    words = [np.uint64(word) for word in (0, 2**64 - 1, *np.geomspace(2**11, 2**63.99, 400))]
    q = np.array([samplers.centred_uniform(word) for word in words])
    exact = -np.sign(q) * special.ndtri(0.5 - np.abs(q))
    assert_same([samplers.normal(word) for word in words], exact, rtol=1e-14)


@pytest.mark.parametrize("p", [1e-3, 0.03, 0.31, 0.5])
def test_the_quick_bounds_hold(p):
    for trials in np.geomspace(10 / p, 3e6, 60).round():
        mode, variance = int((trials + 1) * p), trials * p * (1 - p)
        k = np.unique((mode + np.linspace(-12, 12, 201) * variance**0.5).round().clip(0, trials))
        exact = stats.binom.logpmf(k, trials, p) - stats.binom.logpmf(mode, trials, p)
        low, high = np.transpose([samplers.log_ratio_bounds(d, variance) for d in np.abs(k - mode).tolist()])
        assert ((low <= exact) & (exact <= high)).all()


@njit
def binomials(trials, p, count):
    return np.array([binomial(trials, p, KEY, replicate, 7) for replicate in range(count)])


@pytest.mark.parametrize(
    ("trials", "p"),
    [(1, 0.5), (19, 0.5), (20, 0.5), (100, 0.11), (4096, 0.5), (10**6, 3e-6), (10**6, 0.3), (10**13, 0.5)],
)
def test_the_binomial_sampler(trials, p):
    sample, law = binomials(trials, p, 400_000), stats.binom(trials, p)
    edges = np.unique(np.round(law.mean() + law.std() * np.linspace(-4, 4, 60)).clip(0, trials - 1))
    expected = np.diff([0, *law.cdf(edges), 1]) * len(sample)
    observed = np.bincount(np.searchsorted(edges, sample), minlength=len(expected))
    assert stats.chisquare(observed, expected).pvalue > 0.001


@pytest.mark.parametrize("n", [2, 7, 100, BLOCK_ROWS, 2 * BLOCK_ROWS + 777])
def test_counts_are_uniform(n):
    counts = np.array([drawn_counts(n, KEY, r) for r in range(2000)])
    assert (counts.sum(axis=1) == n).all()
    assert 0.0005 < stats.chisquare(counts.sum(axis=0)).pvalue < 0.9995
    assert (counts == 0).mean() == pytest.approx((1 - 1 / n) ** n, abs=2 / np.sqrt(counts.size))


def test_block_totals_have_the_multinomial_covariance():
    n, replicates = 5 * BLOCK_ROWS + 1000, 20_000
    blocks = np.eye(6)[np.arange(n) // BLOCK_ROWS]
    totals = resampled_sums(blocks, 0, n, KEY, np.arange(replicates))
    law = stats.multinomial(n, blocks.mean(axis=0))
    spread = np.sqrt(law.cov().diagonal())
    assert_same((totals.mean(axis=0) - law.mean()) / spread, np.zeros(6), atol=4 / np.sqrt(replicates))
    assert_same((np.cov(totals.T) - law.cov()) / np.outer(spread, spread), np.zeros((6, 6)), atol=0.04)


def test_replicates_blocks_and_seeds_are_uncorrelated():
    n = 8 * BLOCK_ROWS
    counts = np.array([drawn_counts(n, (KEY[0] + r % 2, KEY[1]), r // 2) for r in range(40)])
    for series in (counts, counts.reshape(40, 8, -1).transpose(1, 0, 2).reshape(8, -1)):
        scores = np.corrcoef(series)[np.triu_indices(len(series), 1)] * np.sqrt(series.shape[1])
        assert np.abs(scores).max() < 4.5
        assert stats.kstest(scores, "norm").pvalue > 0.001


def test_indices_come_in_random_order():
    n = 3 * BLOCK_ROWS
    assert_same(np.bincount(drawn_indices(n, KEY, 4), minlength=n), drawn_counts(n, KEY, 4))
    assert abs(np.corrcoef(np.arange(n), drawn_indices(n, KEY, 4))[0, 1]) < 4 / np.sqrt(n)
    sequences = [drawn_indices(3, KEY, r) @ [9, 3, 1] for r in range(10_000)]
    assert stats.chisquare(np.bincount(sequences, minlength=27)).pvalue > 0.001


@pytest.mark.parametrize("columns", [1, 2, 3, 8, 9, 30])
def test_sums_of_any_rows_follow_the_counts(columns):
    n, first, stop = 2 * BLOCK_ROWS + 75, 1000, 2 * BLOCK_ROWS + 70
    values = np.random.default_rng(0).integers(-99, 99, (stop - first, columns)).astype(float)
    replicates = np.arange(35)[::-1] * 1000
    expected = [drawn_counts(n, KEY, r)[first:stop] @ values for r in replicates]
    assert_same(resampled_sums(values, first, n, KEY, replicates), expected)


def test_rows_beyond_two_to_the_32():
    n, first = 10**12, 3 << 37
    drawn = resampled_sums(np.ones((BLOCK_ROWS, 1)), first, n, KEY, np.arange(3))
    assert drawn[:, 0].tolist() == [draws.block_draws(first, n, KEY, r) for r in range(3)]


@pytest.mark.parametrize("n", [1, 31, 63, 777, 3000])
def test_many_replicates_split_as_one_does(n):
    values = np.random.default_rng(0).integers(-99, 99, (n, 1)).astype(float)
    expected = [drawn_counts(n, KEY, r) @ values for r in range(300)]
    assert_same(resampled_sums(values, 0, n, KEY, np.arange(300)), expected)


def test_sums_span_several_walks():
    n, first = 3 * ROWS_PER_WALK - 1, ROWS_PER_WALK - 5
    values = np.random.default_rng(0).integers(-99, 99, (n - first, 1)).astype(float)
    expected = [drawn_counts(n, KEY, r)[first:] @ values for r in range(3)]
    assert_same(resampled_sums(values, first, n, KEY, np.arange(3)), expected)
