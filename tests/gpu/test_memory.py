"""A GPU that is short of memory."""

from types import SimpleNamespace

import numpy as np
import pytest

import gpudds as gd
from gpudds.runtime import tiles
from gpudds_kernels.cuda import gram
from tests.support import assert_same, correlated

X = correlated(200, 3)


@pytest.fixture
def card(pretend, monkeypatch):
    """A card on which the moments kernel has room for `room` rows."""
    card, kernel = SimpleNamespace(room=0, asked=[], frees=0), gram.shifted_gram

    def within_room(x, *others):
        card.asked.append(len(x))
        if len(x) > card.room:
            raise pretend.cuda.memory.OutOfMemoryError(8 * x.size, 0)
        return kernel(x, *others)

    def free():
        card.frees += 1

    monkeypatch.setattr(gram, "shifted_gram", within_room)
    monkeypatch.setattr(pretend, "get_default_memory_pool", lambda: SimpleNamespace(free_all_blocks=free))
    monkeypatch.setitem(tiles.SCRATCH_BYTES, "cuda", 2 * X.nbytes)
    with gd.use_backend("threads", device="cuda", workers=1):
        yield card


@pytest.mark.parametrize("place", [np.asarray, gd.asarray])
def test_a_task_is_run_again_with_smaller_tiles(card, place):
    card.room = 30
    assert_same(gd.cov(place(X)), np.cov(X.T), rtol=1e-12)
    assert card.asked[:3] == [200, 100, 25]
    assert card.frees == 2


def test_the_last_failure_names_the_cause_and_leaves_the_tiles_whole(card):
    with pytest.raises(gd.DeviceMemoryError, match=r"GPU 0 is out of memory.*allocating \d+ bytes"):
        gd.cov(X)
    card.room, card.asked = len(X), []
    gd.cov(X)
    assert card.asked[0] == len(X)


def test_a_peer_is_not_run_again(card, pretend):
    def program(peer):
        card.asked.append(peer.rank)
        raise pretend.cuda.memory.OutOfMemoryError(1, 0)

    with pytest.raises(MemoryError, match="Out of memory"):
        gd.bsp.run(program)
    assert card.asked == [0]


@pytest.mark.parametrize(
    "error",
    [
        MemoryError("std::bad_alloc"),
        RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
        RuntimeError("CUBLAS_STATUS_ALLOC_FAILED"),
    ],
    ids=["sort", "loading a kernel", "cuBLAS"],
)
def test_a_shortage_outside_the_pool_counts_too(card, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(gram, "shifted_gram", fail)
    with pytest.raises(gd.DeviceMemoryError, match=str(error)):
        gd.cov(X)
    assert card.frees == 4
