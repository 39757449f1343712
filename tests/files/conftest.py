import pytest

from gpudds.containers import lazy


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, small_tiles):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 3000)
