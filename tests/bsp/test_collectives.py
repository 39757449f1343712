from functools import reduce
from math import factorial, inf, isnan

import numpy as np
import pytest

import gpudds as gd
from tests.support import assert_same

pytestmark = pytest.mark.backends

SHAPES = [(), (0,), (5, 2), (30_011, 5)]
"""The last is lent, and folded in pieces of uneven length."""


def order_sensitive(size, shape, dtype=np.float64):
    rng = np.random.default_rng(size)
    return (rng.standard_normal((size, *shape)) * 10.0 ** rng.integers(-6, 6, (size, *shape))).astype(dtype)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("op", "ufunc", "dtype", "identity"),
    [
        ("sum", np.add, "f8", 0),
        ("prod", np.multiply, "f4", 1),
        ("min", np.minimum, "f4", inf),
        ("max", np.maximum, "i4", -(2**31)),
    ],
)
def test_reductions_and_scans_have_the_bits_of_a_fold_in_rank_order(
    backend, shape, op, ufunc, dtype, identity
):
    def program(peer, values):
        own = values[peer.rank].T.copy().T if peer.rank % 2 else values[peer.rank]
        return peer.allreduce(own, op), peer.scan(own, op), peer.scan(own, op, inclusive=True), own

    values = order_sensitive(backend.workers, shape, dtype)
    for rank, (total, before, through, own) in enumerate(gd.bsp.run(program, values).values):
        assert_same(total, reduce(ufunc, values))
        assert_same(before, reduce(ufunc, values[:rank]) if rank else np.full(shape, identity, dtype))
        assert_same(through, reduce(ufunc, values[: rank + 1]))
        assert_same(own, values[rank])


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_large_arrays_fold_alike_on_any_number_of_peers(workers):
    def program(peer, values):
        own = values[peer.rank]
        results = peer.allreduce(own), peer.scan(own), peer.broadcast(own, peer.size - 1)
        own[:] = np.nan
        return results

    values = order_sensitive(workers, SHAPES[-1])
    with gd.use_backend("threads", workers=workers):
        run = gd.bsp.run(program, values)
    for rank, results in enumerate(run.values):
        assert_same(results, [sum(values), sum(values[:rank], np.zeros(SHAPES[-1])), values[-1]])


def test_python_values_reduce_exactly_and_item_by_item(backend):
    def program(peer):
        return (
            peer.allreduce(2**70 + peer.rank),
            peer.allreduce(peer.rank + 1, "prod"),
            peer.allreduce((1, [0.5, np.True_], {"all": 1, peer.rank: 2})),
            peer.allreduce(np.array([True, False])).tolist(),
            (peer.allreduce(peer.rank == 0, "any"), peer.allreduce(peer.rank, "all")),
            peer.allreduce(str(peer.rank), lambda a, b: a + b),
        )

    n = backend.workers
    expected = (
        n * 2**70 + sum(range(n)),
        factorial(n),
        (n, [n / 2, n], {"all": n} | dict.fromkeys(range(n), 2)),
        [n, 0],
        (True, False),
        "".join(map(str, range(n))),
    )
    assert gd.bsp.run(program).values == [expected] * n


@pytest.mark.parametrize("op", ["min", "max"])
def test_a_nan_on_any_peer_is_the_extreme(op):
    def program(peer):
        return [peer.allreduce(np.nan if peer.rank == odd else 1.0, op) for odd in range(peer.size)]

    assert all(map(isnan, gd.bsp.run(program).values[0]))


def test_an_exclusive_scan_starts_from_the_identity(backend):
    def program(peer):
        return peer.scan(3), peer.scan((1, 2.0), "max"), peer.scan([peer.rank], lambda a, b: a + b)

    values = gd.bsp.run(program).values
    assert values[0] == (0, (-inf, -inf), None)
    assert values[1:] == [(3 * rank, (1, 2.0), list(range(rank))) for rank in range(1, backend.workers)]


@pytest.mark.parametrize("shape", SHAPES[2:])
def test_data_movements_give_each_peer_its_own_copies(backend, shape):
    def program(peer, values):
        own = values[peer.rank].copy()
        results = [
            [peer.broadcast(own, root) for root in range(peer.size)],
            peer.allgather(own),
            peer.alltoall([own[rank:] for rank in range(peer.size)]),
            [peer.allreduce(own), peer.allreduce(own, lambda a, b: np.add(a, b, out=a))],
        ]
        own[:] = np.nan
        for result in results:
            for array in result:
                array += peer.rank
        peer.sync()
        return results

    values = order_sensitive(backend.workers, shape)
    for rank, (broadcasts, gathered, traded, totals) in enumerate(gd.bsp.run(program, values).values):
        assert_same(broadcasts, values + rank)
        assert_same(gathered, values + rank)
        assert_same(traded, values[:, rank:] + rank)
        assert_same(totals, [reduce(np.add, values) + rank] * 2)


def test_peers_may_gather_values_of_unlike_sizes(backend):
    def program(peer):
        gathered = peer.allgather(np.ones(100_000) if peer.rank == 0 else [peer.rank])
        return [len(value) for value in gathered]

    assert gd.bsp.run(program).values == [[100_000] + [1] * (backend.workers - 1)] * backend.workers


def test_a_large_allreduce_moves_under_two_arrays_a_peer(backend):
    run = gd.bsp.run(lambda peer: peer.allreduce(np.ones(120_000)).shape)
    size = backend.workers
    assert run.supersteps[0].bytes.tolist() == pytest.approx([2 * 960_000 * (size - 1) / size] * size, abs=99)
