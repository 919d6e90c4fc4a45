"""A finished map against independent labels: its accuracy, and the area of each class."""

from collections import Counter
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import MAX_CLASSES, InputError, few
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.features.cube import Cube, TilePlanes, gather
from qfl_dask.features.validity import is_data
from qfl_dask.io.classes import has_class_names, spelling_key
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.pixels.label_sample import Pixels, read_all_labels

_Z = 1.96  # for 95% intervals


def _row_areas(grid: Grid | None, height: int) -> tuple[Array, str]:
    """The area of one pixel in each row, and its unit. Square degrees become square metres."""
    if grid is None or not grid.crs:
        return np.full(
            height, abs(grid.transform.determinant) if grid else 1.0
        ), "map units²" if grid else "pixels"
    if not grid.crs.is_geographic:
        return np.full(height, abs(grid.transform.determinant)), f"{grid.crs.linear_units}²"
    ellipsoid = pyproj.CRS(grid.crs.to_wkt()).get_geod()
    assert ellipsoid is not None
    middle = (grid.transform @ (grid.width / 2, 0.5))[1]
    latitudes = np.radians(middle + grid.transform.e * np.arange(height))
    curvature = (1 - ellipsoid.es * np.sin(latitudes) ** 2) ** 2
    per_radian = ellipsoid.b**2 * np.cos(latitudes) / curvature
    return per_radian * abs(grid.transform.determinant) * np.radians(1) ** 2, "metre²"


def _areas_in(block: Array, nodata: float | None, row_areas: Array, source: str) -> Counter[int]:
    known = is_data(block[0], nodata)
    ids, indices = np.unique(block[0][known], return_inverse=True)
    if np.any(ids % 1) or len(ids) > MAX_CLASSES:
        raise InputError(f"{source} does not hold class numbers. Is it the map?")
    areas = np.bincount(indices, np.broadcast_to(row_areas[:, None], known.shape)[known])
    return Counter(dict(zip(map(int, ids), areas.tolist(), strict=True)))


def _class_areas(cube: Cube, row_areas: Array) -> Counter[int]:
    def task(tile: Tile) -> Task:
        rows = row_areas[slice(*tile.y)]
        return Task(None, _areas_in, cube.read(tile), cube.nodata, rows, cube.source)

    areas = cube.blocks(f"areas-{cube.token}-{row_areas[0].hex()}", TilePlanes(task, [cube.data]))
    return sum(compute_blocks(areas, "Measuring areas"), Counter())


def in_map_numbers(
    classes: Array, labels: xr.DataArray, names: dict[int, str], source: str
) -> Array:
    """Classes with names are matched by name. One that the map lacks gets a number of its own."""
    theirs = labels.attrs.get("class_names", {})
    has_names = has_class_names(names)
    if labels.attrs.get("numbered_by_name") and not has_names:
        raise InputError(
            f"{labels.encoding['source']} names its classes, but {source} only numbers "
            "them. Give `field` a column of those numbers."
        )
    distinct, indices = np.unique(classes, return_inverse=True)
    if not has_names or not set(distinct.tolist()) <= set(theirs):
        return classes
    numbers = {spelling_key(name): number for number, name in names.items()}
    if numbers.keys().isdisjoint(map(spelling_key, theirs.values())):
        raise InputError(
            f"{source} has the classes {few(names.values())}, but the labels have "
            f"{few(theirs.values())}."
        )
    for name in (theirs[number] for number in distinct.tolist()):
        names.setdefault(numbers.setdefault(spelling_key(name), max(2**62, *names) + 1), name)
    return np.array([numbers[spelling_key(theirs[x])] for x in distinct.tolist()])[indices]


def _are_as_opened(points: Array, pixels: Pixels) -> bool:
    """Whether the layer's list of points still matches its pixels: it was not masked or sliced."""
    distinct = np.unique(points, axis=0)
    _, place, counts = np.unique(distinct[:, :2], axis=0, return_inverse=True, return_counts=True)
    return np.array_equal(distinct[counts[place] == 1], np.column_stack(pixels[:3]))


def adjusted_areas(counts: Array, areas: Array, classes: Array) -> dict[str, Any]:
    """The stratified estimator of Olofsson and others (2014), from counts (true, mapped).

    It suits a simple random or systematic sample, or one stratified by the map's classes.
    """
    sizes, is_mapped = counts.sum(axis=0), areas > 0
    if len(sparse := classes[is_mapped & (sizes < 2)]):
        raise InputError(
            f"Error-adjusted areas need two samples in each mapped class: {few(sparse)}."
        )
    proportions, areas = counts[:, is_mapped] / sizes[is_mapped], areas[is_mapped]
    variances = areas**2 * proportions * (1 - proportions) / (sizes[is_mapped] - 1)
    estimates, margins = proportions @ areas, _Z * np.sqrt(variances.sum(axis=1))
    right = proportions[is_mapped].diagonal() @ areas / areas.sum()
    margin = _Z * np.sqrt(variances[is_mapped].trace()) / areas.sum()
    each = zip(classes.tolist(), estimates.tolist(), margins.tolist(), strict=True)
    return {
        "overall_accuracy": {"estimate": right, "margin": margin},
        "areas": {str(name): {"estimate": x, "margin": y} for name, x, y in each},
    }


def assess(
    mapped: xr.DataArray, labels: xr.DataArray, is_probability_sample: bool
) -> dict[str, Any]:
    """Accuracy and areas, as JSON. Labels on nodata are left out; 'unclassified' is a miss."""
    source = mapped.encoding["source"]
    if len(mapped) != 1:
        raise InputError(f"{source} has {len(mapped)} bands, but a map is one band of classes.")
    if is_probability_sample and labels.attrs.get("has_polygons"):
        raise InputError("The pixels of a polygon are no probability sample. Give points.")
    cube, (pixels, n_disputed) = Cube.of(mapped), read_all_labels(labels)
    if "points" in labels.attrs and _are_as_opened(labels.attrs["points"], pixels):
        y, x, ids = labels.attrs["points"].T
        pixels, n_disputed = Pixels(y, x, ids, ids), 0
    row_areas, unit = _row_areas(Grid.of(mapped), mapped.shape[1])
    areas = _class_areas(cube, row_areas)
    wanted = cube, [cube.spectra], pixels.y, pixels.x
    answers = gather([wanted], "Reading the map")[0][:, 0] if len(pixels.y) else pixels.y
    if not (known := is_data(answers, cube.nodata)).any():
        raise InputError(f"{labels.encoding['source']} has no label where {source} has data.")
    names = {int(number): name for number, name in mapped.attrs.get("class_names", {}).items()}
    truth = in_map_numbers(pixels.classes[known], labels, names, source)
    ids = np.union1d(truth, list(areas))
    indices = np.searchsorted(ids, truth), np.searchsorted(ids, answers[known].astype(np.int64))
    counts = confusion_matrix(*indices, len(ids))
    classes = np.array([names.get(x, str(x)) for x in ids.tolist()]) if names else ids
    sizes = np.array([areas[number] for number in ids.tolist()], float)
    left_out = {f"feature(s) {k}": n for k, n in labels.attrs.get("features_left_out", {}).items()}
    left_out |= {"pixel(s) that two classes claim": n_disputed}
    left_out |= {"pixel(s) that are nodata in the map": int(np.sum(~known))}
    result = summarise([counts], classes) | {"n_labelled": len(truth), "area_unit": unit}
    result["areas"] = dict(zip(map(str, classes), sizes.tolist(), strict=True))
    result["left_out"] = {what: count for what, count in left_out.items() if count}
    return result | (
        {"adjusted": adjusted_areas(counts, sizes, classes)} if is_probability_sample else {}
    )
