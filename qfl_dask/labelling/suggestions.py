"""`suggest`: the pixels or images that a model would learn most from."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import MAX_SEED, InputError, counted, require_integer
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.colours import as_hex, colours_of
from qfl_dask.io.labels.opening import open_labels
from qfl_dask.io.rasters.opening import open_stored
from qfl_dask.io.rasters.raster_lists import RasterList, open_rasters
from qfl_dask.io.stores import read_record
from qfl_dask.io.tables import is_table, read_table
from qfl_dask.jobs.notices import notify
from qfl_dask.labelling.chips import pixel_views
from qfl_dask.labelling.page import CANNOT_TELL, Classes, View
from qfl_dask.labelling.selection import MOST_SUGGESTIONS, choose, reasons
from qfl_dask.labelling.sheets import pixel_table, require_sheet, staged_sheet, write_sheet
from qfl_dask.loading import load
from qfl_dask.locations import PathLike, as_paths, digest, is_path, locate, suffix_of
from qfl_dask.maps.mosaics import open_mosaic
from qfl_dask.signatures import unsigned


@dataclass(frozen=True)
class _Request:
    labels: Any
    label_options: Mapping[str, Any]
    count: int
    seed: list[int]
    suffix: str  # of the file to write, if any


class _Sheet(NamedTuple):
    table: pd.DataFrame
    classes: Classes
    views: Sequence[Sequence[View]]  # for a page only
    title: str


def _passed_over(labels: Any, columns: list[str]) -> pd.DataFrame:
    """These columns, as text, of the rows that were answered "cannot tell" on a page."""
    found = [pd.DataFrame(columns=columns)]
    sources = labels if isinstance(labels, list | tuple) else [labels]
    for path in filter(is_table, filter(is_path, sources)):
        with suppress(InputError):  # a table with no notes is not from a page
            table = read_table(path, ["note"])
            found.append(table[table.get("note") == CANNOT_TELL].reindex(columns=columns).dropna())
    return pd.concat(found)


def _one_raster(model: Any, inputs: Any) -> xr.DataArray:
    """The only raster, or the mosaic of several tiles."""
    rasters = model.masked_alike(open_rasters(paths) if (paths := as_paths(inputs)) else inputs)
    if not isinstance(rasters, RasterList):
        return open_stored(rasters)
    if len(rasters) == 1:
        return open_stored(rasters[0])
    try:
        return open_stored(open_mosaic(rasters))
    except InputError as error:
        cause = str(error).partition(". ")[0].removesuffix(".")
        raise InputError(
            f"{cause}. Give one raster, tiles of one grid, or the bands of one scene with "
            "`stack=True`."
        ) from None


def _for_raster(model: Any, inputs: Any, request: _Request) -> _Sheet:
    from qfl_dask.labelling.pixel_candidates import pixel_candidates

    model.require_probabilities()
    raster, labels = _one_raster(model, inputs), None
    if request.labels is not None:
        labels = open_labels(request.labels, like=raster, **request.label_options)
    passed_over = _passed_over(request.labels, ["row", "col"]).to_numpy(float)
    places, candidates = pixel_candidates(
        model, raster, labels, passed_over, request.count, request.seed
    )
    chosen = choose(candidates, request.count)
    classes = [model.class_names_.get(number, number) for number in model.classes_.tolist()]
    rows, cols = places[chosen].T
    table = pixel_table(raster, rows, cols, {"why": reasons(candidates, chosen, classes)})
    views = pixel_views(raster, table) if request.suffix == ".html" else ()
    legend = {"class_names": model.class_names_, "class_colours": model.class_colours_}
    colours = [as_hex(*rgb) for rgb in colours_of(model.classes_.tolist(), legend)]  # the map's
    return _Sheet(
        table, dict(zip(classes, colours, strict=True)), views, "What is at the marked pixel?"
    )


def _for_archive(model: Any, inputs: Any, request: _Request) -> _Sheet:
    from qfl_dask.labelling.image_candidates import image_candidates
    from qfl_dask.labelling.image_sheets import image_views, with_centres
    from qfl_dask.scenes.descriptors import as_image_rows, labels_of

    if isinstance(inputs, RasterList):
        raise InputError("This model labels whole images, so it takes no options for rasters.")
    if others := request.label_options.keys() - {"field"}:
        raise InputError(f"`{min(others)}` of `open_labels` is for the labels of a raster.")
    if "tags" in model.summary():
        raise InputError("This model gives several tags, and a suggestion asks for one class.")
    images, classes = as_image_rows(inputs), model.classes_.tolist()
    labels = labels_of(images, request.labels, request.label_options.get("field"))
    if labels.shape != (len(images),):
        raise InputError(f"{len(images):,} images need as many labels, not {labels.size:,}.")
    is_labelled = pd.Series(labels).fillna(NO_CLASS).to_numpy() != NO_CLASS
    if request.labels is None:  # a folder that is named for a site or a date is no label
        is_labelled &= pd.Series(labels).astype(str).isin(list(map(str, classes))).to_numpy()
    labels = np.where(is_labelled, labels, NO_CLASS)
    files = pd.Series(images.files).astype(str).map(unsigned)
    is_passed_over = files.isin(_passed_over(request.labels, ["file"])["file"]).to_numpy()
    sample = image_candidates(model, images, labels, is_passed_over, request.seed)
    if problems := sample.problems:
        notify(f"Passed over {counted(len(problems), 'unreadable image')}. {problems[0]}")
    chosen = choose(sample.candidates, request.count)
    rows, why = sample.rows[chosen], reasons(sample.candidates, chosen, sample.classes)
    table = pd.DataFrame({"file": files[rows], "class": NO_CLASS, "why": why})
    table = with_centres(table, images, rows) if request.suffix == ".gpkg" else table
    views = image_views(images, rows) if request.suffix == ".html" else ()
    return _Sheet(table, classes, views, "What does this image show?")


@guards_inputs("path")
def suggest(
    model: Any,
    inputs: Any,
    path: "PathLike | None" = None,
    *,
    labels: Any = None,
    count: int = 20,
    label_options: Mapping[str, Any] | None = None,
    random_state: int = 0,
    overwrite: bool = False,
    trusted: Sequence[str] = (),
) -> pd.DataFrame:
    """Pick the pixels or images to label next, as `qfl suggest` does. The most useful come first.

    Returns a table with an empty `class` and a reason, `why`. A pixel has its `row`, `col` and
    coordinates. An image has its `file`, and its position in the archive as the index.

    Parameters
    ----------
    model : a fitted `PixelClassifier` or `SceneClassifier`, or the path of a saved one.
    inputs : a raster or its tiles, for a pixel model; images or their features, for a scene model.
    path : also write the table as points (.gpkg), as a .csv, or as a labelling page (.html).
    labels : the labels so far, as training takes them, or a list of several. They are not picked.
    count : how many to pick. There are fewer if fewer have no label.
    label_options : arguments of `open_labels`, such as `{"field": "crop"}`.
    random_state : the seed of the sample that is picked from.
    overwrite : replace an existing file at `path`.
    trusted : as for `load`, if `model` is a path.
    """
    require_integer("count", count, 1, MOST_SUGGESTIONS)
    require_integer("random_state", random_state, 0, MAX_SEED)
    if path is not None:
        require_sheet(path)
    if is_path(model):
        read_record(locate(model), "scene model", "pixel model")
        model = load(model, trusted=trusted)
    if hasattr(model, "quantities_"):
        raise InputError(
            "This model maps amounts, and suggestions are for classes. Label where its novelty is "
            "highest, or its interval widest."
        )
    if not hasattr(model, "classify") or not hasattr(model, "classes_"):
        raise InputError(f"`model` must be a fitted classifier of qfl, not {type(model).__name__}.")
    is_lone = isinstance(labels, list | tuple) and len(labels) == 1
    labels = labels[0] if is_lone else labels
    options = {name: x for name, x in (label_options or {}).items() if x is not None}
    # Each round has a new model, and so looks at a new sample.
    seed = [random_state, digest(model.fingerprint) % 2**64]
    request = _Request(labels, options, count, seed, suffix_of(path or ""))
    pick = _for_archive if hasattr(model, "classify_windows") else _for_raster
    with nullcontext() if path is None else staged_sheet(path, overwrite) as target:
        sheet = pick(model, inputs, request)
        if target is not None:
            write_sheet(sheet.table, target, sheet.classes, sheet.views, sheet.title)
    return sheet.table
