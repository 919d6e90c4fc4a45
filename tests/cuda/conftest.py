import importlib.util

import dask
import pytest


@pytest.fixture
def gpu(monkeypatch):
    """A real one, or else Triton's interpreter."""
    if not importlib.util.find_spec("triton"):
        pytest.skip("the gpu extra is not installed")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    with dask.config.set(scheduler="sync"):  # the interpreter is not safe among threads
        yield
