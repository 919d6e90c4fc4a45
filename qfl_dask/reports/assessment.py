"""Assessing a finished map into a report."""

import xarray as xr

from qfl_dask.evaluation.assessment import assess as assess_map
from qfl_dask.io.labels.opening import open_labels
from qfl_dask.io.rasters.opening import Raster, open_raster
from qfl_dask.reports import accuracy
from qfl_dask.reports.plates import confusion_plate, titled
from qfl_dask.reports.report import Plate, Plates, Report


def assessment_report(
    mapped: xr.DataArray, labels: xr.DataArray, is_probability_sample: bool
) -> Report:
    result = assess_map(mapped, labels, is_probability_sample)
    parts = [
        f"{result['n_labelled']:,} labelled pixels or points.",
        *accuracy.accuracy_parts(result),
        *accuracy.area_parts(result),
        *accuracy.left_out_parts(result["left_out"]),
    ]

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        yield "Map", Plate(pictures.maps(mapped), "White is nodata.")
        yield confusion_plate(result)

    title = titled("Accuracy and areas of a map", mapped.encoding["source"])
    return Report(title, result, parts, draw, accuracy.headline(result))


def assess(
    classes: Raster, labels: Raster, *, field: str | None = None, probability_sample: bool = False
) -> Report:
    """As `qfl assess`: a finished map against labels that did not train it."""
    mapped = open_raster(classes["map"] if isinstance(classes, xr.Dataset) else classes)
    opened = open_labels(labels, like=mapped, field=field)
    return assessment_report(mapped, opened, probability_sample)
