"""Assessing finished maps into a report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.evaluation.assessment import assess as assess_maps
from qfl_dask.evaluation.tables import read_answers
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.labels.opening import Labels, as_examples, examples_identity
from qfl_dask.io.legends import Legend
from qfl_dask.io.outputs.staging import facts_of
from qfl_dask.io.rasters.opening import Raster, identity_of
from qfl_dask.locations import PathLike, as_paths
from qfl_dask.maps.class_maps import ClassMap, open_maps
from qfl_dask.maps.ground import HECTARE, SQUARE_METRES
from qfl_dask.maps.sampling import ENOUGH_A_CLASS
from qfl_dask.reports import accuracy
from qfl_dask.reports.mistakes import Checked, Evaluated, deliver_with_mistakes, mistakes_layer
from qfl_dask.reports.plates import confusion_plate, titled
from qfl_dask.reports.report import Part, Plate, Plates, Report, Table
from qfl_dask.reports.tags import assess_table


def _area(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _share(found: Mapping[str, float] | None) -> str:
    return "{estimate:.1%} ± {margin:.1%}".format(**found) if found else "-"


def _area_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    scale, unit = (
        (HECTARE, "ha") if result["area_unit"] == SQUARE_METRES else (1, result["area_unit"])
    )
    rows = [[name, _area(area / scale)] for name, area in result["areas"].items()]
    header = ["Class", f"Mapped area, {unit}"]
    if adjusted := result.get("adjusted"):
        header += ["Error-adjusted", "Precision by area", "Recall by area"]
        for row in rows:
            row.append(" ± ".join(_area(x / scale) for x in adjusted["areas"][row[0]].values()))
            row += [_share(adjusted[name][row[0]]) for name in ("class_precision", "class_recall")]
    yield Table("Areas", [header, *rows])
    if why := result.get("not_adjusted"):
        yield f"There are no error-adjusted areas. {why}"
    if not adjusted:
        return
    yield (
        f"Weighted by area, {_share(adjusted['overall_accuracy'])} of the map is right. Each ± is "
        "a 95% interval. The other tables count points, and a stratified sample biases them."
    )
    if any(0 < sum(x) < ENOUGH_A_CLASS for x in zip(*result["confusion_matrix"], strict=True)):
        yield f"Some mapped classes have under {ENOUGH_A_CLASS} points, so their ± may be low."


def _evaluated(
    examples: Sequence[tuple[ClassMap, xr.DataArray]],
    others: Sequence[ClassMap],
    is_random: bool,
    legend: Legend | None,
) -> Evaluated:
    (result, tested), first = assess_maps(examples, others, is_random, legend), examples[0][0]
    n_maps = len(examples) + len(others)
    parts = [
        f"{result['n_labelled']:,} labelled pixels or points"
        + f" on {n_maps:,} maps" * (n_maps > 1)
        + ".",
        *accuracy.accuracy_parts(result),
        *_area_parts(result),
        *accuracy.left_out_parts(result["left_out"]),
    ]

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        caption = "White is nodata." + f" This is the first of {n_maps:,} maps." * (n_maps > 1)
        yield "Map", Plate(pictures.maps(first.raster), caption)
        yield confusion_plate(result)

    def mistakes() -> Any:
        columns = [tested[name].to_numpy() for name in ("map", "y", "x", "truth", "answer")]
        checked = Checked(*columns)._replace(shapes=tested["shape"].to_numpy())
        return mistakes_layer(checked, [mapped.raster for mapped, _ in examples])

    title = titled("Accuracy and areas of a map", first.source if n_maps == 1 else "")
    headline = accuracy.headline(result)
    if adjusted := result.get("adjusted"):
        headline = {"Right, by area": _share(adjusted["overall_accuracy"])} | headline
    return Evaluated(Report(title, result, parts, draw, headline), mistakes)


@guards_inputs("json_file", "report", "mistakes")
def assess(
    classes: "Raster | Sequence[Raster]",
    labels: "Labels | Sequence[Labels]",
    *,
    field: str | None = None,
    legend: "PathLike | pd.DataFrame | None" = None,
    probability_sample: bool = False,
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
    legend : the one that the map was made with, if the labels have the model's own classes.
    probability_sample : other points were drawn at random, so areas can be error-adjusted.
    json_file, report : also write the figures, or a page. If those are there from the same inputs,
        nothing is run again.
    mistakes : also write a GeoPackage with a point for each label that the map gets wrong.
    """
    if len(paths := as_paths(classes)) == 1 and (answers := read_answers(paths[0])) is not None:
        for_maps = {"legend": legend, "probability_sample": probability_sample or None}
        for name, value in (for_maps | {"mistakes": mistakes} | label_options).items():
            if value is not None:
                raise InputError(f"`{name}` is for maps, and {paths[0]} is a table of images.")
        findings = json_file, report, overwrite
        return assess_table(answers, paths[0], as_paths(labels), field, *findings)
    maps, table = open_maps(classes), None if legend is None else Legend.read(legend)
    found = as_examples(
        [x.raster for x in maps], labels, keeps_grids=True, field=field, **label_options
    )
    reached = {identity_of(cube): opened for cube, opened in found}
    identities = [identity_of(mapped.raster) for mapped in maps]
    examples = [
        (x, reached[key]) for x, key in zip(maps, identities, strict=True) if key in reached
    ]
    others = [x for x, key in zip(maps, identities, strict=True) if key not in reached]

    def facts() -> Any:
        inputs = examples_identity(found), identities, [mapped.names for mapped in maps]
        return facts_of(input=inputs, setting=(probability_sample, table and table.rows))

    return deliver_with_mistakes(
        lambda: _evaluated(examples, others, probability_sample, table),
        facts,
        json_file,
        report,
        overwrite,
        mistakes,
    )
