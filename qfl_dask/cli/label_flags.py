"""The flags that say how to read the labels of rasters."""

import re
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
    """Shapes, a table, a raster or a folder. Several add up, unless each scene has its own."""
    label_field: str | None = None
    """The attribute that holds the class. Default: one named class or label, or the only one."""
    label_layer: str | None = None
    """The layer or sheet to take, where the file has several."""
    label_crs: str | None = None
    """The labels' CRS, where their file gives none or a wrong one."""
    label_variable: str | None = None
    """The array to take, where the file has several."""
    unlabelled: str | None = None
    """The number, name or colour that is no class. Default: a raster's nodata, or else 0."""

    @property
    def options(self) -> dict[str, Any]:
        """The flags that say how to read the labels, as arguments of `open_labels`."""
        options = {k.removeprefix("label_"): v for k, v in vars(self).items() if k != "labels"}
        if self.unlabelled and re.fullmatch(r"-?(0|[1-9]\d*)", self.unlabelled):
            options["unlabelled"] = int(self.unlabelled)
        return options

    def rasters(self, sources: Sequence[str], reading: Reading) -> "RasterList":
        return reading.rasters(sources, labels=self.labels, label_options=self.options)


DEFAULT_LABELS = LabelFlags()
