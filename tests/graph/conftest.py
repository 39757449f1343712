import pytest

from gpudds.graph import adjacency, components, paths


@pytest.fixture(autouse=True)
def small_graphs_are_shared(monkeypatch):
    monkeypatch.setattr(adjacency, "LEAST_SHARD_WORK", 1)
    monkeypatch.setattr(components, "LIGHTNESS", 1)
    monkeypatch.setattr(paths, "LIGHTNESS", 1)
