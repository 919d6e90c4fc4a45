"""Assessing a finished map into a report."""

from typing import Any

import xarray as xr

from qfl_dask.evaluation.assessment import assess as assess_map
from qfl_dask.io.labels.opening import examples_identity, open_labels
from qfl_dask.io.outputs.staging import facts_of
from qfl_dask.io.rasters.opening import Raster, open_raster
from qfl_dask.locations import PathLike
from qfl_dask.reports import accuracy
from qfl_dask.reports.delivery import deliver
from qfl_dask.reports.plates import confusion_plate, titled
from qfl_dask.reports.report import Plate, Plates, Report


def _assessment_report(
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
    classes: Raster,
    labels: Raster,
    *,
    field: str | None = None,
    probability_sample: bool = False,
    json_file: "PathLike | None" = None,
    report: "PathLike | None" = None,
    overwrite: bool = False,
    **label_options: Any,
) -> Report:
    """Score a finished map against labels that did not train it, and measure its classes' areas.

    Parameters
    ----------
    field, label_options : arguments of `open_labels`.
    probability_sample : the labels are points drawn at random, so areas can be error-adjusted.
    json_file, report : also write the figures, or a page. If those are there from the same inputs,
        nothing is run again.
    """
    mapped = open_raster(classes["map"] if isinstance(classes, xr.Dataset) else classes)
    opened = open_labels(labels, like=mapped, field=field, **label_options)
    return deliver(
        lambda: _assessment_report(mapped, opened, probability_sample),
        lambda: facts_of(input=examples_identity([(mapped, opened)]), setting=probability_sample),
        json_file,
        report,
        overwrite,
    )
