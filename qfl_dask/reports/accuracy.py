"""The tables and sentences that say how accurate something is."""

from collections.abc import Iterator, Mapping
from typing import Any

from qfl_dask.evaluation.metrics import MEASURES
from qfl_dask.reports.report import Part, Table

_MOST_IN_A_MATRIX, _FEW_POINTS = 30, 50


def percent(measure: Mapping[str, Any] | None, sign: str = "%") -> str:
    """A measure's mean in percent, with its deviation if it was measured more than once."""
    if measure is None:
        return "-"
    deviation = f" ± {100 * measure['std']:.2f}" if len(measure["values"]) > 1 else ""
    return f"{100 * measure['mean']:.2f}{sign}{deviation}"


def headline(result: Mapping[str, Any]) -> dict[str, str]:
    """The few figures at the top of a page, by title."""
    shown = {title: result[name] for name, title in MEASURES.items()}
    if by_position := result.get("baselines", {}).get("position only"):
        shown["By position alone"] = by_position["overall_accuracy"]
    n_tests = sum(map(sum, result["confusion_matrix"])) // len(result["kappa"]["values"])
    figures = {title: f"{measure['mean']:.1%}" for title, measure in shown.items()}
    return figures | {"Kappa": f"{result['kappa']['mean']:.3f}", "Labels tested": f"{n_tests:,}"}


def accuracy_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    totals = [[title, percent(result[name])] for name, title in MEASURES.items()]
    for name, measures in result.get("baselines", {}).items():
        totals.append([f"Baseline: {name}", percent(measures["overall_accuracy"])])
    yield Table("Accuracy", [["Measure", "Value"], *totals])

    classes, counts = list(map(str, result["classes"])), result["confusion_matrix"]
    each = (
        [name, *(percent(result[f"class_{x}"].get(name)) for x in ("precision", "recall"))]
        for name in classes
    )
    yield Table("Each class", [["Class", "Precision", "Recall"], *each])
    yield (
        "Precision is the share of a class's predictions that are right. Recall is the share of "
        "its labels that are found, and average accuracy is the mean recall."
    )
    if len(classes) <= _MOST_IN_A_MATRIX:
        header = ["True, and predicted as", *(f"({i + 1})" for i in range(len(classes)))]
        rows = ([f"({i + 1}) {name}", *counts[i]] for i, name in enumerate(classes))
        yield Table("Confusion matrix", [header, *rows], is_drawn=True)
    if result["not_assessed"]:
        yield f"Not assessed, with nothing to test: {'; '.join(map(str, result['not_assessed']))}"
    if found := result.get("calibration"):
        yield (
            f"The mean confidence is {found['mean_confidence']:.1%}, against an accuracy of "
            f"{found['accuracy']:.1%}. The expected calibration error, which is the usual gap "
            f"between the two, is {found['expected_error']:.1%}."
        )


def left_out_parts(left_out: Mapping[str, int]) -> list[str]:
    return [f"Left out: {count:,} {what}." for what, count in left_out.items()]


def unlabelled_parts(count: int) -> list[str]:
    sentence = f"{count:,} other image(s) have no label or no features, and are left out."
    return [sentence] if count else []


def _area(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def area_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    rows = [[name, _area(area)] for name, area in result["areas"].items()]
    header = ["Class", f"Mapped area, {result['area_unit']}"]
    if adjusted := result.get("adjusted"):
        header.append("Error-adjusted, with its 95% interval")
        for row in rows:
            row.append(" ± ".join(map(_area, adjusted["areas"][row[0]].values())))
    yield Table("Areas", [header, *rows])
    if adjusted:
        yield "Weighted by area, {estimate:.2%} ± {margin:.2%} of the map is right.".format(
            **adjusted["overall_accuracy"]
        )
        if any(0 < sum(x) < _FEW_POINTS for x in zip(*result["confusion_matrix"], strict=True)):
            yield (
                f"Some mapped classes have under {_FEW_POINTS} points, so these intervals may be "
                "far too narrow. A class whose points all agree adds nothing to them."
            )
