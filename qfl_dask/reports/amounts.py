"""Evaluating a pixel regressor into a report."""

from collections.abc import Iterator, Mapping
from typing import Any

from qfl_dask.evaluation.amounts import evaluate_amounts
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.pixels.labelled import Examples
from qfl_dask.pixels.measured import read_measured_set
from qfl_dask.pixels.regressor import PixelRegressor
from qfl_dask.pixels.table import feature_table
from qfl_dask.reports import accuracy, excerpts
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
    names = ["interval_coverage"]
    if _has_one_unit(result):
        names = (
            ["rmse", "r2", *names] if result["fractions_sum_to"] else ["rmse", "bias", "r2", *names]
        )
    figures = {_MEASURES[name][0]: _shown(result, name) for name in names if name in result}
    for name, found in result["baselines"].items() if _has_one_unit(result) else ():
        figures[f"RMSE of {name}"] = _shown(found, "rmse")
    return figures | {"Labels tested": f"{result['n_tested']:,}"}


def amounts_report(examples: Examples, model: PixelRegressor, protocol: Protocol) -> Report:
    """The errors of an unfitted model on held-out labels. Its pictures fit the model."""
    kinds, estimator = model.checked_parts()
    training = read_measured_set(examples, model.seed)
    table = feature_table(training, kinds, estimator=estimator)
    result, truth, estimates = evaluate_amounts(training, table, estimator, protocol, model.seed)

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        scatter = pictures.scatter(truth, estimates, list(result["quantities"]))
        yield "Estimates against labels", Plate(scatter, "Each dot is a label that was held out.")
        cube, _, where = excerpts.most_labelled(training)
        mapped = model.fit_table(training, table).estimate(cube).compute()
        caption = f"{where}, from a model of all the labels. White has no data or is unlike them."
        yield "Map", Plate(pictures.amounts(mapped, cube), caption)

    title = titled("Accuracy of mapping amounts in", training.cubes[0].source)
    return Report(title, result, list(_parts(result)), draw, _headline(result))
