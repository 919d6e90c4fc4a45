"""Numerics: NumPy in, NumPy out. Nothing here knows of Dask, xarray or files."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy.typing as npt

    Array: TypeAlias = npt.NDArray[Any]
else:
    Array = Any  # so that `qfl --help` need not import NumPy
