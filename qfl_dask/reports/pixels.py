"""Evaluating a pixel classifier into a report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from qfl_dask.errors import InputError
from qfl_dask.evaluation.pixels import evaluate_table
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.io.labels.opening import as_examples
from qfl_dask.io.rasters.opening import Raster
from qfl_dask.pixels.classifier import PixelClassifier
from qfl_dask.pixels.labelled import Examples, read_labelled
from qfl_dask.pixels.table import gather_table
from qfl_dask.pixels.training import PixelRecipe, model_from_table
from qfl_dask.reports import accuracy, excerpts
from qfl_dask.reports.plates import MISTAKES, confusion_plate, titled, verdict
from qfl_dask.reports.report import Part, Plate, Plates, Report

_FEW_POLYGONS = 3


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
        return view, [*verdict(mistake), "Row {row}, column {column}".format(**mistake)]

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
            yield MISTAKES, Plate(pictures.sheet(wrong, marked=True), caption)

    title = titled("Accuracy of mapping", labelled.scenes[0].source)
    return Report(title, result, list(_pixel_parts(result)), draw, accuracy.headline(result))


def _recipe_of(model: Any, kind: type[PixelClassifier]) -> Any:
    if not isinstance(model := kind() if model is None else model, kind):
        raise InputError(f"model must be a {kind.__name__}, not a {type(model).__name__}.")
    return model.recipe()


def evaluate_pixels(
    cube: "Raster | Sequence[Raster]",
    labels: "Raster | Sequence[Raster]",
    *,
    field: str | None = None,
    model: PixelClassifier | None = None,
    split: Literal["random", "spatial"] | None = None,
    per_class: int | None = None,
    repeats: int | None = None,
    block_size: int | None = None,
    buffer: int | None = None,
) -> Report:
    """As `qfl pixels evaluate`. `model` gives the settings, and is not changed."""
    protocol = Protocol(split, per_class, repeats, block_size, buffer)
    return pixel_report(
        as_examples(cube, labels, field=field), _recipe_of(model, PixelClassifier), protocol
    )
