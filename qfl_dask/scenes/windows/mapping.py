"""From a raster to a map of its windows, by either method."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.scale_check import scale_check
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.classes import map_of
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.jobs.blocks import Blocks, Stage
from qfl_dask.jobs.inputs import in_tiles
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.scenes.parts import Head, head_constant, require_takes_images
from qfl_dask.scenes.windows.by_images import image_blocks
from qfl_dask.scenes.windows.by_moments import moment_blocks
from qfl_dask.scenes.windows.by_words import word_blocks
from qfl_dask.scenes.windows.layout import Layout

MAX_WINDOW = 8192
_PROBES_A_SIDE = 3


def _check(cube: xr.DataArray, encoder: Encoder) -> Stage:
    """A stage that fails unless squares from all over the raster suit the encoder."""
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
    check = scale_check(as_collection(probes), encoder)
    return Stage(f"passed-{check.name}", (1,), check.ref, [check], title="Checking")


def _once_checked(check: object, block: Any) -> Any:
    return block


def map_windows(
    encoder: Encoder,
    head: Head,
    cube: xr.DataArray,
    window: int,
    step: int,
    min_confidence: float | None,
) -> xr.Dataset:
    """A cell for each whole window, centred on it, and `step` pixels wide."""
    require_takes_images(encoder)
    classes, source = head.classes, cube.encoding["source"]
    require_integer("window", window, encoder.least_size, MAX_WINDOW)
    require_integer("step", step, 1, MAX_WINDOW)
    if window > min(cube.shape[1:]):
        raise InputError(
            "{} has {}×{} pixels, too few for the window.".format(source, *cube.shape[1:])
        )
    indices = encoder.layout.indices_in(BandLayout.of(cube), range(encoder.bands), source)
    cube = cube if np.array_equal(indices, np.arange(len(cube))) else cube[indices]
    check, planes = _check(cube, encoder), in_tiles(cube.data)
    layout = Layout(planes, nodata_of(cube), window, step)
    learned, trained = encoder.as_constant(), head_constant(head)
    if isinstance(encoder, WordCodebook):
        tiling, task_for, read = word_blocks(layout, encoder, learned)
    elif isinstance(encoder, MomentCodebook):
        tiling, task_for, read = moment_blocks(layout, encoder)
    else:
        tiling, task_for, read = image_blocks(layout)

    def task(_: int, row: int, column: int) -> Task:
        tile = tiling.at(row, column)
        return Task(None, _once_checked, check.ref(0), task_for(tile, learned.ref(), trained.ref()))

    token = tokenize(planes.name, layout.nodata, learned.name, trained.name, window, step)
    chunks = (len(classes),), *tiling.chunks
    blocks = Blocks(
        f"windows-{token}", tuple(map(len, chunks)), task, [check, read, learned, trained]
    )
    data = blocks.as_array(chunks, np.float32)
    names = dict(enumerate(classes.tolist(), 1)) if classes.dtype.kind == "U" else {}
    probabilities = xr.DataArray(data, {"class": list(names) or classes}, ("class", "y", "x"))
    grid, margin = Grid.of(cube) or Grid(None, Affine.identity(), 0, 0), (window - step) / 2
    transform = grid.transform @ Affine.translation(margin, margin) @ Affine.scale(step)
    return map_of(
        Grid(grid.crs, transform, *layout.shape).attach(probabilities), names, min_confidence
    )
