"""The size of a pixel on the ground, by which imagery in any CRS compares with a model's."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from pyproj import Geod
from pyproj.exceptions import ProjError

from qfl_dask.errors import InputError, require_positive
from qfl_dask.io.rasters.grids import transformer

_ALIKE = 1.1  # the greatest ratio of two sizes that count as one
_EARTH = Geod(ellps="WGS84")


class PixelSize(NamedTuple):
    """Metres on the ground from one column to the next, and from one row to the next."""

    across: float
    down: float

    @classmethod
    def of(cls, crs: Any, transform: Affine, height: int, width: int) -> "PixelSize | None":
        """The size at the centre of a grid. None if that has no place on the Earth."""
        return cls.at(crs, transform, height / 2, width / 2)

    @classmethod
    def at(cls, crs: Any, transform: Affine, y: float, x: float) -> "PixelSize | None":
        """The size at a row and column of a grid. None if that has no place on the Earth."""
        if not crs or transform.is_identity:
            return None
        ends = (x - 0.5, y), (x, y - 0.5), (x + 0.5, y), (x, y + 0.5)
        xs, ys = zip(*(transform @ at for at in ends), strict=True)
        try:
            east, north = transformer(crs.wkt, "EPSG:4326").transform(xs, ys)
        except ProjError:
            return None
        sides = _EARTH.inv(east[:2], north[:2], east[2:], north[2:])[2]
        return cls.if_known(*(float(f"{side:.4g}") for side in sides))

    @classmethod
    def if_known(cls, across: float, down: float) -> "PixelSize | None":
        is_known = 0 < across < math.inf and 0 < down < math.inf
        return cls(float(across), float(down)) if is_known else None

    @classmethod
    def from_json(cls, sides: list[float] | None) -> "PixelSize | None":
        for side in sides or ():
            require_positive("the size of a pixel", side)
        return cls(*sides) if sides else None

    def __str__(self) -> str:
        across, down = (f"{float(f'{side:.3g}'):g}" for side in self)
        is_square = math.isclose(*self, rel_tol=0.02)
        return f"{across} m" if is_square else f"{across}×{down} m"

    def zoom_to(self, wanted: "PixelSize") -> tuple[float, float] | None:
        """How many wanted pixels fit in one of these, across and down. None if about one does."""
        across, down = self.across / wanted.across, self.down / wanted.down
        is_alike = min(across, down) >= 1 / _ALIKE and max(across, down) <= _ALIKE
        return None if is_alike else (across, down)

    def require_detail(self, wanted: "PixelSize", most_zoom: float, source: str, way: str) -> None:
        """Refuse pixels so much larger than those wanted that no resampling could stand in."""
        if math.sqrt(math.prod(self) / math.prod(wanted)) > most_zoom * _ALIKE:
            raise InputError(
                f"{source} has pixels of {self}, too coarse for a model of {wanted}: resampling "
                f"cannot restore the detail. {way}"
            )


def usual_size(sizes: Iterable[PixelSize | None]) -> PixelSize | None:
    """The median of the sizes that are known; of two in the middle, the coarser."""
    known = sorted(filter(None, sizes), key=math.prod)
    return known[len(known) // 2] if known else None


def zoomed_shape(height: int, width: int, zoom: tuple[float, float]) -> tuple[int, int]:
    """The rows and columns that cover the same ground after a zoom across and down."""
    rows, columns = np.rint([height * zoom[1], width * zoom[0]]).clip(1).astype(int).tolist()
    return rows, columns
