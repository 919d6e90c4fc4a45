"""A scene model across a raster of any size. Overlapping windows share their encoding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.blocks.graphs import array_of
from qfl_dask.blocks.passes import after, in_tiles, keep
from qfl_dask.blocks.threads import one_blas_thread
from qfl_dask.blocks.tiling import TILE_SIZE, Tile, Tiling
from qfl_dask.blocks.windows import Windows
from qfl_dask.errors import InputError, require_integer
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.classes import map_of
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import pool_windows
from qfl_dask.kernels.search import NO_WORD
from qfl_dask.kernels.value_range import LARGEST_VALUE
from qfl_dask.scenes.codebook import Codebook
from qfl_dask.scenes.encoding import codebook_node, scale_check
from qfl_dask.scenes.linear_head import LinearHead
from qfl_dask.scenes.model import SceneModel
from qfl_dask.scenes.moment_codebook import MomentCodebook
from qfl_dask.scenes.word_codebook import WordCodebook

MAX_WINDOW = 8192

_WORDS_A_SIDE = 4 * TILE_SIZE
_WINDOWS_A_SIDE, _PIXELS_A_SIDE = 24, 2048  # at most, in a block of the default method
_PROBES_A_SIDE = 3


def _pixels(planes: Array, nodata: float | None) -> Array:
    if nodata is not None and (missing := planes == nodata).any():
        planes = np.where(missing, np.float32(np.nan), planes)
    return np.moveaxis(planes, 0, -1)


def _word_dtype(codebook: WordCodebook) -> np.dtype:
    return np.dtype(np.int16 if codebook.settings.n_words <= 1 << 15 else np.int32)


def _words(planes: Array, nodata: float | None, codebook: WordCodebook) -> Array:
    return codebook.words_of(_pixels(planes, nodata)).astype(_word_dtype(codebook))


def _word_plane(planes: da.Array, nodata: float | None, codebook: WordCodebook) -> da.Array:
    size, stride = codebook.settings.patch_size, codebook.settings.stride
    height, width = ((length - size) // stride + 1 for length in planes.shape[1:])
    side = max(_WORDS_A_SIDE // stride // (1 if len(planes) <= 16 else 4), 1)
    tiling, windows = Tiling(height, width, side), Windows(planes)
    model, needed = codebook_node(codebook)

    def task(tile: Tile) -> Task:
        spans = ((first * stride, (stop - 1) * stride + size) for first, stop in (tile.y, tile.x))
        return Task(None, _words, windows.task((0, len(planes)), *spans), nodata, model)

    name = f"words-{tokenize(planes.name, nodata, needed.name)}"
    dtype = _word_dtype(codebook)
    return array_of(name, tiling.tasks(task), tiling.chunks, dtype, [planes, needed])


def _shares(words: Array, span: int, hop: int, codebook: WordCodebook, head: LinearHead) -> Array:
    """(class, y, x) for windows of `span` words a side, `hop` words apart."""
    settings, words = codebook.settings, np.ascontiguousarray(words)
    cells = [np.arange(span) * n_cells // span for n_cells in settings.cells]
    n_rows, n_columns = ((length - span) // hop + 1 for length in words.shape)
    shares = np.full((n_rows, n_columns, len(head.classes)), np.nan, np.float32)
    for row in range(n_rows):
        counts = np.zeros((n_columns, *settings.cells, settings.n_words), np.int32)
        pool_windows(words[row * hop :][:span], hop, cells[0], cells[1], counts)
        has_data = words[row * hop + span // 2, span // 2 :: hop][:n_columns] != NO_WORD
        counts = counts.reshape(n_columns, -1)[has_data]
        descriptors = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
        shares[row, has_data] = head.probabilities(descriptors)
    return np.moveaxis(shares, 2, 0)


def _check(cube: xr.DataArray, codebook: Codebook) -> da.Array:
    """Of squares from all over the raster."""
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
    return keep(scale_check(as_collection(probes), codebook), "Checking")


@dataclass(frozen=True)
class _Layout:
    planes: da.Array
    nodata: float | None
    window: int
    step: int

    @property
    def shape(self) -> tuple[int, int]:
        height, width = (
            (length - self.window) // self.step + 1 for length in self.planes.shape[1:]
        )
        return height, width


Blocks: TypeAlias = tuple[Tiling, Callable[[Tile, Task, Task], Task], da.Array]


def _by_words(layout: _Layout, codebook: WordCodebook) -> Blocks:
    """The blocks of the map, the task for one given a codebook and a head, and what tasks read."""
    size, stride = codebook.settings.patch_size, codebook.settings.stride
    if layout.step % stride:
        raise InputError(f"The step must be a multiple of the model's stride, {stride}.")
    words = keep(_word_plane(layout.planes, layout.nodata, codebook), "Encoding")
    span, hop, windows = (layout.window - size) // stride + 1, layout.step // stride, Windows(words)

    def task(tile: Tile, *model: Task) -> Task:
        spans = ((first * hop, (stop - 1) * hop + span) for first, stop in (tile.y, tile.x))
        return Task(None, _shares, windows.task(*spans), span, hop, *model)

    return Tiling(*layout.shape, int(np.clip(2 * _WORDS_A_SIDE // hop, 1, TILE_SIZE))), task, words


@one_blas_thread
def _moment_shares(
    planes: Array,
    nodata: float | None,
    tops: Array,
    lefts: Array,
    window: int,
    codebook: MomentCodebook,
    head: LinearHead,
) -> Array:
    pixels = _pixels(planes, nodata)
    has_data = (
        np.abs(pixels[np.ix_(tops + window // 2, lefts + window // 2)]) < LARGEST_VALUE
    ).all(axis=2)
    shares = np.full((len(tops), len(lefts), len(head.classes)), np.nan, np.float32)
    rows = codebook.window_rows([pixels], tops, lefts, (window, window)) if has_data.any() else ()
    for row, descriptors in enumerate(rows):
        known = has_data[row] & descriptors.any(axis=1)
        shares[row, known] = head.probabilities(descriptors[known])
    return np.moveaxis(shares, 2, 0)


def _by_moments(layout: _Layout, codebook: MomentCodebook) -> Blocks:
    """The maps are too large to keep, so each block makes its own, on one lattice for all."""
    encoder, windows, bands = codebook.encoder, Windows(layout.planes), len(layout.planes)
    period, window, step = encoder.lattice.pitch << encoder.n_levels - 1, layout.window, layout.step

    def task(tile: Tile, *model: Task) -> Task:
        tops, lefts = (np.arange(*span) * step for span in (tile.y, tile.x))
        y, x = (
            (int(at[0]) // period * period, int(at[-1]) + window + period) for at in (tops, lefts)
        )
        planes = windows.task((0, bands), y, x)
        return Task(
            None, _moment_shares, planes, layout.nodata, tops - y[0], lefts - x[0], window, *model
        )

    side = _PIXELS_A_SIDE // step // (1 if bands <= 16 else 4)
    return Tiling(*layout.shape, int(np.clip(side, 1, _WINDOWS_A_SIDE))), task, layout.planes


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
    planes = after(in_tiles(cube.data), [_check(cube, codebook)])
    layout = _Layout(planes, nodata_of(cube), window, step)
    blocks: Any = _by_words if isinstance(codebook, WordCodebook) else _by_moments
    tiling, task, read = blocks(layout, codebook)

    learned, needed = codebook_node(codebook)
    head, also = model.head_node()
    name = f"windows-{tokenize(planes.name, layout.nodata, needed.name, also.name, window, step)}"
    tasks = [task(tile, learned, head) for tile in tiling]
    chunks = (len(classes),), *tiling.chunks
    data = array_of(name, tasks, chunks, np.float32, [read, needed, also])
    names = dict(enumerate(classes.tolist(), 1)) if classes.dtype.kind == "U" else {}
    shares = xr.DataArray(data, {"class": list(names) or classes}, ("class", "y", "x"))
    grid, margin = Grid.of(cube) or Grid(None, Affine.identity(), 0, 0), (window - step) / 2
    transform = grid.transform @ Affine.translation(margin, margin) @ Affine.scale(step)
    return map_of(Grid(grid.crs, transform, *layout.shape).attach(shares), names, min_confidence)
