"""The flags that say how to read the labels of rasters."""

import re
from dataclasses import dataclass
from typing import Any

from cyclopts import Parameter

from qfl_dask.cli.arguments import LABELS


@Parameter(name="*", group=LABELS)
@dataclass(frozen=True, kw_only=True)
class LabelFlags:
    labels: list[str] | None = None
    """Polygons, points, a raster of classes, or a CSV with the column class and either x,y or
    lon,lat or row,col. Repeat the flag for each further file."""
    label_field: str | None = None
    """The attribute that holds the class. Default: one named class or label, or the only one."""
    label_layer: str | None = None
    """The layer or sheet to take, where the file has several."""
    label_crs: str | None = None
    """The labels' CRS, where their file gives none or a wrong one."""
    label_variable: str | None = None
    """The array to take, where the file has several."""
    unlabelled: str | None = None
    """The number, name or colour that means "no label". Default: a raster's nodata, or else 0."""

    @property
    def options(self) -> dict[str, Any]:
        """The flags that say how to read the labels, as arguments of `open_labels`."""
        options = {k.removeprefix("label_"): v for k, v in vars(self).items() if k != "labels"}
        if self.unlabelled and re.fullmatch(r"-?(0|[1-9]\d*)", self.unlabelled):
            options["unlabelled"] = int(self.unlabelled)
        return options


DEFAULT_LABELS = LabelFlags()
