"""The decompositions."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.utils.extmath import randomized_svd

import gpudds as gd
from benchmarks.sweep.forms import FORMS, Job, float64, matrix

JOBS = {
    "cov": Job(lambda x, y: gd.cov(x), lambda x, y: np.cov(x, rowvar=False)),
    "corr": Job(lambda x, y: gd.corr(x), lambda x, y: np.corrcoef(x, rowvar=False)),
    "prcomp": Job(lambda x, y: gd.prcomp(x).x, lambda x, y: PCA().fit_transform(float64(x))),
    "PCA.fit": Job(
        lambda x, y: gd.PCA(2).fit(x).singular_values_, lambda x, y: PCA(2).fit(float64(x)).singular_values_
    ),
    "PCA.partial_fit": Job(
        lambda x, y: gd.PCA(2).partial_fit(x).singular_values_,
        lambda x, y: IncrementalPCA(2).partial_fit(float64(x)).singular_values_,
    ),
    "qr": Job(lambda x, y: gd.linalg.qr(x).R, lambda x, y: scipy.linalg.qr(float64(x), mode="economic")[1]),
    "qr, R only": Job(lambda x, y: gd.linalg.qr(x, "r"), lambda x, y: np.linalg.qr(float64(x), "r")),
    "svd": Job(
        lambda x, y: gd.linalg.svd(x).S, lambda x, y: scipy.linalg.svd(float64(x), full_matrices=False)[1]
    ),
    "svd, values only": Job(
        lambda x, y: gd.linalg.svd(x, False), lambda x, y: scipy.linalg.svdvals(float64(x))
    ),
    "randomized_svd": Job(
        lambda x, y: gd.linalg.randomized_svd(x, 2, seed=0).S[0],
        lambda x, y: randomized_svd(float64(x), 2, random_state=0)[1][0],
    ),
    "lstsq": Job(gd.linalg.lstsq, lambda x, y: np.linalg.lstsq(float64(x), y)[0]),
}


def _check(ours, theirs):
    """Signs are a convention, and float32 input gives float32 results."""
    ours, theirs = np.abs(np.asarray(ours)), np.abs(np.asarray(theirs))
    np.testing.assert_allclose(ours, theirs, atol=(1e-6 if ours.dtype == np.float32 else 1e-8) * theirs.max())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", JOBS)
def test_form(sweep, name, form):
    job, x = JOBS[name], matrix(form)
    ours, peer = partial(job.ours, x.ours, x.response), partial(job.peer, x.theirs, x.response)
    _check(*sweep(name, form, ours, peer, shards=x.shards))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", ["transform", "inverse_transform", "score_samples"])
def test_fitted_pca(sweep, method, form):
    x = matrix(form)
    components = None if method == "inverse_transform" else 2
    ours = getattr(gd.PCA(components).fit(x.ours), method)
    peer = getattr(PCA(components).fit(float64(x.theirs)), method)
    _check(
        *sweep(f"PCA.{method}", form, lambda: ours(x.ours), lambda: peer(float64(x.theirs)), shards=x.shards)
    )
