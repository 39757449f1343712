import numpy as np
import pytest

import gpudds as gd
from gpudds.containers import selection
from gpudds.containers.selection import values_at_ranks
from tests.support import assert_same, layouts

N = 70_000
RANDOM = np.random.default_rng(0)
VECTORS = {
    "normal": RANDOM.standard_normal(N),
    "sorted ids": np.arange(N, dtype=np.uint64) + 18 * 10**18,
    "periodic": np.arange(N, dtype=np.int8),
    "flags": RANDOM.random(N) < 0.5,
    "constant": np.full(N, 3.0, np.float32),
    "not finite": RANDOM.choice([np.nan, np.inf, -np.inf, 0.0, 1.0], N),
    "one column": RANDOM.standard_normal((N, 1)),
    "short": RANDOM.standard_normal(12),
}


@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.parametrize("deviations", [selection.DEVIATIONS, 0], ids=["bracketed", "missed"])
def test_ranks_are_those_of_a_sort(name, deviations, monkeypatch):
    monkeypatch.setattr(selection, "DEVIATIONS", deviations)
    data = VECTORS[name]
    n, ordered = len(data), np.sort(data, axis=None)
    nearby, spread = np.arange(n // 2, n // 2 + n // 50 + 1), RANDOM.integers(n, size=(20, 5))
    for shards in layouts(n):
        x = gd.asarray(data, shards)
        for ranks in (nearby, spread, [n - 1, 0, 0], [n // 40, n - n // 5, n - n // 40 - 1], n // 2):
            np.testing.assert_array_equal(values_at_ranks(x.sharded, ranks), ordered[ranks], strict=True)


@pytest.mark.backends
def test_ranks_on_each_backend():
    x = gd.asarray(VECTORS["normal"], (0, N - 5, 5))
    for ranks in ([N // 2], np.arange(0, N, 700)):
        assert_same(values_at_ranks(x.sharded, ranks), np.sort(VECTORS["normal"])[ranks])
    with pytest.raises(ValueError, match="ranks must be from 0 to 69999"):
        values_at_ranks(x.sharded, [N])
