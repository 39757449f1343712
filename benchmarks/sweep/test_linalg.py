"""The decompositions."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from sklearn.decomposition import PCA
from sklearn.utils.extmath import randomized_svd

import gpudds as gd
from benchmarks.sweep.forms import FORMS, Job, float64, matrix

JOBS = {
    "cov": Job(lambda x, y: gd.cov(x), lambda x, y: np.cov(x, rowvar=False)),
    "corr": Job(lambda x, y: gd.corr(x), lambda x, y: np.corrcoef(x, rowvar=False)),
    "prcomp": Job(lambda x, y: gd.prcomp(x), lambda x, y: PCA().fit_transform(float64(x))),
    "PCA.fit": Job(lambda x, y: gd.PCA(2).fit(x), lambda x, y: PCA(2).fit(float64(x))),
    "qr": Job(lambda x, y: gd.linalg.qr(x), lambda x, y: scipy.linalg.qr(float64(x), mode="economic")),
    "svd": Job(lambda x, y: gd.linalg.svd(x), lambda x, y: scipy.linalg.svd(float64(x), full_matrices=False)),
    "randomized_svd": Job(
        lambda x, y: gd.linalg.randomized_svd(x, 2, seed=0),
        lambda x, y: randomized_svd(float64(x), 2, random_state=0),
    ),
    "lstsq": Job(gd.linalg.lstsq, lambda x, y: np.linalg.lstsq(float64(x), y)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", JOBS)
def test_form(sweep, name, form):
    job = JOBS[name]
    x = matrix(form, job.most_columns)
    ours, peer = partial(job.ours, x.ours, x.response), partial(job.peer, x.theirs, x.response)
    sweep(name, form, ours, peer, shards=x.shards)
