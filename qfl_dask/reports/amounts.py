"""Reports on amounts: of a pixel regressor, and of a finished map."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import xarray as xr

from qfl_dask.evaluation.amount_assessment import assess_amounts
from qfl_dask.evaluation.amounts import evaluate_amounts
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.kernels import Array
from qfl_dask.pixels.labelled import Examples
from qfl_dask.pixels.measured import read_measured_set
from qfl_dask.pixels.regressor import PixelRegressor
from qfl_dask.pixels.table import feature_table
from qfl_dask.reports import accuracy, excerpts
from qfl_dask.reports.map_panels import amount_panels
from qfl_dask.reports.plates import titled
from qfl_dask.reports.report import Part, Plate, Plates, Report, Table

# Each measure's title and format.
_MEASURES = {
    "rmse": ("RMSE", ".4g"),
    "bias": ("Bias", "+.3g"),
    "r2": ("R²", ".3f"),
    "interval_coverage": ("In the 90% interval", ".1%"),
    "interval_width": ("Its mean width", ".4g"),
}


def _shown(measures: Mapping[str, Any], name: str) -> str:
    return format(measures[name]["mean"], _MEASURES[name][1]) if name in measures else "-"


def _has_one_unit(result: Mapping[str, Any]) -> bool:
    """Whether the errors of all the quantities can be pooled."""
    return len(result["quantities"]) == 1 or bool(result["fractions_sum_to"])


def _parts(result: Mapping[str, Any]) -> Iterator[Part]:
    yield accuracy.split_part(result)
    if result["split"] == "random":
        yield "A random split tests pixels beside the training ones, which flatters any method."
    methods = {"This model": result} | {k.capitalize(): x for k, x in result["baselines"].items()}
    header = [title for title, _ in _MEASURES.values()]
    tables = {
        f"Errors in {name}": [x["quantities"][name] for x in methods.values()]
        for name in result["quantities"]
    }
    # The biases of fractions cancel.
    unbiased = [{name: x for name, x in own.items() if name != "bias"} for own in methods.values()]
    pooled = [("Errors in all fractions", unbiased)] if result["fractions_sum_to"] else []
    for title, each in [*pooled, *tables.items()]:
        cells = ([_shown(measures, name) for name in _MEASURES] for measures in each)
        rows = [[method, *own] for method, own in zip(methods, cells, strict=True)]
        yield Table(title, [["Method", *header], *rows])
    yield (
        "Bias is the mean of the estimate less the label. The random forest reads the bands alone, "
        "on the same split. Position only is the mean of the nearest training pixels, with no "
        "imagery. The figures hold for ground like the labelled ground."
    )
    yield accuracy.unlike_part(result["unlike_share"], has_amounts=True)
    yield from accuracy.left_out_parts(result["left_out"])


def _headline(result: Mapping[str, Any]) -> dict[str, str]:
    names = ["rmse", "bias", "r2"] if _has_one_unit(result) else []
    if result["fractions_sum_to"]:
        names.remove("bias")
    names.append("interval_coverage")
    figures = {_MEASURES[name][0]: _shown(result, name) for name in names if name in result}
    for name, found in result["baselines"].items() if _has_one_unit(result) else ():
        figures[f"RMSE of {name}"] = _shown(found, "rmse")
    return figures | {"Labels tested": f"{result['n_tested']:,}"}


def _scatter_plate(truth: Array, estimates: Array, names: Sequence[str]) -> tuple[str, Plate]:
    from qfl_dask.reports.figures import scatter

    caption = "Each dot is a label that was tested. On the line, the estimate equals the label."
    return "Estimates against labels", Plate(scatter(truth, estimates, names), caption)


def amounts_report(examples: Examples, model: PixelRegressor, protocol: Protocol) -> Report:
    """The errors of an unfitted model on held-out labels. Its pictures fit the model."""
    kinds, estimator = model.checked_parts()
    training = read_measured_set(examples, model.seed)
    table = feature_table(training, kinds, estimator=estimator)
    result, truth, estimates = evaluate_amounts(training, table, estimator, protocol, model.seed)

    def draw() -> Plates:
        yield _scatter_plate(truth, estimates, list(result["quantities"]))
        cube, _, where = excerpts.most_labelled(training)
        mapped = model.fit_table(training, table).estimate(cube).compute()
        caption = f"{where}, from a model of all the labels. White has no data or is unlike them."
        yield "Map", Plate(amount_panels(mapped, cube), caption)

    title = titled("Accuracy of mapping amounts in", training.cubes[0].source)
    return Report(title, result, list(_parts(result)), draw, _headline(result))


def amount_map_report(examples: Sequence[tuple[xr.DataArray, xr.DataArray]]) -> Report:
    """The errors of finished maps of amounts, each with its layer of labels."""
    result, truth, estimates = assess_amounts(examples)
    quantities, first = result["quantities"], examples[0][0]
    titles = {name: _MEASURES[name][0] for name in ("rmse", "bias", "r2")}
    rows = [[name, *(_shown(own, x) for x in titles)] for name, own in quantities.items()]
    parts: list[Part] = [
        f"{result['n_labelled']:,} labelled pixels or points.",
        Table("Errors", [["Amount", *titles.values()], *rows]),
        "Bias is the mean of the estimate less the label. The figures hold for ground like the "
        "labelled ground, and only if those labels did not train the map.",
        *accuracy.left_out_parts(result["left_out"]),
    ]

    def draw() -> Plates:
        yield _scatter_plate(truth, estimates, list(quantities))
        yield "Map", Plate(amount_panels(first), "White has no amount.")

    headline = {titles[x]: _shown(result, x) for x in titles} if len(quantities) == 1 else {}
    headline["Labels tested"] = f"{result['n_labelled']:,}"
    source = first.encoding["source"] if len(examples) == 1 else ""
    return Report(titled("Accuracy of a map of amounts", source), result, parts, draw, headline)
