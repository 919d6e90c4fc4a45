"""Evaluating a pixel classifier into a report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr
from sklearn.base import clone

from qfl_dask.errors import InputError, counted, refuse_for_amounts
from qfl_dask.evaluation.metrics import Answers
from qfl_dask.evaluation.pixels import evaluate_table
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.labels.opening import Rasters, examples_identity
from qfl_dask.io.outputs.receipts import Facts
from qfl_dask.io.outputs.staging import facts_of
from qfl_dask.io.rasters.opening import Raster
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike
from qfl_dask.pixels.classifier import PixelClassifier
from qfl_dask.pixels.labelled import Examples, LabelledPixels, read_training_set
from qfl_dask.pixels.regressor import PixelRegressor
from qfl_dask.pixels.table import feature_table
from qfl_dask.reports import accuracy, excerpts
from qfl_dask.reports.amounts import amounts_report
from qfl_dask.reports.delivery import deliver
from qfl_dask.reports.drawings import Panel, Sheet
from qfl_dask.reports.map_panels import class_panels, confidence_panels
from qfl_dask.reports.mistakes import Checked, Evaluated, deliver_with_mistakes, mistakes_layer
from qfl_dask.reports.plates import MISTAKES, confusion_plate, titled, verdict
from qfl_dask.reports.report import Part, Plate, Plates, Report, Table
from qfl_dask.reports.views import chips

_FEW_POLYGONS = 3
_CHIP_REACH = 15  # pixels to each side of a mistake
_LEAST_A_CLASS = 1000  # fewer than in training, so that the classes keep their weight in the result


def _importance_parts(importance: Mapping[str, Any]) -> Iterator[Part]:
    for kind, losses in (item for item in importance.items() if item[1]):
        rows = [
            [name, *(f"{round(100 * lost[x], 1) + 0:.1f}" for x in ("accuracy", "probability"))]
            for name, lost in losses.items()
        ]
        header = [kind.capitalize(), "Accuracy lost", "Probability lost"]
        yield Table(f"The {kind} that the model relies on", [header, *rows])
    yield (
        "These are the points of accuracy, and of the true class's probability, that are lost when "
        "a band or a group of features is shuffled among held-out pixels. A small loss may only "
        "mean that others carry the same information."
    )


def _pixel_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    yield accuracy.split_part(result)
    if polygons := result["polygons"]:
        yield (
            f"They lie in {sum(polygons.values()):,} polygons or points, and the figures hold only "
            "for ground like those. Drawn polygons are purer than the ground, so the map as a "
            "whole is usually less accurate than this, sometimes by 20 points or more. For an "
            "unbiased figure, label points drawn at random over the map (qfl sample), and assess "
            "the map with those (qfl assess). Points from qfl suggest are hard on purpose, so "
            "adding them can lower this figure while the map improves."
        )
        tested = {name: n for name, n in polygons.items() if name not in result["not_assessed"]}
        if scarce := [name for name, count in tested.items() if count < _FEW_POLYGONS]:
            yield f"Rough figures, from under {_FEW_POLYGONS} polygons: class {'; '.join(scarce)}."
    if result["not_assessed"] and result["split"] != "random":
        unit = "scene or season" if result["split"] == "scenes" else "polygon or block"
        yield f"A class that lies in only one {unit} cannot be both trained on and tested."
    if result["split"] == "random":
        yield (
            "A random split tests pixels beside the training ones. It says how well labelled "
            "fields are filled in. For new ground, use a spatial split."
        )
    for name, count in result["training_pixels"].items():
        if count < (result["per_class"] or 0):
            yield f"Class {name} is small, and trained on {counted(count, 'pixel')}."
    yield from accuracy.accuracy_parts(result)
    yield (
        "The baseline is a random forest that reads the bands alone, on the same split. Position "
        "only is the class of the nearest training pixel, with no imagery."
    )
    yield from _importance_parts(result["importance"])
    yield accuracy.unlike_part(result["unlike_share"])
    if "diversity" in result and "parallel" in result["baselines"]:  # the paper's protocol
        yield (
            f"The mean member accuracy is {result['mean_member_accuracy']['mean']:.2%}. "
            f"Their coincident failure diversity is {result['diversity']['mean']:.2f}, where 1 "
            "means that no two are ever wrong together."
        )
    yield from accuracy.left_out_parts(result["left_out"])


def _checked(
    labelled: LabelledPixels, answers: Answers, classes: Array, has_confidence: bool
) -> Checked:
    """Each pixel that was held out, with the answer that it got in the first repeat to test it."""
    firsts = np.unique(answers.rows, return_index=True)[1]
    rows, truth, predicted, confidences = (column[firsts] for column in answers)
    pixels, confidence = labelled.take(rows), confidences if has_confidence else None
    answered = classes[truth], classes[predicted], confidence
    return Checked(pixels.raster, pixels.y, pixels.x, *answered, pixels.shapes)


def _mistakes_sheet(
    mistakes: Sequence[Mapping[str, Any]], rasters: Sequence[xr.DataArray]
) -> Sheet:
    """The ground around each of an evaluation's most confident mistakes."""
    views: dict[int, Array] = {}
    for scene in {mistake["scene"] for mistake in mistakes}:
        places = {i: (x["row"], x["column"]) for i, x in enumerate(mistakes) if x["scene"] == scene}
        around = chips(rasters[scene], np.array(list(places.values())), _CHIP_REACH)
        views.update(zip(places, around, strict=True))
    panels = []
    for number, mistake in enumerate(mistakes):
        place = "{x:.8g}, {y:.8g}" if "x" in mistake else "Row {row}, column {column}"
        panels.append(Panel(f"{verdict(mistake)}\n{place.format(**mistake)}", views[number]))
    return Sheet(panels, is_marked=True)


def _pixel_report(examples: Examples, model: PixelClassifier, protocol: Protocol) -> Evaluated:
    kinds, estimator = model.checked_parts()
    least = max(_LEAST_A_CLASS, 2 * (protocol.per_class or 0))
    training = model.screened(read_training_set(examples, model.seed, least))
    table = feature_table(training, kinds, estimator=estimator)
    result, answers = evaluate_table(training, table, estimator, protocol, model.seed)

    def draw() -> Plates:
        cube, truth, where = excerpts.most_labelled(training)
        rows = model.drawn_rows(training, protocol.per_class)
        layers = model.fit_table(training, table.take(rows)).classify(cube)
        mapped = layers.drop_vars(["probability", "novelty"], errors="ignore").compute()
        caption = (
            f"{where}, from a model of {len(rows):,} labelled pixels. Its fit to those says "
            "nothing of its accuracy: the figures here are from labels that were held out."
        )
        yield "Map", Plate(class_panels(mapped, cube, truth), caption)
        if "confidence" in mapped:
            yield "Confidence", Plate(confidence_panels(mapped), "The winning class's probability.")
        yield confusion_plate(result)
        if result["mistakes"]:
            caption = "One held-out pixel for each pair of classes. The labels may be at fault."
            yield MISTAKES, Plate(_mistakes_sheet(result["mistakes"], training.rasters), caption)

    title = titled("Accuracy of mapping", training.cubes[0].source)
    report = Report(title, result, list(_pixel_parts(result)), draw, accuracy.headline(result))
    has_confidence = result["calibration"] is not None
    checked = partial(_checked, table.pixels, answers, np.array(result["classes"]), has_confidence)
    return Evaluated(report, lambda: mistakes_layer(checked(), training.rasters))


@guards_inputs("json_file", "report", "mistakes")
def evaluate_pixels(
    cube: Rasters,
    labels: "Raster | Sequence[Raster] | None" = None,
    *,
    field: str | None = None,
    model: PixelClassifier | PixelRegressor | None = None,
    quantity: bool = False,
    split: Literal["random", "spatial", "scenes"] | None = None,
    per_class: int | None = None,
    repeats: int | None = None,
    block_size: int | None = None,
    buffer: int | None = None,
    json_file: "PathLike | None" = None,
    report: "PathLike | None" = None,
    mistakes: "PathLike | None" = None,
    overwrite: bool = False,
) -> Report:
    """Measure a pixel model's accuracy on labels that are held out in turn.

    Parameters
    ----------
    cube, labels : as for `PixelClassifier.fit`. `field` is the attribute that holds the class.
    model : gives the parts and their parameters, and is not changed. None is the default preset.
    quantity : the labels are amounts, as they also are if `model` is a `PixelRegressor`.
    split : by default "spatial" for polygons and for amounts, and else "random". "scenes" holds
        out each raster in turn, or each season of a time series.
    per_class : train on this many pixels a class, and not on all.
    repeats : by default 1; or with `per_class` 10, and 2 if spatial.
    block_size, buffer : of a spatial split, in pixels: the side of the blocks that are held out,
        and how near a tested pixel no training one may lie.
    json_file, report : also write the figures, or a page. If those are there from the same inputs,
        nothing is run again.
    mistakes : also write a GeoPackage with a point at each held-out pixel that got another class,
        and whether its label looks wrong.
    """
    wanted = PixelRegressor if quantity or isinstance(model, PixelRegressor) else PixelClassifier
    if not isinstance(model := wanted() if model is None else model, wanted):
        raise InputError(f"`model` must be a {wanted.__name__}, not a {type(model).__name__}.")
    if wanted is PixelRegressor:
        refuse_for_amounts(per_class=per_class, mistakes=mistakes)
        split = split or "spatial"
    protocol = Protocol(split, per_class, repeats, block_size, buffer)
    examples, own = model.examples(cube, labels, field=field), clone(model)

    def facts() -> Facts | None:
        return facts_of(input=examples_identity(examples), setting=(own.setting_id, protocol))

    outputs = json_file, report, overwrite
    if wanted is PixelRegressor:
        return deliver(partial(amounts_report, examples, own, protocol), facts, *outputs)
    run = partial(_pixel_report, examples, own, protocol)
    return deliver_with_mistakes(run, facts, *outputs, mistakes)
