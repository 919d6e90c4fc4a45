"""The tables and sentences that say how accurate something is."""

from collections.abc import Iterator, Mapping
from typing import Any

from qfl_dask.errors import counted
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


def true_classes(result: Mapping[str, Any]) -> list[str]:
    """The classes that ground can be of: all but `unclassified`, unless labels have that name."""
    each = zip(map(str, result["classes"]), result["confusion_matrix"], strict=True)
    return [name for name, counts in each if name != UNCLASSIFIED or any(counts)]


def matrix_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    """The confusion matrix as text, unless it is too wide."""
    classes, counts = list(map(str, result["classes"])), result["confusion_matrix"]
    if len(classes) <= _MOST_IN_A_MATRIX:
        true = true_classes(result)
        header = ["True \\ predicted"]
        header += [f"({i + 1})" if name in true else name for i, name in enumerate(classes)]
        rows = ([f"({i + 1}) {x}", *counts[i]] for i, x in enumerate(classes) if x in true)
        yield Table("Confusion matrix", [header, *rows], is_drawn=True)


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

    measures = [(x, f"class_{y}") for x in columns.values() for y in ("precision", "recall")]
    each = (
        [name, *(percent(x[y].get(name)) for x, y in measures)] for name in true_classes(result)
    )
    header = ["Class", "Precision", "Recall", "Baseline precision", "Baseline recall"]
    yield Table("Each class", [header[: 1 + len(measures)], *each])
    yield (
        "Precision, or user's accuracy, is the share of a class's predictions that are right. "
        "Recall, or producer's accuracy, is the share of its labels that are found. Average "
        "accuracy is the mean recall."
        + (" Each ± is a standard deviation." if len(result["kappa"]["values"]) > 1 else "")
    )
    yield from matrix_parts(result)
    if untested := [str(name) for name in result["not_assessed"] if name != UNCLASSIFIED]:
        yield f"Not assessed, as no label of theirs was tested: {'; '.join(untested)}."
    if found := result.get("calibration"):
        yield (
            f"The mean confidence is {found['mean_confidence']:.1%}, against an accuracy of "
            f"{found['accuracy']:.1%}. The expected calibration error, which is the usual gap "
            f"between the two, is {found['expected_error']:.1%}."
        )


def split_part(result: Mapping[str, Any]) -> str:
    """Which labelled pixels were tested, and how they were held out."""
    split = "by scene" if result["split"] == "scenes" else result["split"]
    repeats = f"; {counted(result['repeats'], 'repeat')}" if result["repeats"] > 1 else ""
    return (
        f"{result['n_labelled']:,} labelled pixels, of which {result['n_tested']:,} were tested. "
        f"The split is {split}: {result['protocol']}{repeats}."
    )


def left_out_parts(left_out: Mapping[str, int]) -> list[str]:
    advice = {ZEROS: " If 0 or black is a class, give `unlabelled=-1`."}
    return [f"Left out: {n:,} {what}.{advice.get(what, '')}" for what, n in left_out.items()]


def unlike_part(share: float, has_amounts: bool = False) -> str:
    outcome = "get no amount" if has_amounts else "be unclassified"
    return f"About {share:.1%} of the scene is unlike all the labels, and will {outcome}."
