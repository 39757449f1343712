"""Sketches and pipelines on ranks that run the script in step. This file is also that job's script."""

import threading
from functools import reduce

import numpy as np
import pytest

import gpudds as gd
from tests.backends.mpi_jobs import Checks, assert_passed, outcomes_of
from tests.stream.support import SKETCHES, fed, zipf
from tests.support import assert_same

check = Checks()
RANKS = 2


def own(data, comm):
    return np.array_split(data, comm.size)[comm.rank]


@check
def every_rank_gets_the_answer_of_threads(comm):
    pytest.importorskip("datasketches")
    for make, source, answer in SKETCHES.values():
        data = source(200)
        with gd.use_backend("threads", workers=1):
            expected = answer(make().update(data))
        with gd.spmd(comm):
            sketch = make().update(data[:5]).update(gd.from_local(own(data[5:100], comm)))
            fed(sketch, [data[100:103], gd.from_local(data[103:] if comm.rank else data[:0])])
            assert_same(answer(sketch), expected, rtol=1e-11)
            parts = gd.bsp.run(
                lambda peer, part, make=make: make(100 * peer.rank).update(part),
                gd.from_local(own(data, comm)),
            )
            assert_same(answer(reduce(type(sketch).merge, parts.values)), expected, rtol=1e-11)


@check
def random_and_pruned_sketches_agree(comm):
    pytest.importorskip("datasketches")
    items = zipf(3000, 1.1)
    with gd.spmd(comm):
        batches = [gd.from_local(own(part, comm)) for part in np.split(items, 3)]
        ours = [
            fed(gd.stream.Quantiles(8), batches).quantile([0.2, 0.5, 0.8]).tolist(),
            fed(gd.stream.Bootstrap("mean", 9), batches).result().t.tolist(),
            fed(gd.stream.FrequentItems(3, capacity=20), batches).top(),
            fed(gd.stream.MaxFrequency(3, 50, capacity=100), batches).top(),
        ]
    assert comm.allgather(ours) == [ours] * comm.size


@check
def a_pipeline_makes_its_calls_in_one_order(comm):
    items, threads = zipf(400), set()
    moments, frequent = gd.stream.Moments(), gd.stream.FrequentItems(3)
    pipeline = gd.stream.Pipeline([moments, lambda x: threads.add(threading.current_thread()) or x, frequent])
    with gd.spmd(comm):
        pipeline.run(gd.from_local(own(batch, comm)) for batch in np.split(items, 10))
        assert frequent.top() == gd.stream.FrequentItems(3).update(items).top()
    assert moments.mean == pytest.approx(items.mean())
    assert (threads, pipeline.snapshot().items, len(pipeline.stages)) == ({threading.current_thread()}, 10, 1)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return outcomes_of(__file__, RANKS, tmp_path_factory.mktemp("outcomes"))


@pytest.mark.parametrize("name", check)
def test_that(outcomes, name):
    for rank in range(RANKS):
        assert_passed(outcomes[rank][name])


if __name__ == "__main__":
    from mpi4py import MPI

    check.run(MPI.COMM_WORLD.rank, MPI.COMM_WORLD)
