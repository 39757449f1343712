import pytest

from gpudds.containers import lazy
from gpudds.containers.files import stored


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, small_tiles):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(stored, "SHARED_READ_BYTES", 2400)
