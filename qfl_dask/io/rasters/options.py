"""How a caller wants a raster to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.io.rasters.array_files import BandAxis, Wanted
from qfl_dask.locations import locate, suffix_of


def is_layer_name(mask: object) -> bool:
    """Whether a mask names a layer, asset, variable or band of the raster itself, and no file."""
    return isinstance(mask, str) and not suffix_of(mask) and not locate(mask).exists()


@dataclass(frozen=True, eq=False)
class RasterOptions:
    """The parameters of `open_raster`, which explains them."""

    variable: str | None = None
    band_axis: BandAxis | None = None
    bands: Sequence[int | str] | None = None
    band_names: Sequence[str] | None = None
    nodata: float | None = None
    scale: float | None = None
    offset: float | None = None
    resolution: float | None = None
    mask: Any = None
    mask_values: Sequence[int] = ()
    mask_bits: Sequence[int] = ()
    mask_band: int | str | Sequence[int | str] | None = None
    bounds: Sequence[float] | None = None
    rgb: Sequence[int | str] | None = None
    dates: Any = None
    period: Sequence[Any] | None = None

    @property
    def wanted(self) -> Wanted:
        return Wanted(3, self.variable, self.band_axis)

    @property
    def mask_bands(self) -> list[int | str] | None:
        if self.mask_band is None:
            return None
        return list(np.atleast_1d(np.array(self.mask_band, object)))

    @property
    def are_defaults(self) -> bool:
        others = (x for name, x in vars(self).items() if name not in ("mask_values", "mask_bits"))
        return not self.hides_values and all(x is None for x in others)

    @property
    def hides_values(self) -> bool:
        return bool(len(self.mask_values) or len(self.mask_bits))

    def require_mask(self) -> None:
        """Refuse values or bits to hide, if nothing is named to find them in."""
        if self.hides_values and self.mask is None and self.mask_band is None:
            raise InputError(
                "Mask values and bits need a mask. Name it with `mask`, or name a band of the "
                "raster itself with `mask_band`."
            )

    def unmasked(self) -> Self:
        """The options for a scene that has no mask, in a list where others have one."""
        return replace(self, mask=None, mask_values=(), mask_bits=(), mask_band=None)
