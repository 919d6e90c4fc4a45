"""A map's mistakes, and the labels that look wrong, as a layer of points for a GIS."""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import AlreadyFinished, counted
from qfl_dask.io.outputs.geopackages import geopackage_plan, write_points
from qfl_dask.io.outputs.receipts import Facts
from qfl_dask.io.outputs.staging import Output, writing
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike
from qfl_dask.reports.delivery import deliver, require_suffix
from qfl_dask.reports.report import Report

MOST_MISTAKES = 100_000

_SURE, _MOST_OF_A_SHAPE, _LEAST_SHAPE = 0.9, 0.8, 4


class Checked(NamedTuple):
    """Labelled pixels, right or wrong, each with the answer that it got."""

    raster: Array  # its index among the rasters
    y: Array
    x: Array
    truth: Array  # a name or a number
    predicted: Array
    confidence: Array | None = None
    shapes: Array | None = None  # a number above 0 that the pixels of one polygon share


class Evaluated(NamedTuple):
    report: Report
    mistakes: Callable[[], Any]  # gives what `mistakes_layer` does


def find_mistakes(checked: Checked) -> pd.DataFrame:
    """A row for each pixel that got another class than its label, the most suspect first.

    A label looks wrong if most of its polygon got one other class, or if the answer had a
    confidence of 0.9 or more.
    """
    columns = {"scene": checked.raster, "row": checked.y, "col": checked.x}
    table = pd.DataFrame(columns | {"label": checked.truth, "predicted": checked.predicted})
    table["confidence"] = np.nan if checked.confidence is None else checked.confidence
    shapes = np.zeros(len(table), int) if checked.shapes is None else checked.shapes
    sizes = table.groupby(shapes)["row"].transform("size")
    alike = table.groupby([shapes, "predicted"])["row"].transform("size")
    in_polygon = (shapes > 0) & (sizes >= _LEAST_SHAPE)
    is_outvoted = in_polygon & (alike >= _MOST_OF_A_SHAPE * sizes)
    is_sure = table["confidence"] >= _SURE
    is_answer = table["predicted"].isin(table["label"].unique())  # and not "unclassified"
    table["label_looks_wrong"] = (is_outvoted | is_sure) & is_answer
    reasons = ["most of its polygon gets this class", "the model is sure"]
    table["reason"] = np.select([is_outvoted & is_answer, is_sure & is_answer], reasons, "")
    wrong = table[table["label"] != table["predicted"]]
    return wrong.sort_values(["label_looks_wrong", "confidence"], ascending=False, kind="stable")


def mistakes_layer(checked: Checked, rasters: Sequence[xr.DataArray]) -> Any:
    """`find_mistakes` as a GeoDataFrame of pixel centres, in the CRS of the first raster.

    It has at most `MOST_MISTAKES` rows. `attrs["n_mistakes"]` is the number that there are.
    """
    import geopandas

    found = find_mistakes(checked)
    table = found[:MOST_MISTAKES].reset_index(drop=True)
    grids = list(map(Grid.of, rasters))
    crs = next((grid.crs for grid in grids if grid and grid.crs), None)
    points = np.full(len(table), None, object)
    for number, rows in table.groupby("scene"):
        y, x, grid = rows["row"].to_numpy(), rows["col"].to_numpy(), grids[number]
        # QGIS draws a raster that has no georeference downwards from the origin.
        centres = grid.centres(y, x) if grid else (x + 0.5, -y - 0.5)
        some = geopandas.GeoSeries.from_xy(*centres, crs=grid and grid.crs)
        points[rows.index] = (some.to_crs(crs) if some.crs else some).to_numpy()
    table["scene"] = np.array([x.encoding["source"] for x in rasters], object)[table["scene"]]
    layer = geopandas.GeoDataFrame(table, geometry=geopandas.GeoSeries(points), crs=crs)
    layer.insert(3, "x", layer.geometry.x)
    layer.insert(4, "y", layer.geometry.y)
    layer.attrs["n_mistakes"] = len(found)
    return layer


def _sentence(layer: Any, path: PathLike) -> str:
    total, suspect = layer.attrs["n_mistakes"], int(layer["label_looks_wrong"].sum())
    which = "" if total == len(layer) else f"the {len(layer):,} most suspect of "
    wrote = f"Wrote {path}: {which}{counted(total, 'mistake')}."
    return f"{wrote} At {suspect:,} of them the label looks wrong."


def deliver_with_mistakes(
    run: Callable[[], Evaluated],
    facts: Callable[[], Facts | None],
    json_file: "PathLike | None",
    report: "PathLike | None",
    overwrite: bool,
    mistakes: "PathLike | None",
) -> Report:
    """Do as `deliver` does, and write any GeoPackage of `mistakes`."""
    run, facts, job = functools.cache(run), functools.cache(facts), None
    with ExitStack() as stack:
        if mistakes:
            require_suffix(str(mistakes), ".gpkg", "`mistakes`")
            output, known = Output.at(mistakes, overwrite), None if overwrite else facts()
            with suppress(AlreadyFinished):
                job = stack.enter_context(writing(output, geopackage_plan(output.path, known)))
        result = deliver(lambda: run().report, facts, json_file, report, overwrite)
        if not (job and mistakes):
            return result
        layer = run().mistakes()
        write_points(layer, job.target, "mistakes", facts())
    return replace(run().report, parts=[*run().report.parts, _sentence(layer, mistakes)])
