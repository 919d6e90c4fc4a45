"""Openings by disks, plain and by reconstruction, for many radii at once.

A plane is uint16. Its levels run from 1 to TOP − 1, and 0 is nodata, which acts as if it lay
outside the image. A closing is the opening of the inverted plane, inverted.
"""

import numpy as np

from qfl_dask.kernels import Array

NODATA, TOP = 0, 0xFFFF
RUN = 32  # levels in one vector


def inverted(levels: Array) -> Array:
    """Turn a plane of levels upside down. Nodata stays nodata."""
    return np.asarray(~levels * (levels != NODATA))
