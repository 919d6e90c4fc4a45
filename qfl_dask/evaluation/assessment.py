"""Finished maps against independent labels: their accuracy, and the area of each class."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.evaluation.class_matching import matched, shared_names
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.evaluation.stratified import Strata, adjusted
from qfl_dask.io.labels.layers import DISPUTED, PIXEL_CAUSES
from qfl_dask.io.legends import Legend
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.counting import class_areas, without_overlaps
from qfl_dask.maps.sampling import recognise
from qfl_dask.pixels.label_sample import Pixels, read_every_label

_SAME_GROUND = 0.02  # a sample checks a map whose area is within this share of its own


class Assessment(NamedTuple):
    figures: dict[str, Any]  # as JSON
    tested: pd.DataFrame  # a row a label: `map`, `y`, `x`, `shape`, and its `truth` and `answer`


def _are_as_opened(points: Array, pixels: Pixels) -> bool:
    """Whether the layer's list of points still matches its pixels: it was not masked or sliced."""
    distinct = np.unique(points, axis=0)
    _, place, counts = np.unique(distinct[:, :2], axis=0, return_inverse=True, return_counts=True)
    return np.array_equal(distinct[counts[place] == 1], np.column_stack(pixels[:3]))


def _labelled(layers: Sequence[xr.DataArray]) -> tuple[list[pd.DataFrame], Counter[str]]:
    """For each layer, a row a point, or else a labelled pixel; and what is left out, by cause."""
    every, tables = read_every_label(layers), []
    left_out = Counter(every.left_out)
    for labels, pixels in zip(layers, every.pixels, strict=True):
        tags = ""
        if "points" in labels.attrs and _are_as_opened(labels.attrs["points"], pixels):
            y, x, classes = labels.attrs["points"].T  # each counts, even where two disagree
            left_out[PIXEL_CAUSES[DISPUTED]] -= len(np.unique([y, x], axis=1).T) - len(pixels.y)
            pixels, tags = Pixels(y, x, classes, 0 * y), labels.attrs.get("point_samples", "")
        columns = {"y": pixels.y, "x": pixels.x, "truth": pixels.classes, "shape": pixels.shapes}
        tables.append(pd.DataFrame(columns | {"tag": tags}))
    return tables, left_out


def _pick(block: Array, y: Array, x: Array) -> Array:
    return np.asarray(block[y, x])


def _codes_at(mapped: ClassMap, y: Array, x: Array) -> Array:
    """What a map holds at some pixels."""
    side, codes = mapped.tiling.size, np.empty(len(y), np.int64)
    groups = pd.Series(y).groupby(y // side * mapped.tiling.n_columns + x // side).indices
    tasks = [
        Task(None, _pick, mapped.read(mapped.tiling[int(tile)]), y[rows] % side, x[rows] % side)
        for tile, rows in groups.items()
    ]
    found = compute_tasks(tasks, [mapped.plane], "Reading the map") if tasks else []
    for rows, values in zip(groups.values(), found, strict=True):
        codes[rows] = values
    return codes


def _answered(
    examples: Sequence[tuple[ClassMap, xr.DataArray]],
    alone: Sequence[ClassMap],
    names: dict[int, str],
    legend: Legend | None,
) -> tuple[pd.DataFrame, Counter[str]]:
    """Each label with the map's `answer`, and whether it `has_data`; and the labels left out.

    `alone` is each map without the ground of those before it. Shared labels count there once.
    """
    (tables, left_out), sources = _labelled([labels for _, labels in examples]), set()
    for number, (mapped, labels) in enumerate(examples):
        table = tables[number]
        y, x, source = table["y"].to_numpy(), table["x"].to_numpy(), labels.encoding["source"]
        answers = _codes_at(mapped, y, x)
        truth = matched(table["truth"].to_numpy(), labels, mapped, answers, names, legend)
        names |= truth.names
        table["map"], table["answer"] = number, answers
        table["truth"], table["is_recoded"] = truth.classes, truth.is_recoded
        table["has_data"] = table["answer"] != mapped.nodata
        if source in sources and alone[number] is not mapped:
            is_own = _codes_at(alone[number], y, x) != alone[number].nodata
            tables[number] = table[is_own | ~table["has_data"]]
        sources.add(source)
        left_out["pixel(s) that are nodata in the map"] += int(np.sum(~table["has_data"]))
    return pd.concat(tables, ignore_index=True), +left_out


def _from_own_sample(
    table: pd.DataFrame, area: float, source: str
) -> tuple[Strata, pd.DataFrame] | None:
    """The strata and the points of a sample from `qfl.sample`, if the labels hold one."""
    # A point may lie on one map's nodata, and on the data of the next.
    is_elsewhere = table["tag"].isin(table["tag"][table["has_data"]]) | table["tag"].duplicated()
    points = table[table["has_data"] | ~is_elsewhere]
    if (sample := recognise(points["tag"].tolist(), source)) is None:
        return None
    if abs((ratio := area / sample.design.areas.sum()) - 1) > _SAME_GROUND:
        raise InputError(
            f"{source} is a sample of other ground: the map has data for {ratio:.3g} times as "
            "much. Draw a sample from this map."
        )
    return Strata.of_sample(sample, source), points.iloc[sample.rows]


def _indices(table: pd.DataFrame, codes: Array) -> tuple[Array, Array]:
    """Each label's true and mapped class, as indices in `codes`; −1 where the map has no data."""
    truth, answers = (codes.searchsorted(table[name]) for name in ("truth", "answer"))
    return np.where(table["has_data"], truth, -1), np.where(table["has_data"], answers, -1)


def assess(
    examples: Sequence[tuple[ClassMap, xr.DataArray]],
    others: Sequence[ClassMap] = (),
    is_probability_sample: bool = False,
    legend: Legend | None = None,
) -> Assessment:
    """Accuracy and areas of maps, each with its labels. `others` have none, and only add areas.

    Labels on nodata are left out, and 'unclassified' is a miss.
    """
    maps, layers = [*(x for x, _ in examples), *others], [labels for _, labels in examples]
    source, names = layers[0].encoding["source"], shared_names(maps)
    if is_probability_sample and any(labels.attrs.get("has_polygons") for labels in layers):
        raise InputError("The pixels of a polygon are no probability sample. Give points.")
    alone = without_overlaps(maps)
    areas = pd.concat(map(class_areas, alone)).groupby("code")["area"].sum()
    table, left_out = _answered(examples, alone, names, legend)
    if not len(tested := table[table["has_data"]]):
        raise InputError(f"{source} has no label where {maps[0].source} has data.")
    codes = np.union1d(tested["truth"], areas.index.union(tested["answer"].unique()))
    classes = np.array([names.get(x, str(x)) for x in codes.tolist()]) if names else codes
    sizes, (truth, answers) = areas.reindex(codes, fill_value=0).to_numpy(), _indices(tested, codes)
    figures = summarise([confusion_matrix(truth, answers, len(codes))], classes)
    figures |= {"n_labelled": len(tested), "area_unit": maps[0].areas.unit}
    figures["areas"] = dict(zip(map(str, classes), sizes.tolist(), strict=True))
    figures["left_out"] = dict(left_out)
    if tested["is_recoded"].any():
        figures["labels_recoded"] = True
    try:
        sample = _from_own_sample(table, sizes.sum(), source)
    except InputError as error:
        if is_probability_sample:
            raise
        sample, figures["not_adjusted"] = None, str(error)
    if not sample and is_probability_sample:
        sample = Strata.of_classes(answers, sizes, classes), tested
    if sample:
        strata, points = sample
        figures["adjusted"] = adjusted(strata, *_indices(points, codes), classes)
    return Assessment(figures, tested.assign(truth=classes[truth], answer=classes[answers]))
