"""Numerics: NumPy in, NumPy out. Nothing here knows of Dask, xarray or files."""

from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
