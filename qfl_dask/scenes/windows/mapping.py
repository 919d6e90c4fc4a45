"""From a raster to a map of its windows, by either method."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.scale_check import scale_check
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.classes import map_of
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.jobs.blocks import Blocks, Constant, Stage
from qfl_dask.jobs.inputs import in_tiles
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.scenes.model import SceneModel
from qfl_dask.scenes.windows.by_moments import moment_blocks
from qfl_dask.scenes.windows.by_words import word_blocks
from qfl_dask.scenes.windows.layout import Layout

MAX_WINDOW = 8192
_PROBES_A_SIDE = 3


def _check(cube: xr.DataArray, codebook: Codebook) -> Stage:
    """A stage that fails unless squares from all over the raster suit the codebook."""
    sides = [min(length, TILE_SIZE) for length in cube.shape[1:]]
    ys, xs = (
        np.linspace(0, length - side, _PROBES_A_SIDE + 2, dtype=int)[1:-1]
        for length, side in zip(cube.shape[1:], sides, strict=True)
    )
    squares = [
        cube.data[:, y : y + sides[0], x : x + sides[1]] for y, x in zip(ys, xs, strict=True)
    ]
    coords = {"file": ("image", [cube.encoding["source"]] * len(squares))}
    attrs = {"nodata": nodata_of(cube)}
    probes = xr.DataArray(da.stack(squares), coords, ("image", *cube.dims), attrs=attrs)
    check = scale_check(as_collection(probes), codebook)
    task = Task(None, _passed, TaskRef((check.name, 0)))
    return Stage(f"passed-{check.name}", (1,), lambda _: task, [check], title="Checking")


def _passed(check: object) -> dict[str, Any]:
    return {}


def _once_checked(check: object, block: Any) -> Any:
    return block


def map_windows(
    model: SceneModel, cube: xr.DataArray, window: int, step: int, min_confidence: float | None
) -> xr.Dataset:
    """A cell for each whole window, centred on it, and `step` pixels wide."""
    codebook, classes, source = model.codebook, model.head.classes, cube.encoding["source"]
    require_integer("window", window, codebook.least_size, MAX_WINDOW)
    require_integer("step", step, 1, MAX_WINDOW)
    if window > min(cube.shape[1:]):
        raise InputError(
            "{} has {}×{} pixels, too few for the window.".format(source, *cube.shape[1:])
        )
    places = codebook.layout.places_in(BandLayout.of(cube), range(codebook.bands), source)
    cube = cube if np.array_equal(places, np.arange(len(cube))) else cube[places]
    check, planes = _check(cube, codebook), in_tiles(cube.data)
    layout = Layout(planes, nodata_of(cube), window, step)
    learned = Constant.of(f"window-codebook-{codebook.device}-{codebook.fingerprint}", codebook)
    head = Constant.of(f"window-head-{model.head.to_data().checksum()}", model.head)
    if isinstance(codebook, WordCodebook):
        tiling, task_for, read = word_blocks(layout, codebook, learned)
    else:
        tiling, task_for, read = moment_blocks(layout, codebook)

    def task(_: int, row: int, column: int) -> Task:
        tile = tiling[row * tiling.n_columns + column]
        return Task(None, _once_checked, check.ref(0), task_for(tile, learned.ref(), head.ref()))

    name = f"windows-{tokenize(planes.name, layout.nodata, learned.name, head.name, window, step)}"
    chunks = (len(classes),), *tiling.chunks
    blocks = Blocks(name, tuple(map(len, chunks)), task, [check, read, learned, head])
    data = blocks.as_array(chunks, np.float32)
    names = dict(enumerate(classes.tolist(), 1)) if classes.dtype.kind == "U" else {}
    probabilities = xr.DataArray(data, {"class": list(names) or classes}, ("class", "y", "x"))
    grid, margin = Grid.of(cube) or Grid(None, Affine.identity(), 0, 0), (window - step) / 2
    transform = grid.transform @ Affine.translation(margin, margin) @ Affine.scale(step)
    return map_of(
        Grid(grid.crs, transform, *layout.shape).attach(probabilities), names, min_confidence
    )
