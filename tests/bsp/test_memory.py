import numpy as np
import pytest

import gpudds as gd

pytestmark = pytest.mark.backends


def test_a_get_reads_after_local_work_and_before_any_put(backend):
    def program(peer):
        cells = peer.register("cells", np.zeros(2))
        right = (peer.rank + 1) % peer.size
        peer.put(right, "cells", -1.0)
        theirs, own = peer.get(right, "cells"), peer.get(peer.rank, "cells", 1)
        cells[:] = 10 + peer.rank
        peer.sync()
        return theirs.value.tolist(), own.value, cells.tolist()

    size = backend.workers
    expected = [([10 + (rank + 1) % size] * 2, 10 + rank, [-1, -1]) for rank in range(size)]
    assert gd.bsp.run(program).values == expected


def test_puts_are_captured_and_land_at_sync_in_rank_order(backend):
    def program(peer):
        cells = peer.register("cells", np.zeros((peer.size + 1, 2), int))
        value, where = np.array([peer.rank + 1, 5]), np.array([peer.rank])
        peer.put(0, "cells", 99, -1)
        peer.put(0, "cells", peer.rank, np.s_[-1, :])
        peer.put(0, "cells", value, where)
        value[:], where[:] = 0, 0
        peer.allgather(None)
        before = cells.sum()
        peer.sync()
        return before, cells.tolist()

    size = backend.workers
    expected = [[rank + 1, 5] for rank in range(size)] + [[size - 1] * 2]
    assert gd.bsp.run(program).values[0] == (0, expected)


def test_one_peer_may_get_alone_and_owns_the_answer(backend):
    def program(peer):
        cells = peer.register("cells", np.arange(300_000.0))
        answer = peer.get(peer.size - 1, "cells", slice(2, None)) if peer.rank == 0 else None
        peer.sync()
        if answer:
            answer.value[:] *= 2
        peer.sync()
        return cells[2], answer and answer.value[0]

    assert gd.bsp.run(program).values == [(2, 4)] + [(2, None)] * (backend.workers - 1)


def test_a_sync_is_one_exchange_unless_there_are_gets():
    def program(peer):
        peer.register("cells", np.zeros(1))
        calls, exchange = [], peer._link.exchange
        peer._link.exchange = lambda call, payloads: calls.append(peer.superstep) or exchange(call, payloads)
        peer.put(0, "cells", 1)
        peer.send(0, 1)
        peer.sync()
        peer.get(0, "cells")
        peer.sync()
        peer.sync()
        return calls.copy()

    assert gd.bsp.run(program).values[0] == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (lambda peer: peer.put(0, "other", 1), r"put of 'other' on peer 0 failed.*\['cells', 'part'\]"),
        (lambda peer: peer.get(0, "gone"), "get of 'gone' on peer 0 failed"),
        (lambda peer: peer.get(0, "cells", 5), "out of bounds"),
        (lambda peer: peer.put(0, "cells", np.ones(3)), "could not broadcast"),
        (lambda peer: peer.put(0, "part", 1), "read-only"),
        (lambda peer: peer.get(0, "cells").value, "no value until the next sync"),
    ],
)
def test_a_bad_access_names_its_cause(access, words, request):
    if words == "read-only":
        request.getfixturevalue("cpu_workers")

    def program(peer, part):
        for name in ("cells", "gone"):
            peer.register(name, np.zeros(2))
        peer.deregister("gone")
        peer.register("part", part)
        access(peer)
        peer.sync()

    with pytest.raises(gd.bsp.SuperstepError, match=words):
        gd.bsp.run(program, gd.asarray(np.zeros(9)))
