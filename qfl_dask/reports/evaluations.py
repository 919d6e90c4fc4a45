"""Running an evaluation into a report. Its pictures import matplotlib only if they are drawn."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.evaluation.assessment import assess
from qfl_dask.evaluation.pixels import evaluate_table
from qfl_dask.evaluation.scenes import evaluate_scenes
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.pixels.features import gather_table
from qfl_dask.pixels.labelled import Examples, read_labelled
from qfl_dask.pixels.training import PixelRecipe, model_from_table
from qfl_dask.reports import accuracy, excerpts
from qfl_dask.reports.report import Part, Plate, Plates, Report
from qfl_dask.reports.views import short_name, thumbnail
from qfl_dask.scenes.descriptors import Scenes
from qfl_dask.scenes.model import Recipe

_MISTAKES = "The most confident mistakes"
_FEW_POLYGONS = 3


def confusion_plate(result: Mapping[str, Any]) -> tuple[str, Plate]:
    from qfl_dask.reports import pictures

    caption = "Counts of tested labels, over all repeats. Those on the diagonal are right."
    return "Confusion matrix", Plate(pictures.confusion(result), caption)


def _verdict(mistake: Mapping[str, Any]) -> list[str]:
    return [f"Is {mistake['truth']}", "Called {predicted}, {confidence:.0%}".format(**mistake)]


def _named(subject: str, source: str) -> str:
    """An array's stand-in for a name, or a glob, makes no title."""
    name = source.partition("?")[0].rstrip("/").rpartition("/")[2]
    return subject if name.startswith("The ") or "*" in name or not name else f"{subject}: {name}"


def scene_report(
    scenes: Scenes, recipe: Recipe, train_fraction: float, repeats: int, labels: object
) -> Report:
    result = evaluate_scenes(scenes, recipe, train_fraction, repeats, labels)
    parts = [
        "{repeats} split(s) of {n_train:,} training and {n_test:,} test images. "
        "The codebook was {codebook}.".format(**result),
        *accuracy.accuracy_parts(result),
        *accuracy.unlabelled_parts(result["n_unlabelled"]),
    ]

    def view(mistake: Mapping[str, Any]) -> Any:
        if isinstance(scenes, ImageCollection):
            return thumbnail(scenes.take(np.array([mistake["row"]])))
        return thumbnail(mistake["file"])

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        yield confusion_plate(result)
        if wrong := [(view(x), [*_verdict(x), short_name(x["file"])]) for x in result["mistakes"]]:
            yield _MISTAKES, Plate(pictures.sheet(wrong), "Some may be mistakes in the labels.")

    title = _named("Accuracy of image labels", scenes.source)
    return Report(title, result, parts, draw, accuracy.headline(result))


def _pixel_parts(result: Mapping[str, Any]) -> Iterator[Part]:
    yield (
        "{n_labelled:,} labelled pixels, of which {n_tested:,} were tested. A {split} split: "
        "{protocol}; {repeats} repeat(s).".format(**result)
    )
    if polygons := result["polygons"]:
        yield (
            f"They lie in {sum(polygons.values()):,} polygons, and the figures hold only for "
            "ground like those. --repeats shows how far they move with the split."
        )
        if scarce := [name for name, count in polygons.items() if count < _FEW_POLYGONS]:
            yield f"Rough figures, from under {_FEW_POLYGONS} polygons: class {'; '.join(scarce)}."
    if result["split"] == "random":
        yield (
            "A random split tests pixels beside the training ones. It says how well labelled "
            "fields are filled in. For new ground, use a spatial split."
        )
    for name, count in result["training_pixels"].items():
        if count < (result["per_class"] or 0):
            yield f"Class {name} is small, and trained on {count} pixel(s)."
    yield from accuracy.accuracy_parts(result)
    yield (
        "Position only is the class of the nearest training pixel, with no imagery. "
        f"The trees' mean member accuracy is {result['mean_member_accuracy']['mean']:.2%}. Their "
        f"coincident failure diversity is {result['diversity']['mean']:.2f}, where 1 means that "
        "no two are ever wrong together."
    )
    yield from accuracy.left_out_parts(result["left_out"])


def pixel_report(examples: Examples, recipe: PixelRecipe, protocol: Protocol) -> Report:
    table = gather_table(labelled := read_labelled(examples), recipe.kinds)
    result = evaluate_table(table, recipe, protocol)

    def chip(mistake: Mapping[str, Any]) -> tuple[Any, list[str]]:
        view = excerpts.around(labelled.cubes[mistake["scene"]], mistake["row"], mistake["column"])
        return view, [*_verdict(mistake), "Row {row}, column {column}".format(**mistake)]

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        cube, truth, where = excerpts.most_labelled(labelled)
        model, counts = model_from_table(table, recipe, protocol.per_class)
        mapped = model.classify(cube)[["map", "confidence"]].compute()
        caption = (
            f"{where}, from a model of {counts.sum():,} labelled pixels. Its fit to those says "
            "nothing of its accuracy: the figures above are from labels that were held out."
        )
        yield "Map", Plate(pictures.maps(mapped, cube, truth), caption)
        yield "Confidence", Plate(pictures.confidence(mapped), "The winning share of the votes.")
        yield confusion_plate(result)
        if wrong := list(map(chip, result["mistakes"])):
            caption = "One held-out pixel for each pair of classes. The labels may be at fault."
            yield _MISTAKES, Plate(pictures.sheet(wrong, marked=True), caption)

    title = _named("Accuracy of mapping", labelled.scenes[0].source)
    return Report(title, result, list(_pixel_parts(result)), draw, accuracy.headline(result))


def assessment_report(
    mapped: xr.DataArray, labels: xr.DataArray, is_probability_sample: bool
) -> Report:
    result = assess(mapped, labels, is_probability_sample)
    parts = [
        f"{result['n_labelled']:,} labelled pixels or points.",
        *accuracy.accuracy_parts(result),
        *accuracy.area_parts(result),
        *accuracy.left_out_parts(result["left_out"]),
    ]

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        yield "Map", Plate(pictures.maps(mapped), "White is nodata.")
        yield confusion_plate(result)

    title = _named("Accuracy and areas of a map", mapped.encoding["source"])
    return Report(title, result, parts, draw, accuracy.headline(result))
