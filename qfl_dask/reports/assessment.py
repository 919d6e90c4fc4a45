"""Assessing finished maps into a report."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, refuse_for_amounts
from qfl_dask.evaluation.tables import read_answers
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.labels.opening import Labels, as_examples, examples_identity
from qfl_dask.io.legends import Legend
from qfl_dask.io.outputs.staging import facts_of
from qfl_dask.io.rasters.opening import Raster, identity_of
from qfl_dask.locations import PathLike, as_paths
from qfl_dask.maps.class_maps import ClassMap, holds_amounts, open_maps
from qfl_dask.reports.delivery import deliver
from qfl_dask.reports.map_accuracy import map_report
from qfl_dask.reports.mistakes import deliver_with_mistakes
from qfl_dask.reports.report import Report
from qfl_dask.reports.tags import assess_table

Findings: TypeAlias = tuple["PathLike | None", "PathLike | None", bool]  # as `deliver` takes them


def _assess_amounts(
    maps: list[xr.DataArray], labels: Any, findings: Findings, **label_options: Any
) -> Report:
    from qfl_dask.reports.amounts import amount_map_report

    found = as_examples(maps, labels, keeps_grids=True, quantity=True, **label_options)
    facts = partial(facts_of, input=examples_identity(found))
    return deliver(partial(amount_map_report, found), facts, *findings)


@guards_inputs("json_file", "report", "mistakes")
def assess(
    classes: "Raster | Sequence[Raster]",
    labels: "Labels | Sequence[Labels]",
    *,
    field: str | None = None,
    legend: "PathLike | pd.DataFrame | None" = None,
    recode: bool | None = None,
    probability_sample: bool = False,
    quantity: bool = False,
    json_file: "PathLike | None" = None,
    report: "PathLike | None" = None,
    mistakes: "PathLike | None" = None,
    overwrite: bool = False,
    **label_options: Any,
) -> Report:
    """Score a finished map against labels that did not train it, and measure its classes' areas.

    Parameters
    ----------
    classes : a map; or several of one legend, as a list or a folder, to score together. Or the
        table of images that `predict` wrote, and then `labels` are tables of classes or tags.
    labels : as for `PixelClassifier.fit`. Points from `sample` give error-adjusted areas.
    field, label_options : arguments of `open_labels`.
    legend : a table that recodes or merges the labels' classes into the map's. A map that `predict`
        made with a legend needs none.
    recode : for such a map, whether the labels have the model's classes and not the map's. It is
        needed only where their names and numbers could be either.
    probability_sample : other points were drawn at random, so areas can be error-adjusted.
    quantity : the map holds amounts, and gets an RMSE, a bias and an R². A map that a
        `PixelRegressor` made needs no telling.
    json_file, report : also write the figures, or a page. If those are there from the same inputs,
        nothing is run again.
    mistakes : also write a GeoPackage with a point for each label that the map gets wrong.
    """
    findings = json_file, report, overwrite
    for_classes = {"legend": legend, "probability_sample": probability_sample, "mistakes": mistakes}
    for_classes["recode"] = recode
    if len(paths := as_paths(classes)) == 1 and (answers := read_answers(paths[0])) is not None:
        for name, value in (for_classes | {"quantity": quantity} | label_options).items():
            if value is not None and value is not False:
                raise InputError(f"`{name}` is for maps, and {paths[0]} is a table of images.")
        return assess_table(answers, paths[0], as_paths(labels), field, *findings)
    rasters = open_maps(classes)
    if quantity or holds_amounts(rasters[0]):
        refuse_for_amounts(**for_classes)
        return _assess_amounts(rasters, labels, findings, field=field, **label_options)

    if legend is not None and recode is False:
        raise InputError("A `legend` recodes the labels. Give it or `recode=False`, but not both.")
    maps, table = list(map(ClassMap.of, rasters)), None if legend is None else Legend.read(legend)
    found = as_examples(rasters, labels, keeps_grids=True, field=field, **label_options)
    reached = {identity_of(cube): opened for cube, opened in found}
    identities = list(map(identity_of, rasters))
    each = list(zip(maps, identities, strict=True))
    examples = [(mapped, reached[key]) for mapped, key in each if key in reached]
    others = [mapped for mapped, key in each if key not in reached]

    def facts() -> Any:
        inputs = examples_identity(found), identities, [mapped.names for mapped in maps]
        return facts_of(input=inputs, setting=(probability_sample, table.rows if table else recode))

    run = partial(map_report, examples, others, probability_sample, table or recode, bool(mistakes))
    return deliver_with_mistakes(run, facts, *findings, mistakes)
