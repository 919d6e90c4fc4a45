"""The demo: from a few polygons on the Indian Pines scene to a map, and what to label next."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import qfl_dask as qfl
from qfl_dask.errors import AlreadyFinished
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.evaluation.pixels import nearest_by_position
from qfl_dask.io import samples
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.outputs.geotiff import tiff_receipt
from qfl_dask.io.outputs.maps import Origin, write_map_from
from qfl_dask.io.outputs.receipts import facts_of
from qfl_dask.io.outputs.staging import Output, staged
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike
from qfl_dask.reports import accuracy, pictures
from qfl_dask.reports.map_panels import confidence_panels
from qfl_dask.reports.plates import confusion_plate
from qfl_dask.reports.report import Plate, Plates, Report, as_json
from qfl_dask.version import __version__

FILES = {
    "report.html": "the map, its confidence and its accuracy; open this first",
    "next.html": "a page on which to label the pixels that would help most",
    "map.tif": "the map, for QGIS",
    "map.confidence.tif": "the probability that each pixel's class is right",
    "cube.tif": "the imagery",
    "polygons.gpkg": "the training polygons",
    "truth.gpkg": "the true class of all the known ground",
    "model.qfl": "the trained model",
    "map.png": "the polygons and the map, beside the ground truth",
    "filters.png": "quaternion filters, learned from the imagery alone",
    "accuracy.json": "the report's figures",
}
_TITLE = "Indian Pines"
_ABOUT = (
    "Mapped from up to three small polygons a class, and tested on all other ground of known "
    "class, much of which lies in the same fields. The scene is by Baumgardner, Biehl and "
    "Landgrebe, Purdue University."
)


def _renumbered(truth: Array, map_names: dict[int, str]) -> Array:
    """The scene's class numbers as the map's, which follow the alphabet."""
    numbers = {name: number for number, name in map_names.items()}
    return np.array([0, *(numbers[name] for name in samples.CLASS_NAMES.values())])[truth]


def _scores(mapped: xr.DataArray, truth: Array, labels: Array) -> dict[str, Any]:
    """The accuracy outside the polygons. Each argument is (y, x) class numbers, from 1."""
    known = truth > 0
    targets, is_training = truth[known] - 1, labels[known] > 0
    classes = [mapped.attrs["class_names"][number] for number in np.unique(truth[known])]
    names = np.array([*classes, UNCLASSIFIED])

    def score(answers: Array) -> dict[str, Any]:
        return summarise([confusion_matrix(targets[~is_training], answers, len(names))], names)

    answers = np.minimum(mapped.values[known][~is_training] - 1, len(classes))
    nearest = nearest_by_position(np.argwhere(known), targets, is_training, ~is_training)
    by_position = score(nearest)["overall_accuracy"]
    baselines = {"position only": {"overall_accuracy": by_position}}
    return score(answers) | {"position_only": by_position, "baselines": baselines}


def _report(result: xr.Dataset, cube: Array, truth: Array, labels: Array) -> Report:
    truth, labels = (_renumbered(x, result["map"].attrs["class_names"]) for x in (truth, labels))
    scores = _scores(result["map"], truth, labels)

    def draw() -> Plates:
        view = samples.false_colour(cube)
        maps = pictures.maps(result, view, truth)
        maps.axes[0].contour(labels > 0, [0.5], colors="yellow", linewidths=1)
        maps.axes[0].set_title("Imagery and training polygons")
        maps.axes[2].set_title("Ground truth")
        yield "Map", Plate(maps, "The class of the white ground is not known.")
        caption = "The probability that the mapped class is right."
        yield "Confidence", Plate(confidence_panels(result), caption)
        yield confusion_plate(scores)
        filters = pictures.filters(qfl.QuaternionFeatures(n_words=100).fit(view[None]))
        yield "Filters", Plate(filters, "The quaternion paper's filters, learned with no labels.")

    parts = [_ABOUT, *accuracy.accuracy_parts(scores)]
    return Report(_TITLE, scores, parts, draw, accuracy.headline(scores))


def _write_all(drafts: dict[str, Any]) -> tuple[xr.Dataset, Report]:
    """Write each file but the map to its draft. Return the map's layers and the report."""
    cube, truth = map(np.load, samples.indian_pines())
    labels = samples.small_polygons(truth)
    raster, polygons = drafts["cube.tif"], drafts["polygons.gpkg"]
    samples.write_cube(raster, cube)
    samples.write_polygons(polygons, labels)
    samples.write_polygons(drafts["truth.gpkg"], truth)

    model = qfl.PixelClassifier().fit(raster, polygons)
    model.save(drafts["model.qfl"], overwrite=True)
    result = model.classify(raster)[["map", "confidence"]].compute()
    qfl.suggest(model, raster, drafts["next.html"], labels=polygons)

    report = _report(result, cube, truth, labels)
    drafts["accuracy.json"].write_text(as_json(report.figures))
    drafts["report.html"].write_text(report.page(), "utf-8")
    for name, title in ("map.png", "Map"), ("filters.png", "Filters"):
        drafts[name].write_bytes(report.plates[title].picture.rendered("png"))
    return result, report


def run_demo(path: PathLike = "qfl-demo", *, overwrite: bool = False) -> Report:
    """Map Indian Pines from a few polygons, and write the inputs and the results into a folder.

    If they are there already, nothing is run. The result then says so, and has only the figures.
    """
    folder = Path(str(path)).expanduser()
    facts = facts_of(demo=__version__)
    is_there = all((folder / name).exists() for name in FILES)
    if is_there and not overwrite and tiff_receipt(folder / "map.tif") == facts:
        with reading(file := folder / "accuracy.json"):
            saved = json.loads(file.read_text())
        return Report(_TITLE, saved, [str(AlreadyFinished(folder))], lambda: iter(()))
    with ExitStack() as stack:
        drafts = {
            name: stack.enter_context(
                staged(folder / name, "pixel model" if name == "model.qfl" else None, overwrite)
            )
            for name in FILES
            if not name.endswith(("map.tif", "confidence.tif"))
        }
        result, report = _write_all(drafts)
        write_map_from(result, Output.at(folder / "map.tif", overwrite), 3, Origin(facts))
    return report
