import pytest

from qfl_dask.blocks import tiling


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """So that a small cube has several."""
    monkeypatch.setattr(tiling, "TILE_SIZE", 16)
