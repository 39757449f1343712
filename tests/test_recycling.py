import time
import weakref

import numpy as np

from gpudds.runtime import recycling

SHAPE, DTYPE = (1 << 20, 3), np.dtype("f8")


def test_memory_is_reused_only_once_every_view_is_gone(monkeypatch):
    monkeypatch.setattr(recycling, "LINGER_SECONDS", 2)
    recycling._spares.clear()
    first = recycling.empty(SHAPE, DTYPE, "F")
    first[:] = 1
    view = memoryview(first[:5, 0])
    del first
    second = recycling.empty(SHAPE, DTYPE)
    second[:] = 2
    assert view.tolist() == [1] * 5
    del view
    assert (recycling.empty(SHAPE, DTYPE) == 1).all()


def test_spare_memory_goes_back():
    memory = recycling._memory(recycling.LEAST_BYTES)
    alive = weakref.ref(memory)
    recycling._Lease(memory)
    del memory
    deadline = time.monotonic() + 60
    while alive() is not None and time.monotonic() < deadline:
        time.sleep(0.02)
    assert alive() is None
