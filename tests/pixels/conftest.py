import dask
import pytest

import qfl_dask as qfl
from qfl_dask.jobs import tiling

# A module that was first imported during one of these tests would keep the small size for good.
for name in qfl.__all__:
    getattr(qfl, name)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """So that a small cube has several."""
    monkeypatch.setattr(tiling, "TILE_SIZE", 32)


@pytest.fixture(autouse=True)
def one_thread():
    """Tasks this small cost less than handing them to a pool. A client overrides this."""
    with dask.config.set(scheduler="sync"):
        yield
