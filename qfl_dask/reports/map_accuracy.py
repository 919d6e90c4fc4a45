"""The report on a finished map of classes: its accuracy, and the area of each class."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf
from typing import Any

import xarray as xr

from qfl_dask.evaluation.assessment import assess
from qfl_dask.evaluation.class_matching import Recoding
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.ground import HECTARE, SQUARE_METRES
from qfl_dask.maps.sampling import ENOUGH_A_CLASS
from qfl_dask.reports import accuracy
from qfl_dask.reports.map_panels import class_panels
from qfl_dask.reports.mistakes import Checked, Evaluated, mistakes_layer
from qfl_dask.reports.plates import confusion_plate, titled
from qfl_dask.reports.report import Part, Plate, Plates, Report, Table


def _interval(found: Mapping[str, float], shown: Callable[[float], str], most: float = inf) -> str:
    """An estimate ± its margin; or with its range, if the margin passes what is possible."""
    estimate, margin = found["estimate"], found["margin"]
    low, high = estimate - margin, estimate + margin
    if low >= 0 and high <= most:
        return f"{shown(estimate)} ± {shown(margin)}"
    return f"{shown(estimate)} ({shown(max(low, 0))} to {shown(min(high, most))})"


def _share(found: Mapping[str, float] | None) -> str:
    return _interval(found, "{:.1%}".format, 1) if found else "-"


def _area_table(result: Mapping[str, Any]) -> Table:
    """Each class's mapped area and, from a probability sample, its estimated true area."""
    is_placed = result["area_unit"] == SQUARE_METRES
    scale, unit = (HECTARE, "ha") if is_placed else (1, result["area_unit"])

    def shown(area: float) -> str:
        return f"{area / scale:,.0f}" if area / scale >= 100 else f"{area / scale:.3g}"

    header = ["Class", f"Mapped area, {unit}"]
    rows = [[name, shown(area)] for name, area in result["areas"].items()]
    if adjusted := result.get("adjusted"):
        header.append(f"Error-adjusted area, {unit}")
        for row in rows:
            found = adjusted["areas"][row[0]]
            is_no_class = row[0] == UNCLASSIFIED and not any(found.values())
            row.append("-" if is_no_class else _interval(found, shown))
    return Table("Areas", [header, *rows])


def _weighted_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    """The figures of a probability sample, in which each point stands for its share of the map."""
    adjusted = result["adjusted"]
    yield f"Overall accuracy: {_share(adjusted['overall_accuracy'])} of the map's area is right."
    users, producers = adjusted["class_precision"], adjusted["class_recall"]
    rows = [[x, _share(users[x]), _share(producers[x])] for x in accuracy.true_classes(result)]
    yield Table("Each class", [["Class", "User's accuracy", "Producer's accuracy"], *rows])
    yield (
        "User's accuracy is the share of a class's mapped area that is right. Producer's accuracy "
        "is the share of its true area that the map finds. Each ± or range is a 95% interval."
    )
    yield _area_table(result)
    if any(0 < sum(x) < ENOUGH_A_CLASS for x in zip(*result["confusion_matrix"], strict=True)):
        yield f"Some mapped classes have under {ENOUGH_A_CLASS} points, so their ± may be low."
    yield from accuracy.matrix_parts(result)


def _counted_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    """The figures of any other labels, in which each counts the same."""
    if why := result.get("not_adjusted"):
        yield f"These figures count points, and are not weighted by area. {why}"
    else:
        yield (
            "Unless the labels were drawn at random or cover the whole map, these figures hold "
            "only for ground like theirs. Labels that trained the map, or that qfl suggest chose, "
            "are no fair test."
        )
    yield from accuracy.accuracy_parts(result)
    yield _area_table(result)


def map_report(
    examples: Sequence[tuple[ClassMap, xr.DataArray]],
    others: Sequence[ClassMap],
    is_probability_sample: bool,
    recoding: Recoding,
    has_mistakes: bool,
) -> Evaluated:
    """Assess maps, each with its labels. `others` have no labels, and only add to the areas."""
    result, tested = assess(examples, others, is_probability_sample, recoding, has_mistakes)
    first, n_maps = examples[0][0], len(examples) + len(others)
    where = f" on {n_maps:,} maps" if n_maps > 1 else ""
    if adjusted := result.get("adjusted"):
        parts = [f"{result['n_labelled']:,} points of a random sample{where}."]
        figures = _weighted_parts(result)
        headline = {"Overall accuracy": _share(adjusted["overall_accuracy"])}
        headline["Labels tested"] = f"{result['n_labelled']:,}"
    else:
        parts = [f"{result['n_labelled']:,} labelled pixels or points{where}."]
        figures, headline = _counted_parts(result), accuracy.headline(result)
    if result.get("labels_recoded"):
        parts.append("The labels were recoded by the map's legend.")

    def draw() -> Plates:
        which = f" This is the first of {n_maps:,} maps." if n_maps > 1 else ""
        yield "Map", Plate(class_panels(first.raster), f"White is nodata.{which}")
        yield confusion_plate(result)

    def mistakes() -> Any:
        columns = [tested[name].to_numpy() for name in ("map", "y", "x", "truth", "answer")]
        checked = Checked(*columns)._replace(shapes=tested["shape"].to_numpy())
        return mistakes_layer(checked, [mapped.raster for mapped, _ in examples])

    title = titled("Accuracy and areas of a map", first.source if n_maps == 1 else "")
    left_out = accuracy.left_out_parts(result["left_out"])
    return Evaluated(Report(title, result, [*parts, *figures, *left_out], draw, headline), mistakes)
