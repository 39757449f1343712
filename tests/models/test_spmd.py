"""Inside `gd.spmd`, every rank gets the model that one process fits to all the rows."""

import pytest

from tests.backends.mpi_jobs import on_this_machine, output, source

SCRIPT = """
import pickle

import numpy as np
import pandas as pd
from mpi4py import MPI
import gpudds as gd
from gpudds.models.kmeans import starts
from tests.support import assert_same

starts.GATHERED_VALUES = 0
comm, rng = MPI.COMM_WORLD, np.random.default_rng(0)
x = rng.standard_normal((200, 3))
y = x[:, 0] + rng.logistic(size=200) > 0
table = pd.DataFrame({"y": y, "a": x[:, 0], "g": np.where(np.arange(200) < 30, "p", "q")})
own = [slice(0, 0), slice(0, 30), slice(30, 200)][comm.rank]


def fits(x, y, table, seeds):
    return [
        gd.KMeans(3, max_iter=3, random_state=seeds[0]).fit(x),
        gd.RandomForestClassifier(30, max_depth=3, oob_score=True, random_state=seeds[1]).fit(x, y),
        gd.glm(x, y, "binomial"),
        gd.glm("y ~ scale(a) * g", table, "binomial"),
    ]


with gd.spmd(comm):
    rows = gd.from_local(x[own])
    found = fits(rows, gd.from_local(y[own]), gd.dframe(table, 3), [None, None])
    parts = [fit.predict(rows).local() for fit in found[:3]]
    assert_same(found[0].labels_.local(), parts[0])
    found = pickle.loads(pickle.dumps(found))

[seeds] = set(comm.allgather((found[0].seed_, found[1].seed_)))
with gd.use_backend("threads", workers=1, device="cpu"):
    for k, (alone, new) in enumerate(zip(fits(x, y, table, seeds), [x, x, x, table])):
        expected = np.asarray(alone.predict(new))
        assert_same(found[k].predict(new), expected, 1e-10)
        if new is x:
            assert_same(parts[k], expected[own], 1e-10)
print("agreed")
"""


def test_every_rank_fits_the_same_models_from_a_drawn_seed():
    pytest.importorskip("formulaic")
    assert output(on_this_machine(3), source(SCRIPT)).count("agreed") == 3
