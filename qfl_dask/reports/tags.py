"""How accurate the classes or the tags of images are, as the parts of a report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.evaluation.tables import assess_answers
from qfl_dask.io.labels.image_tables import is_label_table
from qfl_dask.io.outputs.staging import facts_of
from qfl_dask.locations import PathLike, existing, stamp
from qfl_dask.reports import accuracy
from qfl_dask.reports.delivery import deliver
from qfl_dask.reports.plates import confusion_plate, titled
from qfl_dask.reports.report import Part, Plates, Report, Table

_TOTALS = {
    "mean_average_precision": "Mean average precision",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}
_OF_EACH = {
    "class_average_precision": "Average precision",
    "class_precision": "Precision",
    "class_recall": "Recall",
}


def _tag_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    totals = [[title, accuracy.percent(result[x])] for x, title in _TOTALS.items() if x in result]
    yield Table("Accuracy", [["Measure", "Value"], *totals])
    shown = {title: result[name] for name, title in _OF_EACH.items() if name in result}
    rows = (
        [tag, f"{count:,.0f}", *(accuracy.percent(x.get(tag)) for x in shown.values())]
        for tag, count in result["class_count"].items()
    )
    yield Table("Each tag", [["Tag", "Images", *shown], *rows])
    yield (
        "Precision is the share of the tags given that are right, and recall the share of the true "
        "tags that are given. Average precision is for ranking the images by a tag's probability."
    )
    if result["not_assessed"]:
        yield f"Not assessed, as no tested image has them: {few(result['not_assessed'], 30)}"
    if found := result.get("calibration"):
        yield (
            "The expected calibration error, which is the usual gap between a tag's probability "
            f"and how often it is right, is {found['expected_error']:.1%}."
        )


def image_report(
    title: str, result: dict[str, Any], before: str, after: Sequence[Part], draw: Any = tuple
) -> Report:
    """The measures of classes or of tags, between other parts. `draw` gives further plates."""
    if "tags" in result:
        headline = {name: f"{result[x]['mean']:.1%}" for x, name in _TOTALS.items() if x in result}
        return Report(title, result, [before, *_tag_parts(result), *after], draw, headline)

    def draw_all() -> Plates:
        yield confusion_plate(result)
        yield from draw()

    parts = [before, *accuracy.accuracy_parts(result), *after]
    return Report(title, result, parts, draw_all, accuracy.headline(result))


def assess_table(
    table: pd.DataFrame,
    source: str,
    labels: Sequence[str],
    field: str | None,
    json_file: "PathLike | None",
    report: "PathLike | None",
    overwrite: bool,
) -> Report:
    """What `assess` does for a table of images, which `read_answers` has read from `source`."""
    if not labels or not all(map(is_label_table, labels)):
        raise InputError(f"{source} is a table of images, so `labels` must be files of tables.")

    def run() -> Report:
        result = assess_answers(table, source, labels, field)
        before = (
            f"{result['n_labelled']:,} labelled images. {result['unclassified']:.1%} of them are "
            "unclassified or unreadable, and count as misses. Labels that trained the model, or "
            "that qfl suggest chose, are no fair test, so leave those out."
        )
        after = accuracy.left_out_parts(result["left_out"])
        if merged := result.get("counted_as_other"):
            after.append(f"The table tells one class from the rest, so 'other' is: {few(merged)}.")
        return image_report(titled("Accuracy of a table of images", source), result, before, after)

    def facts() -> Any:
        return facts_of(input=[stamp(existing(x)) for x in (source, *labels)], setting=field)

    return deliver(run, facts, json_file, report, overwrite)
