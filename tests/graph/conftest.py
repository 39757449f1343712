import pytest

from gpudds.graph import adjacency


@pytest.fixture(autouse=True)
def small_graphs_are_shared(monkeypatch):
    monkeypatch.setattr(adjacency, "LEAST_SHARD_WORK", 1)
