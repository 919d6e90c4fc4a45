"""The flags that say how to read a raster."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    import xarray as xr


@Parameter(name="*", group="Reading a raster")
@dataclass(frozen=True, kw_only=True)
class Reading:
    variable: str | None = None
    """The array to take, where the file has several."""
    band_axis: Literal["first", "last"] | None = None
    """Where a .mat or .npy array has its bands."""
    nodata: float | None = None
    """A fill value that the file does not declare."""

    def open(self, path: Path | str) -> "xr.DataArray":
        from qfl_dask.io.rasters.opening import open_raster

        return open_raster(
            path, variable=self.variable, band_axis=self.band_axis, nodata=self.nodata
        )


DEFAULT_READING = Reading()
