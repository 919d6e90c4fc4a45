"""Printing an evaluation; and `qfl assess`."""

from typing import Annotated, Any

from cyclopts import Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import JsonFile, Overwrite, json_output
from qfl_dask.cli.raster_flags import DEFAULT_LABELS, LabelFlags, Reading, examples_facts

_MOST_IN_A_MATRIX = 30


def _percent(measure: dict[str, Any] | None) -> str:
    if measure is None:
        return "-"
    deviation = f" ± {100 * measure['std']:.2f}" if len(measure["values"]) > 1 else ""
    return f"{100 * measure['mean']:.2f}%{deviation}"


def _print_rows(rows: list[list[Any]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (str(cell).rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(str(first).ljust(widths[0]), *cells, sep="  ")
    print()


def print_accuracy(result: dict[str, Any]) -> None:
    classes = list(map(str, result["classes"]))
    totals = [
        [x.replace("_", " ").capitalize(), _percent(result[x])]
        for x in ("overall_accuracy", "average_accuracy", "kappa")
    ]
    for name, measures in result.get("baselines", {}).items():
        totals.append([f"Baseline: {name}", _percent(measures["overall_accuracy"])])
    _print_rows(totals)
    each = (
        [x, *(_percent(result[f"class_{y}"].get(x)) for y in ("precision", "recall"))]
        for x in classes
    )
    _print_rows([["Class", "Precision", "Recall"], *each])
    if len(classes) <= _MOST_IN_A_MATRIX:
        rows = enumerate(zip(classes, result["confusion_matrix"], strict=True))
        header = ["True, and predicted as", *(f"({i + 1})" for i in range(len(classes)))]
        _print_rows([header, *([f"({i + 1}) {name}", *counts] for i, (name, counts) in rows)])
    if result["not_assessed"]:
        print(f"Not assessed, with nothing to test: {', '.join(map(str, result['not_assessed']))}")
    if found := result.get("calibration"):
        print(
            f"Confidence averages {found['mean_confidence']:.1%} where {found['accuracy']:.1%} is "
            f"right. Its expected calibration error is {found['expected_error']:.1%}."
        )


def print_left_out(left_out: dict[str, int]) -> None:
    for what, count in left_out.items():
        print(f"Left out: {count:,} {what}.")


def _area(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _print_areas(result: dict[str, Any]) -> None:
    rows = [[name, _area(area)] for name, area in result["areas"].items()]
    header = ["Class", f"Mapped area, {result['area_unit']}"]
    if adjusted := result.get("adjusted"):
        header.append("Error-adjusted, with its 95% interval")
        for row in rows:
            row.append(" ± ".join(map(_area, adjusted["areas"][row[0]].values())))
    _print_rows([header, *rows])
    if adjusted:
        print(
            "Weighted by area, {estimate:.2%} ± {margin:.2%} of the map is right.".format(
                **adjusted["overall_accuracy"]
            )
        )


def assess(
    map_file: Annotated[str, Parameter(name="MAP", help="A raster of classes.")],
    /,
    *,
    labelling: LabelFlags = DEFAULT_LABELS,
    probability_sample: Annotated[
        bool,
        Parameter(
            help="The labels are points drawn at random, over the map or within its classes. "
            "Adds error-adjusted areas."
        ),
    ] = False,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Score a finished map against labels that did not train it, and measure its classes' areas."""
    from qfl_dask.evaluation import assessment
    from qfl_dask.io.outputs.staging import facts_of

    [(mapped, labels)] = examples = labelling.examples([map_file], Reading())
    facts = examples_facts(examples, probability_sample)
    with json_output(json_file, overwrite, lambda: facts_of(**facts)) as save, computing.session():
        save(result := assessment.assess(mapped, labels, probability_sample))
    print(f"{result['n_labelled']:,} labelled pixels or points.\n")
    print_accuracy(result)
    _print_areas(result)
    print_left_out(result["left_out"])
