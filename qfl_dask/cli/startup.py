"""Keeping a short command short. Most of its time is spent importing libraries."""

import atexit
import ctypes
import gc
import importlib
import importlib.util
import platform
import sys
from types import ModuleType
from typing import Any

# Our libraries import these at once, and seldom use them. They take over half a second.
_SELDOM_USED = ("scipy.stats", "boto3", "scipy.fftpack")
_ASKED_ON_PURPOSE = ("__all__", "__path__", "__version__")
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


def _import_on_first_use(name: str) -> None:
    """Unlike `lazy_loader.load`, this outlasts another module's plain `import` statement."""
    if name in sys.modules or not (spec := importlib.util.find_spec(name)):
        return

    def load(attribute: str) -> Any:
        if attribute.startswith("_") and attribute not in _ASKED_ON_PURPOSE:  # a scan of modules
            raise AttributeError(attribute)
        if sys.modules.get(name) is stand_in:
            sys.modules.pop(name, None)
        return getattr(importlib.import_module(name), attribute)

    stand_in = sys.modules[name] = ModuleType(name)
    vars(stand_in).update(__spec__=spec, __getattr__=load)


def _keep_freed_memory() -> None:
    """Have glibc reuse a tile's arrays. Faulting in new pages is otherwise a tenth of a map."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in (_M_TOP_PAD, 64 << 20), (_M_MMAP_THRESHOLD, 32 << 20):
            ctypes.CDLL(None).mallopt(option, size)


def start_quickly() -> None:
    """For a process that qfl owns: the command itself, or a worker that it starts."""
    for name in _SELDOM_USED:
        _import_on_first_use(name)
    # The libraries make a million lasting objects, and sweeping them is a third of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _keep_freed_memory()
