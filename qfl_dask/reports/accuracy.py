"""The tables and sentences that say how accurate something is."""

from collections.abc import Iterator, Mapping
from typing import Any

from qfl_dask.evaluation.metrics import MEASURES
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.labels.layers import ZEROS
from qfl_dask.reports.report import Part, Table

_MOST_IN_A_MATRIX = 30


def percent(measure: Mapping[str, Any] | None, sign: str = "%") -> str:
    """A measure's mean in percent, with its deviation if it was measured more than once."""
    if measure is None:
        return "-"
    deviation = f" ± {100 * measure['std']:.2f}" if len(measure["values"]) > 1 else ""
    return f"{100 * measure['mean']:.2f}{sign}{deviation}"


def headline(result: Mapping[str, Any]) -> dict[str, str]:
    """The few figures at the top of a page, by title."""
    shown = {title: result[name] for name, title in MEASURES.items()}
    if forest := result.get("baselines", {}).get("random forest"):
        shown["A plain random forest"] = forest["overall_accuracy"]
    if by_position := result.get("baselines", {}).get("position only"):
        shown["By position alone"] = by_position["overall_accuracy"]
    n_tests = sum(map(sum, result["confusion_matrix"])) // len(result["kappa"]["values"])
    figures = {title: f"{measure['mean']:.1%}" for title, measure in shown.items()}
    return figures | {"Kappa": f"{result['kappa']['mean']:.3f}", "Labels tested": f"{n_tests:,}"}


def accuracy_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    baselines = result.get("baselines", {})
    columns = {"Value": result} | {x: baselines[x] for x in ["random forest"] if x in baselines}
    totals = [
        [title, *(percent(x[name]) for x in columns.values())] for name, title in MEASURES.items()
    ]
    for name in (name for name in baselines if name not in columns):
        row = [f"Baseline: {name}", percent(baselines[name]["overall_accuracy"])]
        totals.append(row + [""] * (len(columns) - 1))
    yield Table("Accuracy", [["Measure", *map(str.capitalize, columns)], *totals])

    classes, counts = list(map(str, result["classes"])), result["confusion_matrix"]
    measures = [(x, f"class_{y}") for x in columns.values() for y in ("precision", "recall")]
    each = ([name, *(percent(x[y].get(name)) for x, y in measures)] for name in classes)
    header = ["Class", "Precision", "Recall", "Forest's precision", "Forest's recall"]
    yield Table("Each class", [header[: 1 + len(measures)], *each])
    yield (
        "Precision is the share of a class's predictions that are right. Recall is the share of "
        "its labels that are found, and average accuracy is the mean recall."
    )
    if len(classes) <= _MOST_IN_A_MATRIX:
        header = ["True, and predicted as", *(f"({i + 1})" for i in range(len(classes)))]
        rows = ([f"({i + 1}) {name}", *counts[i]] for i, name in enumerate(classes))
        yield Table("Confusion matrix", [header, *rows], is_drawn=True)
    if untested := [str(name) for name in result["not_assessed"] if name != UNCLASSIFIED]:
        yield f"Not assessed, with nothing to test: {'; '.join(untested)}"
    if found := result.get("calibration"):
        yield (
            f"The mean confidence is {found['mean_confidence']:.1%}, against an accuracy of "
            f"{found['accuracy']:.1%}. The expected calibration error, which is the usual gap "
            f"between the two, is {found['expected_error']:.1%}."
        )


def split_part(result: Mapping[str, Any]) -> str:
    return (
        "{n_labelled:,} labelled pixels, of which {n_tested:,} were tested. A {split} split: "
        "{protocol}; {repeats} repeat(s).".format(**result)
    )


def left_out_parts(left_out: Mapping[str, int]) -> list[str]:
    advice = {ZEROS: " If 0 or black is a class, give `unlabelled=-1`."}
    return [f"Left out: {n:,} {what}.{advice.get(what, '')}" for what, n in left_out.items()]


def unlike_part(share: float, has_amounts: bool = False) -> str:
    outcome = "get no amount" if has_amounts else "be unclassified"
    return f"About {share:.1%} of the scene is unlike all the labels, and will {outcome}."


def unlabelled_parts(count: int) -> list[str]:
    sentence = f"{count:,} other image(s) have no label or no features, and are left out."
    return [sentence] if count else []
