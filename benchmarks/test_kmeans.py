"""k-means beside scikit-learn and Faiss, and on a GPU beside CuPy."""

from functools import lru_cache, partial

import numpy as np
import pytest
from sklearn import cluster

import gpudds as gd
from benchmarks.test_gpu import cupy, finished  # noqa: F401
from tests.models.kmeans_checks import blobs
from tests.support import peak_bytes

STEPS = 20
SHAPES = [(1_000_000, 16, 16), (200_000, 100, 100)]


@lru_cache(maxsize=1)
def data(n, p, k, dtype="f8", order="C"):
    x = blobs(n, p, k)
    return np.asarray(x if dtype[0] == "f" else 10 * x, dtype, order)


def from_centres(kind, x, centres, **options):
    return (
        kind(len(centres), init=centres, n_init=1, max_iter=STEPS, tol=0, **options).fit(x).cluster_centers_
    )


def with_faiss(x, centres):
    """On every row, and without the last pass that labels them. Faiss works in float32."""
    fit = pytest.importorskip("faiss").Kmeans(
        x.shape[1], len(centres), niter=STEPS, max_points_per_centroid=len(x)
    )
    fit.train(x, init_centroids=centres.astype(np.float32))
    return fit.centroids


FITS = {
    "gpudds": partial(from_centres, gd.KMeans),
    "scikit-learn Lloyd": partial(from_centres, cluster.KMeans),
    "scikit-learn Elkan": partial(from_centres, cluster.KMeans, algorithm="elkan"),
    "Faiss": with_faiss,
}


def inertia(x, centres):
    """In float64, by scikit-learn."""
    x, fit = np.asarray(x, np.float64), cluster.KMeans(len(centres))
    fit.fit(x[: 2 * len(centres)]).cluster_centers_ = np.ascontiguousarray(centres, np.float64)
    return -fit.score(x)


@lru_cache
def exact_inertia(n, p, k, dtype, order):
    x = data(n, p, k, dtype, order).astype(np.float64)
    return inertia(x, from_centres(cluster.KMeans, x, x[:k]))


def check_inertia(who, centres, *form):
    """The peers' float32 rounding sends a few rows elsewhere. So do exact ties between integers."""
    allowed = 1e-3 if who != "gpudds" else 1e-10 if form[3][0] == "f" else 1e-4
    assert inertia(data(*form), centres) == pytest.approx(exact_inertia(*form), rel=allowed)


@pytest.mark.parametrize("who", FITS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
def test_from_given_centres(race, n, p, k, dtype, who):
    x = data(n, p, k, dtype, "C")
    work = f"k-means, {STEPS} steps, {n:,} x {p} {x.dtype}, k = {k}"
    check_inertia(who, race(work, who, lambda: FITS[who](x, x[:k]), 2, memory=False), n, p, k, dtype, "C")


@pytest.mark.parametrize("who", list(FITS)[:2])
@pytest.mark.parametrize(
    ("n", "p", "k", "dtype", "order", "table"),
    [
        (150, 4, 3, "f8", "C", None),
        (2_000, 10, 8, "f8", "C", None),
        (500_000, 3, 8, "f8", "C", None),
        (100_000, 2, 500, "f4", "C", None),
        (200_000, 17, 10, "f4", "C", None),
        (100_000, 33, 50, "f8", "C", None),
        (30_000, 200, 8, "f4", "C", None),
        (30_000, 200, 8, "f4", "F", None),
        (100_000, 33, 20, "f8", "F", None),
        (200_000, 17, 10, "i4", "C", None),
        (150, 4, 3, "f8", "C", "pandas"),
        (200_000, 17, 10, "f8", "C", "pandas"),
        (200_000, 17, 10, "f8", "C", "polars"),
    ],
)
def test_other_inputs(race, n, p, k, dtype, order, table, who):
    values = data(n, p, k, dtype, order)
    x = (
        pytest.importorskip(table).DataFrame(dict(zip(map(str, range(p)), values.T, strict=True)))
        if table
        else values
    )
    work = f"k-means, up to {STEPS} steps, {n:,} x {p} {values.dtype}, {table or 'order ' + order}, k = {k}"
    centres = race(work, who, lambda: FITS[who](x, values[:k]), 1, memory=False)
    check_inertia(who, centres, n, p, k, dtype, order)


KINDS = {"gpudds": gd.KMeans, "scikit-learn": cluster.KMeans}


@pytest.mark.parametrize("who", KINDS)
@pytest.mark.parametrize("apart", [4, 40])
@pytest.mark.parametrize(
    ("n", "p", "k"),
    [(150, 4, 3), (5_000, 10, 8), (300_000, 3, 2), (200_000, 16, 16), (20_000, 200, 8), (20_000, 50, 100)],
)
def test_default_starts(race, report, n, p, k, apart, who):
    x = blobs(n, p, k, apart)
    work = f"k-means, default settings, {n:,} x {p}, k = {k}, centres {apart} apart"
    fit = race(work, who, lambda: KINDS[who](k, random_state=0).fit(x), 1, memory=False)
    assert fit.inertia_ == pytest.approx(inertia(x, fit.cluster_centers_))
    report(f"{work}, {who}", f"inertia {fit.inertia_:.6g} after {fit.n_iter_} steps")


@pytest.mark.parametrize("who", KINDS)
@pytest.mark.parametrize("method", ["predict", "transform"])
@pytest.mark.parametrize(("n", "p", "k"), [(150, 4, 3), (500_000, 16, 16), (50_000, 100, 100)])
def test_new_rows(race, n, p, k, method, who):
    x = data(n, p, k, "f8", "C")
    fit, expected = (
        kind(k, init=x[:k], n_init=1, max_iter=1).fit(x) for kind in (KINDS[who], cluster.KMeans)
    )
    result = race(
        f"k-means {method}, {n:,} x {p}, k = {k}", who, lambda: getattr(fit, method)(x), memory=False
    )
    np.testing.assert_allclose(result[-100:], getattr(expected, method)(x[-100:]), atol=1e-6)


@pytest.mark.parametrize(("n", "p", "k"), SHAPES)
def test_scratch(report, n, p, k):
    x = data(n, p, k, "f4", "C")
    for start, init in [("given centres", x[:k]), ("k-means||", "k-means||")]:
        peak = peak_bytes(partial(gd.KMeans(k, init=init, max_iter=3).fit, x))
        report(f"k-means scratch and labels, {n:,} x {p}, from {start}", f"{peak / n:.1f} bytes a row")


def with_cupy(xp, x, centres):
    """A product for the distances and another for the sums, in the data's own type, a tile at a time."""
    centres, clusters = xp.asarray(centres), xp.arange(len(centres))
    height = (256 << 20) // (x.itemsize * len(centres))
    for _ in range(STEPS):
        sums, sizes = xp.zeros(centres.shape), xp.zeros(len(centres))
        for start in range(0, len(x), height):
            tile = x[start : start + height]
            labels = ((centres**2).sum(axis=1) / 2 - tile @ centres.T).argmin(axis=1)
            members = (labels[:, None] == clusters).astype(x.dtype)
            sums += members.T @ tile
            sizes += members.sum(axis=0)
        centres = (sums / sizes[:, None]).astype(x.dtype)
    return centres.get()


ON_A_GPU = {"gpudds": lambda xp, x, centres: from_centres(gd.KMeans, x, centres), "CuPy": with_cupy}


@pytest.mark.parametrize("who", ON_A_GPU)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "p", "k"), [(10 * n, p, k) for n, p, k in SHAPES])
def test_on_a_gpu(cupy, race, n, p, k, dtype, who):  # noqa: F811
    values = data(n, p, k, dtype, "C")
    fit = partial(ON_A_GPU[who], cupy, cupy.asarray(values), values[:k])
    work = f"GPU k-means, {STEPS} steps, {n:,} x {p} {values.dtype}, k = {k}, resident"
    check_inertia(who, race(work, who, finished(cupy, fit), memory=False), n, p, k, dtype, "C")
