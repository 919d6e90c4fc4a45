"""How kernels are compiled: serial, without the GIL, so that Dask is the parallelism."""

import functools
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_IMPORT = re.compile(r"^from (qfl_dask\.kernels[\w.]*) import", re.MULTILINE)


@functools.cache
def _source_stamp(module: str) -> int:
    """Changes with a module of kernels, and with any other that it imports from.

    numba's cache notices a change to a kernel's own file, but not to the files that it inlines.
    """
    source = Path(str(sys.modules[module].__file__)).read_text("utf-8")
    others = [_source_stamp(name) for name in _IMPORT.findall(source) if name in sys.modules]
    return zlib.crc32(f"{source}{others}".encode())


def kernel(function: F, **options: Any) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    function.__qualname__ += f"_{_source_stamp(function.__module__):08x}"
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no cache folder is writable, as in a read-only container
        return cast(F, numba.njit(**options)(function))


def reordering_kernel(function: F) -> F:
    """A kernel whose sums the compiler may reorder, which lets it vectorise them."""
    return kernel(function, fastmath={"reassoc", "contract"})


def step(function: F) -> F:
    """Compile a function that only kernels call. It may pass vectors, and may not allocate."""
    inlined = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(_nrt=False, error_model="numpy", **inlined)(function))
