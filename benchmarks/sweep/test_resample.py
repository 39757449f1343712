"""The bootstraps, their intervals and the jackknife, beside SciPy, arch and plain NumPy."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import gpudds as gd
from benchmarks.sweep import resample_peers as peers
from benchmarks.sweep.forms import FORMS, TEN_TIMES, USUAL, Job, float64, matrix
from benchmarks.sweep.resample_peers import column

SIZES = ["tiny", USUAL, TEN_TIMES]
CONTAINERS = [*SIZES, "tiny pandas", "DArray"]
"""Every job reads its columns in one way, so types and widths are timed on the jobs of `ANY_FORM` alone."""


def _boot(statistic, **options):
    """Each option's value comes from the number of rows."""
    return lambda x, R: gd.boot(x, statistic, R, seed=0, **{k: v(len(x)) for k, v in options.items()}).t


def _scheme(sim, statistic=None, **options):
    return _boot(statistic or gd.stats.mean(0), sim=lambda n: sim, **options)


def _bootstrap(samples, statistic, function, R, **options):
    result = function(samples, statistic, n_resamples=R, rng=0, **{"method": "percentile", **options})
    return result.bootstrap_distribution.T


def _scipy(statistic, columns=slice(None), **options):
    def run(x, R):
        x = float64(x)[:, columns]
        samples = tuple(x.T) if isinstance(columns, list) else (x,)
        return _bootstrap(samples, statistic, stats.bootstrap, R, batch=max(2**20 // x.size, 1), **options)

    return run


def _own(data, i):
    return np.asarray(data)[i, 0].max()


def _shifted_product(data, i):
    values = np.asarray(data)[:, 0]
    return values[i] @ values


def _difference(a, b, axis):
    return a.mean(axis) - b.mean(axis)


def _normal(data, mle, rng):
    return rng.normal(mle, size=len(data))


def _lagged(series):
    return series[1:] @ series[:-1]


def _noise(series, length, arguments, rng):
    return rng.normal(size=length)


def _death_rate(cases):
    return cases[:, 1].sum() / cases[:, 0].sum()


def _censored(sim, peer):
    return Job(
        lambda x, R: gd.censboot(peers.lifetimes(len(x)), _death_rate, R, sim, seed=0).t,
        lambda x, R: peer(peers.lifetimes(len(x)), _death_rate, R),
    )


def _series(peer, **options):
    return Job(
        lambda x, R: gd.tsboot(column(x), _lagged, R, seed=0, **options).t,
        lambda x, R: peer(column(x), _lagged, R),
    )


_five, _triples, _tens = (partial(peers.labels, **size) for size in ({"count": 5}, {"rows": 3}, {"rows": 10}))

ANY_FORM = {
    "boot mean": Job(_boot("mean"), _scipy(np.mean)),
    "boot var": Job(_boot("var"), _scipy(np.var)),
    "boot median": Job(_boot("median"), _scipy(np.median)),
    "boot trimmed_mean": Job(
        _boot(gd.stats.trimmed_mean(0.1, 0)), _scipy(lambda v, axis: stats.trim_mean(v, 0.1, axis), 0)
    ),
    "boot corr": Job(_boot("corr"), partial(peers.of_rows, peers.correlations), 33),
    "boot lm": Job(_boot(gd.stats.lm(0)), partial(peers.of_rows, peers.regression), 33),
    "boot pca_sdev": Job(_boot(gd.stats.pca_sdev(2)), partial(peers.of_rows, peers.two_deviations), 33),
    "boot, own function": Job(_boot(_own), partial(peers.of_indices, _own)),
    "bootstrap": Job(lambda x, R: _bootstrap((x,), np.mean, gd.bootstrap, R), _scipy(np.mean)),
    "tsboot": Job(
        lambda x, R: gd.tsboot(x, "mean", R, l=10, seed=0).t,
        lambda x, R: peers.fixed_blocks(float64(x), partial(np.mean, axis=0), R),
    ),
}

OF_A_FEW_COLUMNS = {
    "boot quantile": Job(
        _boot(gd.stats.quantile([0.1, 0.9], 0)), _scipy(partial(np.quantile, q=[0.1, 0.9]), 0)
    ),
    "boot ratio": Job(
        _boot(gd.stats.ratio(0, 1)), _scipy(lambda a, b, axis: a.sum(axis) / b.sum(axis), [0, 1], paired=True)
    ),
    "boot compare": Job(
        lambda x, R: _boot(gd.stats.compare(gd.stats.mean(0), peers.labels(len(x), count=2), 0))(x, R),
        peers.two_groups,
    ),
    "boot, 5 strata": Job(_boot(gd.stats.mean(0), strata=_five), partial(peers.stratified, _five)),
    "boot, strata of 3": Job(_boot(gd.stats.mean(0), strata=_triples), partial(peers.stratified, _triples)),
    "boot, clusters of 10": Job(_boot(gd.stats.mean(0), cluster=_tens), partial(peers.clustered, _tens)),
    "boot, importance": Job(_boot(gd.stats.mean(0), importance=peers.chances), peers.importance),
    "boot, importance in strata of 3": Job(
        _boot(gd.stats.mean(0), importance=peers.chances, strata=_triples), peers.importance_in_triples
    ),
    "boot, balanced": Job(_scheme("balanced"), peers.balanced),
    "boot, antithetic": Job(_scheme("antithetic"), peers.antithetic),
    "boot, Bayesian": Job(_scheme("bayesian"), peers.bayesian),
    "boot, Poisson": Job(_scheme("poisson"), peers.poisson),
    "boot, Poisson in strata of 3": Job(_scheme("poisson", strata=_triples), peers.poisson),
}

OF_VECTORS = {
    "boot, permutation": Job(
        _scheme("permutation", _shifted_product), partial(peers.permuted, _shifted_product)
    ),
    "boot, parametric": Job(
        lambda x, R: gd.boot(column(x), np.max, R, "parametric", ran_gen=_normal, mle=3.0, seed=0).t,
        lambda x, R: peers.looped(lambda rng: np.max(_normal(x, 3.0, rng)), R),
    ),
    "bootstrap, two samples": Job(
        lambda x, R: _bootstrap((column(x), column(x, 1)), _difference, gd.bootstrap, R),
        _scipy(_difference, [0, 1]),
    ),
    "tsboot, own function": _series(peers.fixed_blocks, l=10),
    "tsboot, geometric": _series(peers.geometric_blocks, l=10, sim="geometric"),
    "tsboot, scramble": _series(peers.scrambled, sim="scramble"),
    "tsboot, model": _series(
        lambda v, f, R: peers.looped(lambda rng: f(_noise(v, len(v), None, rng)), R),
        sim="model",
        ran_gen=_noise,
    ),
    "censboot": _censored("ordinary", lambda cases, f, R: peers.of_rows(f, cases, R)),
    "censboot, model": _censored("model", peers.from_survival_curves),
    "censboot, cond": _censored("cond", peers.given_censoring),
    "censboot, weird": _censored("weird", peers.weird),
}

JOBS = ANY_FORM | OF_A_FEW_COLUMNS | OF_VECTORS
CASES = [
    (name, form)
    for jobs, forms in [(ANY_FORM, FORMS), (OF_A_FEW_COLUMNS, CONTAINERS), (OF_VECTORS, SIZES)]
    for name in jobs
    for form in forms
]


SLOW_PEERS = {
    *("boot mean", "boot var", "boot median", "boot lm", "bootstrap", "boot quantile", "boot, importance"),
    *("boot, balanced", "boot, Poisson", "boot, Poisson in strata of 3", "boot, parametric"),
    *("tsboot, scramble", "tsboot, model", "censboot, model", "censboot, cond", "censboot, weird"),
    "boot, importance in strata of 3",
}


def replicates(name, form):
    """The usual 999, or few where the peers would take minutes. That counts our fixed costs more heavily."""
    if form.startswith("tiny"):
        return 999
    return 8 if name in SLOW_PEERS else 20 if name in ("boot corr", "boot pca_sdev", "tsboot") else 40


@pytest.mark.parametrize(("name", "form"), CASES)
def test_replicates(sweep, name, form):
    job, count = JOBS[name], replicates(name, form)
    x = matrix(form, job.most_columns)
    found = sweep(
        name, form, partial(job.ours, x.ours, count), partial(job.peer, x.theirs, count), shards=x.shards
    )
    ours, theirs = (np.reshape(t, (count, -1)) for t in found)
    error = 6 * np.hypot(ours.std(axis=0), theirs.std(axis=0)) / count**0.5
    assert np.median(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / error) < 1
    assert abs(np.median(np.log(ours.std(axis=0) / theirs.std(axis=0)))) < 6 / count**0.5


def _first_mean(data, i):
    return np.asarray(data)[i, 0].mean()


JACKKNIVES = {
    "jackknife mean": Job("mean", peers.means_without_each),
    "jackknife var": Job("var", peers.variances_without_each),
    "jackknife median": Job(gd.stats.median(0), peers.medians_without_each),
    "jackknife lm": Job(gd.stats.lm(0), peers.regressions_without_each),
    "jackknife, own function": Job(_first_mean, partial(peers.without_each, _first_mean)),
}


@pytest.mark.parametrize("form", CONTAINERS)
@pytest.mark.parametrize("name", JACKKNIVES)
def test_jackknife(sweep, name, form):
    (statistic, peer, _), x = JACKKNIVES[name], matrix(form)
    if callable(statistic) and len(x.theirs) > 1000:
        pytest.skip("both take quadratic time")
    ours, (values, _, se, _) = sweep(
        name,
        form,
        partial(gd.jackknife, x.ours, statistic),
        lambda: peers.jackknife_summary(*peer(x.theirs)),
        shards=x.shards,
    )
    np.testing.assert_allclose(ours.values, values, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(ours.se, se, rtol=1e-6)


@pytest.mark.parametrize("form", SIZES)
def test_jack_after_boot(sweep, form):
    """As R does, both make the replicates' draws again from the seed."""
    x, levels = column(matrix(form).theirs), [0.05, 0.5, 0.95]
    n, result = len(x), gd.boot(x, "mean", 999 if form == "tiny" else 64, seed=0)
    peer = partial(peers.after_boot, result.t[:, 0], n, levels=levels)
    rng = np.random.default_rng(0)
    ours, _ = sweep(
        "jack_after_boot",
        form,
        partial(result.jack_after_boot, alpha=levels),
        partial(peer, lambda r: rng.integers(n, size=n)),
    )
    np.testing.assert_allclose(ours.quantiles, peer(result.indices), atol=1e-12)


@pytest.mark.parametrize("form", ["tiny", USUAL, "200 columns"])
@pytest.mark.parametrize("kind", ["norm", "basic", "stud", "perc", "bca"])
def test_intervals(sweep, kind, form):
    """Each row is a replicate, and each column an output."""
    t = matrix(form).theirs
    t0, variances, influence = t.mean(axis=0), np.exp(t / 10), t[:50] - t[:50].mean(axis=0)
    given = {"bca": {"influence": influence}, "stud": {"var_t0": variances[0], "var_t": variances}}
    ours, theirs = sweep(
        f"boot_ci {kind}",
        form,
        partial(gd.boot_ci, t0, t, kind, 0.8, **given.get(kind, {})),
        partial(peers.interval, t0, t, kind, **given.get(kind, {})),
    )
    # R interpolates between neighbouring replicates on the normal scale.
    np.testing.assert_allclose([ours.low, ours.high], theirs, atol=30 / len(t))
