"""Windows for the paper's method: each pixel gets its word once, and windows count them."""

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.jobs.blocks import Constant, Stage
from qfl_dask.jobs.tiling import TILE_SIZE, Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import pool_windows
from qfl_dask.kernels.search import NO_WORD
from qfl_dask.scenes.parts import Head
from qfl_dask.scenes.windows.layout import Layout, WindowTasks, as_image

_WORDS_A_SIDE = 4 * TILE_SIZE


def _word_dtype(codebook: WordCodebook) -> np.dtype:
    return np.dtype(np.int16 if codebook.settings.n_words <= 1 << 15 else np.int32)


def _words(planes: Array, nodata: float | None, codebook: WordCodebook) -> Array:
    return codebook.words_of(as_image(planes, nodata)).astype(_word_dtype(codebook))


def _word_plane(
    planes: da.Array, nodata: float | None, codebook: WordCodebook, shared: Constant
) -> da.Array:
    size, stride = codebook.settings.patch_size, codebook.settings.stride
    height, width = ((length - size) // stride + 1 for length in planes.shape[1:])
    side = max(_WORDS_A_SIDE // stride // (1 if len(planes) <= 16 else 4), 1)
    tiling, windows = Tiling(height, width, side), Windows(planes)

    def task(row: int, column: int) -> Task:
        tile = tiling[row * tiling.n_columns + column]
        spans = ((first * stride, (stop - 1) * stride + size) for first, stop in (tile.y, tile.x))
        return Task(None, _words, windows.task((0, len(planes)), *spans), nodata, shared.ref())

    name = f"words-{tokenize(planes.name, nodata, shared.name)}"
    shape = tuple(map(len, tiling.chunks))
    stage = Stage(name, shape, task, [planes, shared], title="Encoding")
    return stage.as_array(tiling.chunks, _word_dtype(codebook))


def _probabilities(words: Array, span: int, hop: int, codebook: WordCodebook, head: Head) -> Array:
    """(class, y, x) for windows of `span` words a side, `hop` words apart."""
    settings, words = codebook.settings, np.ascontiguousarray(words)
    cells = [np.arange(span) * n_cells // span for n_cells in codebook.cells]
    n_rows, n_columns = ((length - span) // hop + 1 for length in words.shape)
    probabilities = np.full((n_rows, n_columns, len(head.classes)), np.nan, np.float32)
    for row in range(n_rows):
        counts = np.zeros((n_columns, *codebook.cells, settings.n_words), np.int32)
        pool_windows(words[row * hop :][:span], hop, cells[0], cells[1], counts)
        has_data = words[row * hop + span // 2, span // 2 :: hop][:n_columns] != NO_WORD
        counts = counts.reshape(n_columns, -1)[has_data]
        descriptors = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
        probabilities[row, has_data] = head.probabilities(descriptors)
    return np.moveaxis(probabilities, 2, 0)


def word_blocks(layout: Layout, codebook: WordCodebook, shared: Constant) -> WindowTasks:
    size, stride = codebook.settings.patch_size, codebook.settings.stride
    if layout.step % stride:
        raise InputError(f"`step` must be a multiple of the model's stride, {stride}.")
    words = _word_plane(layout.planes, layout.nodata, codebook, shared)
    span, hop, windows = (layout.window - size) // stride + 1, layout.step // stride, Windows(words)

    def task(tile: Tile, *model: Task) -> Task:
        spans = ((first * hop, (stop - 1) * hop + span) for first, stop in (tile.y, tile.x))
        return Task(None, _probabilities, windows.task(*spans), span, hop, *model)

    return Tiling(*layout.shape, int(np.clip(2 * _WORDS_A_SIDE // hop, 1, TILE_SIZE))), task, words
