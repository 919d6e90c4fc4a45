"""The flags that say how to read the labels of rasters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from qfl_dask.cli.raster_flags import Reading

if TYPE_CHECKING:
    from qfl_dask.io.rasters.raster_lists import RasterList


@Parameter(name="*", group="Labels")
@dataclass(frozen=True, kw_only=True)
class LabelFlags:
    labels: list[str] | None = None
    """Polygons, points, a CSV of coordinates or a raster. Give it once, or once for each scene."""
    label_field: str | None = None
    """The attribute that holds the class. Default: one named class or label, or the only one."""
    label_layer: str | None = None
    """The layer to take, where the file has several."""
    label_crs: str | None = None
    """The labels' CRS, where their file gives none or a wrong one."""
    label_variable: str | None = None
    """The array to take, where the file has several."""
    unlabelled: int | None = None
    """The value that is no class. Default: a raster's nodata value, or else its 0."""

    @property
    def options(self) -> dict[str, Any]:
        """The flags that say how to read the labels, as arguments of `open_labels`."""
        return {k.removeprefix("label_"): v for k, v in vars(self).items() if k != "labels"}

    def rasters(self, sources: Sequence[str], reading: Reading) -> "RasterList":
        return reading.rasters(sources, labels=self.labels, label_options=self.options)


DEFAULT_LABELS = LabelFlags()
