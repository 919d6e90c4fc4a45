"""A finished map against independent labels: its accuracy, and the area of each class."""

from collections import Counter
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import MAX_CLASSES, InputError, few
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.features.cube import Scene, is_data
from qfl_dask.io.classes import spelling_key
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.jobs.collections import compute
from qfl_dask.jobs.graphs import array_of_boxes
from qfl_dask.kernels import Array
from qfl_dask.pixels.labelled import MAX_LABELLED, Pixels, read_pixels

_Z = 1.96  # for 95% intervals


def _row_areas(grid: Grid | None, height: int) -> tuple[Array, str]:
    """Of one pixel in each row. A square degree is no area, so those become square metres."""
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
    ids, places = np.unique(block[0][known], return_inverse=True)
    if np.any(ids % 1) or len(ids) > MAX_CLASSES:
        raise InputError(f"{source} does not hold class numbers. Is it the map?")
    areas = np.bincount(places, np.broadcast_to(row_areas[:, None], known.shape)[known])
    return Counter(dict(zip(map(int, ids), areas.tolist(), strict=True)))


def _class_areas(scene: Scene, row_areas: Array) -> Counter[int]:
    tasks = scene.tiling.tasks(
        lambda x: Task(
            None, _areas_in, scene.read(x), scene.nodata, row_areas[slice(*x.y)], scene.source
        )
    )
    boxes = array_of_boxes(f"areas-{scene.token}-{row_areas[0].hex()}", tasks, [scene.data])
    return sum(compute(boxes, "Measuring areas"), Counter())


def in_map_numbers(
    classes: Array, labels: xr.DataArray, names: dict[int, str], source: str
) -> Array:
    """Classes with names are matched by name. One that the map lacks gets a number of its own."""
    theirs = labels.attrs.get("class_names", {})
    if labels.attrs.get("numbered_by_name") and not names:
        raise InputError(
            f"{labels.encoding['source']} names its classes, but {source} only numbers "
            "them. Give --label-field a column of those numbers."
        )
    distinct, places = np.unique(classes, return_inverse=True)
    if not names or not set(distinct.tolist()) <= set(theirs):
        return classes
    numbers = {spelling_key(name): number for number, name in names.items()}
    if numbers.keys().isdisjoint(map(spelling_key, theirs.values())):
        raise InputError(
            f"{source} has the classes {few(names.values())}, but the labels have "
            f"{few(theirs.values())}."
        )
    for name in (theirs[number] for number in distinct.tolist()):
        names.setdefault(numbers.setdefault(spelling_key(name), max(2**62, *names) + 1), name)
    return np.array([numbers[spelling_key(theirs[x])] for x in distinct.tolist()])[places]


def _are_as_opened(points: Array, pixels: Pixels) -> bool:
    """Then each point counts, though several share a pixel. Masking or slicing leaves the list."""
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
    shares, areas = counts[:, is_mapped] / sizes[is_mapped], areas[is_mapped]
    variances = areas**2 * shares * (1 - shares) / (sizes[is_mapped] - 1)
    estimates, margins = shares @ areas, _Z * np.sqrt(variances.sum(axis=1))
    right = shares[is_mapped].diagonal() @ areas / areas.sum()
    margin = _Z * np.sqrt(variances[is_mapped].trace()) / areas.sum()
    each = zip(classes.tolist(), estimates.tolist(), margins.tolist(), strict=True)
    return {
        "overall_accuracy": {"estimate": right, "margin": margin},
        "areas": {str(name): {"estimate": x, "margin": y} for name, x, y in each},
    }


def assess(
    mapped: xr.DataArray, labels: xr.DataArray, is_probability_sample: bool
) -> dict[str, Any]:
    """JSON. A label on the map's nodata is left out, and one on 'unclassified' is a miss."""
    source = mapped.encoding["source"]
    if len(mapped) != 1:
        raise InputError(f"{source} has {len(mapped)} bands, but a map is one band of classes.")
    if is_probability_sample and labels.attrs.get("has_polygons"):
        raise InputError("The pixels of a polygon are no probability sample. Give points.")
    scene, (pixels, n_disputed) = Scene.of(mapped, np.arange(1)), read_pixels(labels, MAX_LABELLED)
    if "points" in labels.attrs and _are_as_opened(labels.attrs["points"], pixels):
        y, x, ids = labels.attrs["points"].T
        pixels, n_disputed = Pixels(y, x, ids, ids), 0
    row_areas, unit = _row_areas(Grid.of(mapped), mapped.shape[1])
    areas = _class_areas(scene, row_areas)
    answers = (
        compute(scene.gather(scene.read, [], pixels.y, pixels.x), "Reading the map")[:, 0]
        if len(pixels.y)
        else pixels.y
    )
    if not (known := is_data(answers, scene.nodata)).any():
        raise InputError(f"{labels.encoding['source']} has no label where {source} has data.")
    names = {int(number): name for number, name in mapped.attrs.get("class_names", {}).items()}
    truth = in_map_numbers(pixels.classes[known], labels, names, source)
    ids = np.union1d(truth, list(areas))
    places = np.searchsorted(ids, truth), np.searchsorted(ids, answers[known].astype(np.int64))
    counts = confusion_matrix(*places, len(ids))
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
