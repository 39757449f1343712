from functools import lru_cache, partial
from timeit import repeat

import numpy as np
import pytest
from sklearn.decomposition import PCA, IncrementalPCA

import gpudds as gd
from tests.support import centred, correlated, run_script

TARGETS = [(240_000, 70, 2), (4_000_000, 10, 4), (50_000, 500, 1.1), (1_000, 10, 1)]
UNTUNED = [(5_000_000, 3), (1_000_000, 17), (500_000, 33), (100_000, 200), (10_000, 2_000), (100, 4)]


@lru_cache(maxsize=1)
def data(n, p):
    return correlated(n, p) + 100


def deficient(x):
    return np.column_stack([x[:, :-1], x[:, 0] + x[:, 1]])


def frame(library):
    return lambda x: pytest.importorskip(library).DataFrame({f"c{j}": x[:, j] for j in range(x.shape[1])})


FORMS = {
    "float32": lambda x: x.astype(np.float32),
    "int16": lambda x: (100 * x).astype(np.int16),
    "Fortran order": np.asfortranarray,
    "every other row and column": lambda x: np.repeat(np.repeat(x, 2, axis=0), 2, axis=1)[::2, ::2],
    "pandas": frame("pandas"),
    "Polars": frame("polars"),
    "rank-deficient": deficient,
}

FITS = {
    "gpudds": lambda x: gd.prcomp(x, retx=False).sdev[0] ** 2,
    "scikit-learn": lambda x: PCA().fit(x).explained_variance_[0],
}


def check_first_variance(variance, x, who):
    if who == "gpudds":  # The peer is not accurate on every form.
        exact = np.linalg.eigvalsh(np.cov(np.asarray(x, np.float64), rowvar=False))[-1]
        assert variance == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize("who", FITS)
@pytest.mark.parametrize(("n", "p", "required"), TARGETS + [(n, p, None) for n, p in UNTUNED])
def test_fit(race, n, p, required, who):
    x = data(n, p)
    check_first_variance(race(f"PCA, {n:,} x {p}", who, lambda: FITS[who](x), required), x, who)


def test_share_of_the_product_rate(report):
    """A covariance counts as n p^2 operations. The rate is BLAS's best on large square matrices."""
    x, (a, b, out) = data(240_000, 70), np.ones((3, 2000, 2000))
    ours = x.size * 70 / min(repeat(lambda: FITS["gpudds"](x), number=1, repeat=100))
    limit = 2 * 2000**3 / min(repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=9))
    figure = f"{ours / 1e9:.0f} of {limit / 1e9:.0f} GFLOP/s, {ours / limit:.0%} (75% required)"
    report("PCA, 240,000 x 70, against the float64 product rate", figure + " MISSED" * (ours < 0.75 * limit))


@pytest.mark.parametrize("who", FITS)
@pytest.mark.parametrize("form", FORMS)
def test_fit_other_forms(race, form, who):
    x = FORMS[form](data(240_000, 70))
    check_first_variance(race(f"PCA, 240,000 x 70, {form}", who, lambda: FITS[who](x)), x, who)


@pytest.mark.parametrize("who", ["gpudds", "scikit-learn"])
def test_scores(race, who):
    x = data(240_000, 70)
    fit = (lambda: gd.prcomp(x).x) if who == "gpudds" else (lambda: PCA().fit_transform(x))
    scores = race("PCA with all scores, 240,000 x 70", who, fit)
    assert scores[:, 0].var(ddof=1) == pytest.approx(FITS["gpudds"](x))


@pytest.mark.parametrize("who", ["gpudds", "NumPy"])
def test_cov(race, who):
    x = data(240_000, 70)
    matrix = race("Covariance, 240,000 x 70", who, lambda: gd.cov(x) if who == "gpudds" else np.cov(x.T))
    assert matrix[0, 1] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("form", [None, "rank-deficient"])
def test_ten_times_the_rows(race, form):
    x = gd.random.normal((2_400_000, 70), loc=100, seed=0).collect()
    x = deficient(x) if form else x
    work = "PCA, 2,400,000 x 70" + f", {form}" * bool(form)
    assert race(work, "gpudds", lambda: FITS["gpudds"](x)) > 1


def exact_variances(x):
    """From the short side's Gram matrix: right for the leading components of these data."""
    shifted = centred(x)
    gram = shifted.T @ shifted if len(x) > x.shape[1] else shifted @ shifted.T
    return np.linalg.eigvalsh(gram)[::-1] / (len(x) - 1)


ESTIMATORS = {"gpudds": gd.PCA, "scikit-learn": PCA}


@pytest.mark.parametrize("who", ESTIMATORS)
@pytest.mark.parametrize(("dtype", "required"), [("float64", 2), ("float32", 1)])
def test_fit_transform(race, report, dtype, required, who):
    x, work = data(240_000, 70).astype(dtype), f"PCA(5).fit_transform, 240,000 x 70, {dtype}"
    fit = ESTIMATORS[who](5)
    assert race(work, who, lambda: fit.fit_transform(x), required).dtype == dtype
    error = np.abs(fit.explained_variance_ / exact_variances(x)[:5] - 1).max()
    report(f"{work}, {who}'s largest error in a variance", f"{error:.1e}")
    assert who != "gpudds" or error < 1e-12


@pytest.mark.parametrize("who", ESTIMATORS)
@pytest.mark.parametrize(
    ("n", "p", "signal", "required"),
    [(500, 100_000, 0, 2), (100, 5_000, 0, None), (10_000, 4_000, 30, None), (10_000, 4_000, 0, None)],
)
def test_few_components(race, report, n, p, signal, required, who):
    """Noise, whose flat spectrum is an iteration's worst case, plus `signal` stronger directions."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p)) + 100
    x += rng.standard_normal((n, signal)) * 0.9 ** np.arange(signal) @ rng.standard_normal((signal, p))
    work = f"PCA(10).fit, {n:,} x {p:,}, {'30 directions in noise' if signal else 'noise'}"
    fit = race(work, who, lambda: ESTIMATORS[who](10, random_state=0).fit(x), required)
    error = np.abs(fit.explained_variance_ / exact_variances(x)[:10] - 1).max()
    report(f"{work}, {who}'s largest error in a variance", f"{error:.1e}")
    assert who != "gpudds" or error < 1e-11


@pytest.mark.parametrize("who", ESTIMATORS)
def test_partial_fit(race, who):
    x = data(1_000_000, 70)

    def fit():
        estimator = gd.PCA(5) if who == "gpudds" else IncrementalPCA(5)
        for batch in np.split(x, 100):
            estimator.partial_fit(batch)
        return estimator.explained_variance_[0]

    check_first_variance(race("partial_fit, 100 batches of 10,000 x 70", who, fit, 10), x, who)


@pytest.mark.parametrize("who", ["gpudds", "NumPy"])
def test_weighted_cov(race, who):
    x, counts = data(240_000, 70), np.arange(240_000) % 4
    cov = (lambda: gd.cov(x, weights=counts)) if who == "gpudds" else (lambda: np.cov(x.T, fweights=counts))
    assert race("Weighted covariance, 240,000 x 70", who, cov)[0, 1] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("function", [gd.cov, partial(gd.prcomp, retx=False)], ids=["cov", "prcomp"])
@pytest.mark.parametrize(("n", "p"), [(20_000, 10), (240_000, 70)])
def test_an_extra_shard(report, request, n, p, function):
    few, many = (gd.asarray(data(n, p), shards) for shards in (None, 1000))
    base, total = (min(repeat(partial(function, x), number=1, repeat=15)) for x in (few, many))
    report(
        f"An extra shard in {request.node.callspec.id}", f"{(total - base) * 1e3:.1f} us (required: under 20)"
    )


START = """
    import time
    start = time.perf_counter()
    import gpudds as gd
    imported = time.perf_counter()
    {call}
    print(imported - start, time.perf_counter() - imported)
"""


@pytest.mark.parametrize(
    "call", ["gd.prcomp([[1.0, 2], [2, 1], [4, 4]])", "gd.boot([1.0, 2, 4], 'mean', 99)"]
)
def test_first_call(report, tmp_path, call):
    script, name = START.format(call=call), call.partition("(")[0]
    cold, warm = (run_script(script, NUMBA_CACHE_DIR=str(tmp_path)).split() for _ in range(2))
    assert list(tmp_path.iterdir())
    report("import gpudds", f"{float(warm[0]):.2f} s")
    report(f"First {name} in a process", f"{float(warm[1]):.2f} s; {float(cold[1]):.2f} s on an empty cache")
