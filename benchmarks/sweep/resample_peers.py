"""What one writes in NumPy for the resampling that SciPy and arch lack. Replicates lie along the rows."""

from functools import cache, partial

import numpy as np
import scipy.linalg
from scipy.special import ndtr, ndtri

from benchmarks.sweep.forms import float64

BATCH_VALUES = 1 << 17


def column(x, j=0):
    return np.ascontiguousarray(np.asarray(x)[:, j], np.float64)


@cache
def labels(n, count=None, rows=None):
    """That many groups, or groups of that many rows, in random order."""
    return np.random.default_rng(1).permutation(n) % (count or n // rows)


@cache
def chances(n):
    return 1 + np.random.default_rng(1).random(n) / n**0.5


@cache
def lifetimes(n):
    failure, censoring = np.random.default_rng(1).exponential([[1], [2]], (2, n))
    return np.column_stack([np.minimum(failure, censoring), failure <= censoring])


def looped(replicate, count):
    rng = np.random.default_rng(0)
    return np.array([replicate(rng) for _ in range(count)])


def _batched(replicates, n, count):
    """`replicates(rng, shape)` makes as many at once as fit in the cache."""
    rng, step = np.random.default_rng(0), max(BATCH_VALUES // n, 1)
    return np.concatenate([replicates(rng, (min(step, count - k), n)) for k in range(0, count, step)])


def of_indices(statistic, x, count):
    n = len(x)
    return looped(lambda rng: statistic(x, rng.integers(n, size=n)), count)


def of_rows(statistic, x, count):
    return of_indices(lambda data, i: statistic(data.take(i, axis=0)), float64(x), count)


def permuted(statistic, x, count):
    return looped(lambda rng: statistic(x, rng.permutation(len(x))), count)


def regression(x):
    return np.linalg.lstsq(np.c_[np.ones(len(x)), x[:, 1:]], x[:, 0])[0]


@cache
def _above_diagonal(p):
    return np.triu_indices(p, 1)


def correlations(x):
    return np.corrcoef(x.T)[_above_diagonal(x.shape[1])]


def two_deviations(x):
    return np.sqrt(np.linalg.eigvalsh(np.cov(x.T))[:-3:-1])


def _means(values, count):
    return _batched(lambda rng, shape: values[rng.integers(shape[1], size=shape)].mean(1), len(values), count)


def two_groups(x, count):
    values, treated = column(x), labels(len(x), count=2) == 1
    return _means(values[treated], count) - _means(values[~treated], count)[::-1]


def stratified(strata, x, count):
    codes = np.unique(strata(len(x)), return_inverse=True)[1]
    values, sizes = column(x)[np.argsort(codes)], np.bincount(codes)
    firsts, sizes = (sizes.cumsum() - sizes).repeat(sizes), sizes.repeat(sizes)
    return _batched(
        lambda rng, shape: values[firsts + (rng.random(shape) * sizes).astype(int)].mean(1), len(x), count
    )


def clustered(clusters, x, count):
    codes = np.unique(clusters(len(x)), return_inverse=True)[1]
    totals, sizes = np.bincount(codes, column(x)), np.bincount(codes)

    def ratios(rng, shape):
        drawn = rng.integers(len(sizes), size=shape)
        return totals[drawn].sum(1) / sizes[drawn].sum(1)

    return _batched(ratios, len(sizes), count)


def importance(x, count):
    """With the likelihood ratios, which the summaries need."""
    p = chances(len(x)) / chances(len(x)).sum()
    both = np.column_stack([column(x) / len(x), -np.log(len(x) * p)])
    return _batched(lambda rng, shape: rng.multinomial(len(p), p, shape[0]) @ both, len(x), count)[:, 0]


def balanced(x, count):
    return np.random.default_rng(0).permutation(np.tile(column(x), count)).reshape(count, -1).mean(1)


def antithetic(x, count):
    values = np.sort(column(x))

    def pairs(rng, shape):
        drawn = rng.integers(len(values), size=shape)
        return np.column_stack([values[drawn].mean(1), values[::-1][drawn].mean(1)])

    return _batched(pairs, len(x), (count + 1) // 2).ravel()[:count]


def _weighted(weights, x, count):
    both = np.column_stack([column(x), np.ones(len(x))])
    return np.divide(*_batched(lambda rng, shape: weights(rng, shape) @ both, len(x), count).T)


def bayesian(x, count):
    return _weighted(np.random.Generator.standard_exponential, x, count)


def poisson(x, count):
    return _weighted(lambda rng, shape: rng.poisson(1.0, shape), x, count)


def fixed_blocks(series, statistic, count):
    from arch.bootstrap import CircularBlockBootstrap

    return CircularBlockBootstrap(10, series, seed=0).apply(statistic, count)


def geometric_blocks(series, statistic, count):
    from arch.bootstrap import StationaryBootstrap

    return StationaryBootstrap(10, series, seed=0).apply(statistic, count)


def scrambled(series, statistic, count):
    mean, spectrum = series.mean(), np.fft.fft(series - series.mean())
    return looped(
        lambda rng: statistic(
            mean + 2**0.5 * np.fft.ifft(np.exp(2j * np.pi * rng.random(len(series))) * spectrum).real
        ),
        count,
    )


def importance_in_triples(x, count):
    """With the likelihood ratios. A few rows are left over, so some strata have four."""
    codes, n = labels(len(x), rows=3), len(x)
    order, sizes = np.argsort(codes), np.bincount(codes)
    p, firsts = (
        (chances(n) / np.bincount(codes, chances(n))[codes])[order],
        (sizes.cumsum() - sizes).repeat(sizes),
    )
    both, sizes = (
        np.column_stack([column(x)[order] / n, -np.log(sizes.repeat(sizes) * p)]),
        sizes.repeat(sizes),
    )
    ends = p.cumsum() - codes[order]
    limits = [
        np.where(k + 1 < sizes, ends.take(firsts + k, mode="clip"), 1.0) for k in range(sizes.max() - 1)
    ]

    def sums(rng, shape):
        u = rng.random(shape)
        return np.ones(n) @ both.take(firsts + sum(u >= limit for limit in limits), axis=0)

    return _batched(sums, n, count)[:, 0]


def _survival_curves(cases):
    """For times with no ties: the sorted cases, and the distribution functions of failure and censoring."""
    (times, failed), n = cases[cases[:, 0].argsort()].T, len(cases)
    return (
        times,
        failed == 1,
        [1 - np.cumprod(1 - ended / np.arange(n, 0, -1)) for ended in (failed, 1 - failed)],
    )


def _observed(failure, censoring):
    return np.column_stack([np.minimum(failure, censoring), failure <= censoring])


def from_survival_curves(cases, statistic, count):
    times, _, curves = _survival_curves(cases)
    laws = [*zip((np.append(times, np.inf), np.append(times, times[-1])), curves, strict=True)]
    return looped(
        lambda rng: statistic(_observed(*(t[c.searchsorted(rng.random(len(c)))] for t, c in laws))), count
    )


def given_censoring(cases, statistic, count):
    times, failed, (of_failure, of_censoring) = _survival_curves(cases)
    failures, censorings, passed = np.append(times, np.inf), np.append(times, times[-1]), of_censoring[failed]

    def replicate(rng):
        censoring = times.copy()
        censoring[failed] = censorings[
            of_censoring.searchsorted(passed + (1 - passed) * rng.random(len(passed)))
        ]
        return statistic(_observed(failures[of_failure.searchsorted(rng.random(len(times)))], censoring))

    return looped(replicate, count)


def weird(cases, statistic, count):
    cases = cases[cases[:, 0].argsort()]
    failed = cases[:, 1] == 1
    censored, failures, at_risk = cases[~failed], cases[failed], np.arange(len(cases), 0, -1)[failed]
    shares = 1 / at_risk
    return looped(
        lambda rng: statistic(
            np.concatenate([censored, failures.repeat(rng.binomial(at_risk, shares), axis=0)])
        ),
        count,
    )


def after_boot(t, n, draws, levels):
    """The centred quantiles of the replicates that lack each row. `draws(r)` makes replicate r's again."""
    order, absent = np.argsort(t), np.ones((len(t), n), bool)
    for flags, r in zip(absent, order, strict=True):
        flags[draws(r)] = False
    found, step = [], max(8 * BATCH_VALUES // len(t), 1)
    for first in range(0, n, step):
        flags = np.ascontiguousarray(absent[:, first : first + step].T)
        values, counts = np.tile(t[order], len(flags)).take(np.flatnonzero(flags)), flags.sum(axis=1)
        starts, ranks = counts.cumsum() - counts, np.outer(counts - 1, levels)
        low, high = (values[starts[:, None] + end(ranks).astype(int)] for end in (np.floor, np.ceil))
        found.append(low + (high - low) * (ranks % 1) - (np.add.reduceat(values, starts) / counts)[:, None])
    return np.concatenate(found)


def means_without_each(x):
    x = float64(x)
    mean = x.mean(axis=0)
    return mean, (mean - x) / (len(x) - 1)


def variances_without_each(x):
    x, n = float64(x), len(x)
    squares = x - x.mean(axis=0)
    squares *= squares
    variances = squares.sum(axis=0) / (n - 1)
    return variances, (variances - n / (n - 1) * squares) / (n - 2)


def medians_without_each(x):
    values, half = column(x), len(x) // 2
    low, middle, high = np.partition(values, [half - 1, half, half + 1])[half - 1 : half + 2]
    if len(x) % 2 == 0:
        t0, without = (low + middle) / 2, np.where(values <= low, middle, low)
    else:
        t0 = middle
        without = (np.where(values < middle, middle, low) + np.where(values > middle, middle, high)) / 2
    return np.array([t0]), (without - t0)[:, None]


def regressions_without_each(x):
    """From the leverages, with no fit for each row."""
    x = float64(x)
    q, r = scipy.linalg.qr(np.c_[np.ones(len(x)), x[:, 1:]], mode="economic")
    rotated, inverse = x[:, 0] @ q, np.linalg.inv(r)
    steps = (q @ rotated - x[:, 0]) / (1 - np.einsum("ij,ij->i", q, q))
    return inverse @ rotated, q @ inverse.T * steps[:, None]


def without_each(statistic, x):
    every = np.arange(len(x))
    t0 = np.array([statistic(x, every)])
    return t0, np.array([[statistic(x, every[every != j])] for j in range(len(x))]) - t0


def jackknife_summary(t0, moves):
    """The values, bias, standard errors and pseudo-values."""
    n = len(moves)
    return t0 + moves, (n - 1) * moves.mean(axis=0), (n - 1) ** 0.5 * moves.std(axis=0), t0 - (n - 1) * moves


def interval(t0, t, kind, influence=None, var_t0=None, var_t=None):
    """At 80%, from the ranks (R + 1) p."""
    tails, quantile = np.array([0.1, 0.9]), partial(np.quantile, axis=0, method="weibull")
    if kind == "norm":
        return 2 * t0 - t.mean(axis=0) + ndtri(tails)[:, None] * t.std(axis=0, ddof=1)
    if kind == "stud":
        return t0 - np.sqrt(var_t0) * quantile((t - t0) / np.sqrt(var_t), tails[::-1])
    if kind != "bca":
        ends = quantile(t, tails)
        return ends if kind == "perc" else 2 * t0 - ends[::-1]
    bias, a = ndtri((t < t0).mean(axis=0)), (influence**3).sum(0) / (6 * (influence**2).sum(0) ** 1.5)
    z = bias + ndtri(tails)[:, None]
    levels = ndtr(bias + z / (1 - a * z))
    return np.transpose([quantile(each, own) for each, own in zip(t.T, levels.T, strict=True)])
