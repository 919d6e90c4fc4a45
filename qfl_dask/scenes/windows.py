"""A scene model across a raster of any size. Overlapping windows share their encoding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.encoding import scale_check
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.classes import map_of
from qfl_dask.io.images.imaging import MOST_ZOOM, TRAIN_COARSER, Imaging
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.series import require_one_date
from qfl_dask.io.rasters.values import nodata_of, with_nan_for
from qfl_dask.io.resampling import at_pixel_size
from qfl_dask.jobs.blocks import Blocks, Constant, Needs, Stage
from qfl_dask.jobs.inputs import in_tiles
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.jobs.tiling import TILE_SIZE, Span, Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import pool_windows
from qfl_dask.kernels.search import NO_WORD
from qfl_dask.kernels.value_range import LARGEST_VALUE
from qfl_dask.scenes.parts import ForeignEncoder, require_takes_images
from qfl_dask.scenes.tagging import Tagger

MAX_WINDOW = 8192

_PROBES_A_SIDE = 3
_WINDOWS_A_SIDE, _PIXELS_A_SIDE = 24, 2048  # at most, in a block
_WORDS_A_SIDE = 4 * TILE_SIZE


def _as_image(planes: Array, nodata: float | None) -> Array:
    return np.moveaxis(with_nan_for(nodata, planes), 0, -1)


class _Imagery:
    """The raster that is mapped."""

    def __init__(self, cube: xr.DataArray) -> None:
        self.planes, self.nodata = in_tiles(cube.data), nodata_of(cube)
        self._windows = Windows(self.planes)

    def image(self, y: Span, x: Span) -> Task:
        """The task that cuts out a (y, x, band) image, with NaN for nodata."""
        return Task(None, _as_image, self._windows.task((0, len(self.planes)), y, x), self.nodata)

    def tiling(self, size: int, step: int, side: int) -> Tiling:
        """All squares of `size` pixels, `step` apart, in tiles of `side` squares a side."""
        height, width = ((length - size) // step + 1 for length in self.planes.shape[1:])
        return Tiling(height, width, side)


class _Method(NamedTuple):
    """How one type of encoder maps windows."""

    side: int  # of a block, in windows
    task: Callable[[Tile, Task, Task], Task]  # a block's (class, y, x), given the two parts
    reads: da.Array


def _covered(tile: Tile, size: int, step: int) -> list[Span]:
    """The rows and columns under a tile of squares, which are `size` a side and `step` apart."""
    return [(first * step, (stop - 1) * step + size) for first, stop in (tile.y, tile.x)]


def _image_probabilities(
    pixels: Array, window: int, step: int, encoder: ForeignEncoder, tagger: Tagger
) -> Array:
    shape = window, window, pixels.shape[2]
    crops = np.lib.stride_tricks.sliding_window_view(pixels, shape)[::step, ::step, 0]
    probabilities = np.full((*crops.shape[:2], tagger.width), np.nan, np.float32)
    for row, images in zip(probabilities, crops, strict=True):
        if (is_whole := np.isfinite(images).all(axis=(1, 2, 3))).any():
            row[is_whole] = tagger.answers(encoder.rows_of(images[is_whole], "A window"))
    return np.moveaxis(probabilities, 2, 0)


def _by_images(imagery: _Imagery, window: int, step: int) -> _Method:
    """A foreign transformer is given each window as an image. One with any nodata gets NaN."""

    def task(tile: Tile, *model: Task) -> Task:
        pixels = imagery.image(*_covered(tile, window, step))
        return Task(None, _image_probabilities, pixels, window, step, *model)

    return _Method(min(_PIXELS_A_SIDE // max(step, window), _WINDOWS_A_SIDE), task, imagery.planes)


@one_blas_thread
def _moment_probabilities(
    pixels: Array, tops: Array, lefts: Array, window: int, codebook: MomentCodebook, tagger: Tagger
) -> Array:
    centres = pixels[np.ix_(tops + window // 2, lefts + window // 2)]
    has_data = (np.abs(centres) < LARGEST_VALUE).all(axis=2)
    probabilities = np.full((len(tops), len(lefts), tagger.width), np.nan, np.float32)
    rows = codebook.window_rows(pixels, tops, lefts, window) if has_data.any() else ()
    for row, descriptors in enumerate(rows):
        known = has_data[row] & descriptors.any(axis=1)
        probabilities[row, known] = tagger.answers(descriptors[known])
    return np.moveaxis(probabilities, 2, 0)


def _by_moments(imagery: _Imagery, window: int, step: int, codebook: MomentCodebook) -> _Method:
    """The windows of a block share its response maps.

    Those are too large to keep, so each block makes its own, on one lattice for all.
    """
    period = codebook.encoder.period

    def task(tile: Tile, *model: Task) -> Task:
        tops, lefts = (np.arange(*span) * step for span in (tile.y, tile.x))
        y, x = ((a // period * period, b + period) for a, b in _covered(tile, window, step))
        corners = tops - y[0], lefts - x[0]
        return Task(None, _moment_probabilities, imagery.image(y, x), *corners, window, *model)

    side = _PIXELS_A_SIDE // step // (1 if len(imagery.planes) <= 16 else 4)
    return _Method(min(side, _WINDOWS_A_SIDE), task, imagery.planes)


def _words(pixels: Array, codebook: WordCodebook, dtype: type) -> Array:
    return codebook.words_of(pixels).astype(dtype)


def _word_plane(imagery: _Imagery, codebook: WordCodebook, shared: Constant) -> da.Array:
    """The word of each patch of the raster, as a stage."""
    size, stride, planes = codebook.settings.patch_size, codebook.settings.stride, imagery.planes
    side = max(_WORDS_A_SIDE // stride // (1 if len(planes) <= 16 else 4), 1)
    tiling = imagery.tiling(size, stride, side)
    dtype = np.int16 if codebook.settings.n_words <= 1 << 15 else np.int32

    def task(row: int, column: int) -> Task:
        pixels = imagery.image(*_covered(tiling.at(row, column), size, stride))
        return Task(None, _words, pixels, shared.ref(), dtype)

    name = f"words-{tokenize(planes.name, imagery.nodata, shared.name)}"
    stage = Stage(name, tiling.shape, task, [planes, shared], title="Encoding")
    return stage.as_array(tiling.chunks, dtype)


def _word_probabilities(
    words: Array, span: int, hop: int, codebook: WordCodebook, tagger: Tagger
) -> Array:
    """(class, y, x) for windows of `span` words a side, `hop` words apart."""
    settings, words = codebook.settings, np.ascontiguousarray(words)
    cells = [np.arange(span) * n_cells // span for n_cells in codebook.cells]
    n_rows, n_columns = ((length - span) // hop + 1 for length in words.shape)
    probabilities = np.full((n_rows, n_columns, tagger.width), np.nan, np.float32)
    for row in range(n_rows):
        counts = np.zeros((n_columns, *codebook.cells, settings.n_words), np.int32)
        pool_windows(words[row * hop :][:span], hop, cells[0], cells[1], counts)
        has_data = words[row * hop + span // 2, span // 2 :: hop][:n_columns] != NO_WORD
        counts = counts.reshape(n_columns, -1)[has_data]
        descriptors = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
        probabilities[row, has_data] = tagger.answers(descriptors)
    return np.moveaxis(probabilities, 2, 0)


def _by_words(
    imagery: _Imagery, window: int, step: int, codebook: WordCodebook, shared: Constant
) -> _Method:
    """Each patch gets its word once, and windows count those."""
    size, stride = codebook.settings.patch_size, codebook.settings.stride
    if step % stride:
        raise InputError(f"`step` must be a multiple of the model's stride, {stride}.")
    words = _word_plane(imagery, codebook, shared)
    span, hop, windows = (window - size) // stride + 1, step // stride, Windows(words)

    def task(tile: Tile, *model: Task) -> Task:
        covered = windows.task(*_covered(tile, span, hop))
        return Task(None, _word_probabilities, covered, span, hop, *model)

    return _Method(min(2 * _WORDS_A_SIDE // hop, TILE_SIZE), task, words)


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
    tagger: Tagger,
    cube: xr.DataArray,
    window: int,
    step: int,
    min_confidence: float | None,
    max_novelty: float,
) -> xr.Dataset:
    """A cell for each whole window, centred on it, and `step` of the model's pixels wide."""
    require_takes_images(encoder)
    classes, source = tagger.head.classes, cube.encoding["source"]
    require_one_date(cube, "a scene model")
    require_integer("window", window, encoder.least_size, MAX_WINDOW)
    require_integer("step", step, 1, MAX_WINDOW)
    if (indices := encoder.imaging.band_indices(Imaging(BandLayout.of(cube)), source)) is None:
        indices = encoder.imaging.layout.indices_in(
            BandLayout.of(cube), range(encoder.bands), source
        )
    cube = cube if np.array_equal(indices, np.arange(len(cube))) else cube[indices]
    cube = at_pixel_size(cube, encoder.pixel_size, MOST_ZOOM, TRAIN_COARSER)
    if window > min(cube.shape[1:]):
        height, width = cube.shape[1:]
        raise InputError(f"{source} has {height}×{width} pixels, too few for the window.")
    check, imagery = _check(cube, encoder), _Imagery(cube)
    learned, trained = encoder.as_constant(), tagger.as_constant()
    if isinstance(encoder, WordCodebook):
        method = _by_words(imagery, window, step, encoder, learned)
    elif isinstance(encoder, MomentCodebook):
        method = _by_moments(imagery, window, step, encoder)
    else:
        method = _by_images(imagery, window, step)
    tiling = imagery.tiling(window, step, max(method.side, 1))

    def task(_: int, row: int, column: int) -> Task:
        block = method.task(tiling.at(row, column), learned.ref(), trained.ref())
        return Task(None, _once_checked, check.ref(0), block)

    token = tokenize(imagery.planes.name, imagery.nodata, learned.name, trained.name, window, step)
    needs: Needs = [check, method.reads, learned, trained]
    blocks = Blocks(f"windows-{token}", (1, *tiling.shape), task, needs)
    data = blocks.as_array([[tagger.width], *tiling.chunks], np.float32)
    names = dict(enumerate(classes.tolist(), 1)) if classes.dtype.kind == "U" else {}
    probabilities = xr.DataArray(
        data[: len(classes)], {"class": list(names) or classes}, ("class", "y", "x")
    )
    grid, margin = Grid.of(cube) or Grid(None, Affine.identity(), 0, 0), (window - step) / 2
    transform = grid.transform @ Affine.translation(margin, margin) @ Affine.scale(step)
    cells = Grid(grid.crs, transform, tiling.height, tiling.width)
    return map_of(data, cells.attach(probabilities).coords, names, min_confidence, max_novelty)
