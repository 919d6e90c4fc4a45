"""Finished maps against independent labels: their accuracy, and the area of each class."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import MAX_CLASSES, InputError
from qfl_dask.evaluation.answers import Answers, counted_answers, listed_answers
from qfl_dask.evaluation.class_matching import Recoding, in_map_numbers, recoded, shared_names
from qfl_dask.evaluation.metrics import summarise
from qfl_dask.evaluation.stratified import Strata, adjusted
from qfl_dask.io.labels.layers import features_left_out
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import ClassMap, not_a_map
from qfl_dask.maps.counting import class_areas, without_overlaps
from qfl_dask.maps.sampling import recognise

_ON_NODATA = "pixel(s) that are nodata in the map"
_SAME_GROUND = 0.02  # a sample checks a map whose area is within this share of its own


class Assessment(NamedTuple):
    figures: dict[str, Any]  # as JSON
    tested: pd.DataFrame  # as `Answers.table`, with each row's `map`, and with classes by name


def _answered(
    examples: Sequence[tuple[ClassMap, xr.DataArray]],
    alone: Sequence[ClassMap],
    lists_labels: bool,
) -> Answers:
    """The labels of all maps, with their `map` and whether it `has_data`.

    `alone` is each map without the ground of those before it. Shared labels count there once.
    """
    tables, sources, left_out = [], set(), features_left_out([layer for _, layer in examples])
    for number, (mapped, layer) in enumerate(examples):
        is_shared = layer.encoding["source"] in sources and alone[number] is not mapped
        sources.add(layer.encoding["source"])
        read = listed_answers if lists_labels or "points" in layer.attrs else counted_answers
        table, causes = read(layer, mapped, alone[number] if is_shared else None)
        has_data = table["answer"] != mapped.nodata
        tables.append(table.assign(map=number, has_data=has_data))
        left_out += causes + Counter({_ON_NODATA: int(table["count"][~has_data].sum())})
    return Answers(pd.concat(tables, ignore_index=True), left_out)


def _matched(
    table: pd.DataFrame,
    examples: Sequence[tuple[ClassMap, xr.DataArray]],
    names: dict[int, str],
    recoding: Recoding,
) -> pd.DataFrame:
    """The labels in the maps' numbers, and whether each `is_recoded`. `names` gains their own."""
    given = table["truth"].to_numpy()
    classes = np.unique(given)  # of all maps, so that one with few labels reads them as the rest do
    truth, is_recoded = np.empty(len(table), np.int64), np.empty(len(table), bool)
    for number, rows in table.groupby("map").indices.items():
        mapped, layer = examples[number]
        codes = recoded(classes, layer, mapped, names, recoding)
        truth[rows] = in_map_numbers(given[rows], layer, names, mapped.source, codes)
        is_recoded[rows] = np.isin(given[rows], list(codes))
    return table.assign(truth=truth, is_recoded=is_recoded)


def _from_own_sample(
    table: pd.DataFrame, area: float, source: str
) -> tuple[Strata, pd.DataFrame] | None:
    """The strata and the points of a sample from `qfl.sample`, if the labels hold one."""
    table = table[table["tag"] != ""]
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
    recoding: Recoding = None,
    lists_labels: bool = False,
) -> Assessment:
    """Accuracy and areas of maps, each with its labels. `others` have none, and only add areas.

    Labels on nodata are left out, and 'unclassified' is a miss. Only with `lists_labels` has the
    result a row for each label, with its place.
    """
    maps, layers = [*(x for x, _ in examples), *others], [labels for _, labels in examples]
    source, names = layers[0].encoding["source"], shared_names(maps)
    if is_probability_sample and any(labels.attrs.get("has_polygons") for labels in layers):
        raise InputError("The pixels of a polygon are no probability sample. Give points.")
    alone = without_overlaps(maps)
    areas = pd.concat(map(class_areas, alone)).groupby("code")["area"].sum()
    table, left_out = _answered(examples, alone, lists_labels or is_probability_sample)
    table = _matched(table, examples, names, recoding)
    if not len(tested := table[table["has_data"]]):
        raise InputError(f"{source} has no label where {maps[0].source} has data.")
    codes = np.union1d(tested["truth"], areas.index.union(tested["answer"].unique()))
    if len(codes) > MAX_CLASSES:
        raise not_a_map(source)
    classes = np.array([names.get(x, str(x)) for x in codes.tolist()]) if names else codes
    sizes = areas.reindex(codes, fill_value=0).to_numpy()
    truth, answers = _indices(tested, codes)
    matrix = np.zeros((len(codes), len(codes)), np.int64)
    np.add.at(matrix, (truth, answers), tested["count"].to_numpy())
    figures = summarise([matrix], classes)
    figures |= {"n_labelled": int(matrix.sum()), "area_unit": maps[0].areas.unit}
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
