"""Three ranks run the script in step. This file is also that job's script."""

import time

import numpy as np
import pytest

import gpudds as gd
from gpudds.runtime.backend import Task
from tests.backends.mpi_jobs import Checks, assert_passed, outcomes_of
from tests.support import assert_same, correlated

check = Checks()


def own_rows(data, sizes, comm):
    return np.split(data, np.cumsum(sizes))[comm.rank]


def assert_usable(comm):
    assert_same(gd.from_local(np.array([comm.rank])).collect(), np.arange(comm.size))


@check
def every_rank_gets_the_bits_of_threads(comm):
    data = correlated(9_000, 6) + 100
    for sizes in [(3_000, 3_000, 3_000), (0, 8_999, 1)]:
        with gd.use_backend("threads", workers=2):
            x = gd.asarray(data, shards=sizes)
            fit, replicates = gd.prcomp(x), gd.boot(x, "var", 400, seed=5).t
            scores = fit.x.collect()
        with gd.spmd(comm):
            x = gd.from_local(own_rows(data, sizes, comm))
            assert (x.shape, x.shard_sizes) == (data.shape, sizes)
            ours = gd.prcomp(x)
            assert_same(ours.sdev, fit.sdev)
            assert_same(ours.rotation, fit.rotation)
            assert_same(ours.x.local(), own_rows(scores, sizes, comm))
            assert_same(gd.boot(x, "var", 400, seed=5).t, replicates)


@check
def unseeded_draws_agree(comm):
    with gd.spmd(comm):
        x = gd.random.normal(500, shards=3)
        drawn = [x.collect(), gd.boot(x, "mean", 20).t, gd.boot([1, 2, 4], "mean", 20).t]
        drawn.append(gd.boot(x, "mean", 20, seed=np.random.default_rng(comm.rank)).t)
    for ours, first in zip(drawn, comm.bcast(drawn), strict=True):
        assert_same(ours, first)


@check
def a_part_is_viewed_unless_copied(comm):
    part = np.zeros((2, 3))
    with gd.spmd(comm, device="cpu"):
        viewed, copied = gd.from_local(part), gd.from_local(part, copy=True)
        part += 1
        if comm.rank == 1:  # `local` needs no other rank.
            assert (viewed.local().sum(), copied.local().sum()) == (6, 0)
            assert not viewed.local().flags.writeable
    with pytest.raises(gd.BackendError, match="closed"):
        viewed.local()


@check
def local_follows_any_layout(comm):
    data = np.arange(24).reshape(4, 6)
    with gd.spmd(comm):
        x = gd.from_local(data[:, 2 * comm.rank : 2 * comm.rank + 2], axis=1)
        assert_same(x.collect(), data)
        assert_same(x.repartition(1, axis=0).local(), own_rows(data, (4, 0, 0), comm))
        assert_same(x.repartition(4, axis=0).local(), own_rows(data, (2, 1, 1), comm))
        assert_same(gd.from_local(data if comm.rank == 1 else []).collect(), data)
        assert_same(gd.asarray(data, shards=3).collect(), data)


@check
def parts_that_do_not_fit_are_an_error_everywhere(comm):
    import pandas as pd

    table = pd.DataFrame({"a": [1.0], "b": [2.0]})
    cases = [
        (np.ones((2, 3)), np.ones((2, 4)), ValueError, r"0's has shape \(2, 3\).*2's has shape \(2, 4\)"),
        (np.ones((2, 3)), np.ones(2), ValueError, r"rank 2's has shape \(2,\)"),
        (np.ones(2), np.ones(2, np.float32), TypeError, "rank 2's has dtype float32"),
        (table, table[["b", "a"]], ValueError, r"rank 2's has names \('b', 'a'\)"),
        (np.ones(2), ["one", "two"], TypeError, "not real and numeric"),
    ]
    with gd.spmd(comm):
        for usual, odd, error, message in cases:
            with pytest.raises(error, match=message):
                gd.from_local(odd if comm.rank == 2 else usual)
        assert gd.from_local(table).names == ("a", "b")


@check
def one_ranks_error_is_raised_everywhere(comm):
    def program(peer):
        if peer.rank == 1:
            raise KeyError("no such thing")
        time.sleep(3600 * peer.rank)
        peer.sync()

    def fail():
        raise (KeyError, IndexError, OSError)[comm.rank]

    with gd.spmd(comm) as backend:
        with pytest.raises(KeyError, match="no such thing"):
            gd.bsp.run(program)
        with pytest.raises(ValueError, match="NaN"):
            gd.prcomp(gd.from_local(np.full((2, 2), np.nan if comm.rank == 2 else 1.0)))
        with pytest.raises((KeyError, IndexError, OSError)) as caught:
            backend.run([Task(rank, fail) for rank in range(3)])
        assert len(set(comm.allgather(caught.type))) == 1
        assert_usable(comm)


@check
def ranks_that_part_ways_get_errors(comm):
    with gd.spmd(comm):
        x = gd.random.normal((90, 2), seed=0, shards=3)
        with pytest.raises(gd.BackendError, match="different calls"):
            gd.cov(x) if comm.rank else x.repartition(2)
        with pytest.raises(gd.BackendError, match="different calls"):
            gd.boot(x, "mean", 10, seed=comm.rank)
        with pytest.raises(ValueError, match=r"different data.*from_local"):
            gd.asarray(np.full((9, 2), comm.rank), shards=3)
        assert_usable(comm)
        if comm.rank != 1:
            with pytest.raises(gd.BackendError, match="rank 1 has closed"):
                x.collect()


@check
def the_programs_own_messages_are_untouched(comm):
    from mpi4py import MPI

    waiting = comm.irecv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
    with gd.spmd(comm):
        assert_usable(comm)
    comm.send("mine", (comm.rank + 1) % comm.size)
    assert waiting.wait() == "mine"


@check
def groups_of_ranks_work_apart(comm):
    from mpi4py import MPI

    group = comm.Split(comm.rank % 2)
    with gd.spmd(group):
        assert gd.bsp.run(lambda peer: comm.rank).values == [[0, 2], [1]][comm.rank % 2]
    for wrong in ("world", MPI.COMM_NULL):
        with pytest.raises(TypeError, match="intracommunicator"):
            gd.spmd(wrong)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return outcomes_of(__file__, 3, tmp_path_factory.mktemp("outcomes"))


@pytest.mark.parametrize("name", check)
def test_that(outcomes, name):
    for rank in range(3):
        assert_passed(outcomes[rank][name])


def test_outside_spmd_the_part_is_the_whole():
    data = np.arange(60.0).reshape(20, 3)
    assert_same(gd.from_local(data).local(), data)


if __name__ == "__main__":
    from mpi4py import MPI

    check.run(MPI.COMM_WORLD.rank, MPI.COMM_WORLD)
