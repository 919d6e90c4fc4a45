"""Windows for the paper's method: each pixel gets its word once, and windows count them."""

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.estimators.linear_svm import LinearHead
from qfl_dask.features.quaternion.codebook import codebook_node
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.jobs.graphs import array_of
from qfl_dask.jobs.passes import keep
from qfl_dask.jobs.tiling import TILE_SIZE, Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import pool_windows
from qfl_dask.kernels.search import NO_WORD
from qfl_dask.scenes.windows.layout import Blocks, Layout, as_image

_WORDS_A_SIDE = 4 * TILE_SIZE


def _word_dtype(codebook: WordCodebook) -> np.dtype:
    return np.dtype(np.int16 if codebook.settings.n_words <= 1 << 15 else np.int32)


def _words(planes: Array, nodata: float | None, codebook: WordCodebook) -> Array:
    return codebook.words_of(as_image(planes, nodata)).astype(_word_dtype(codebook))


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


def word_blocks(layout: Layout, codebook: WordCodebook) -> Blocks:
    size, stride = codebook.settings.patch_size, codebook.settings.stride
    if layout.step % stride:
        raise InputError(f"The step must be a multiple of the model's stride, {stride}.")
    words = keep(_word_plane(layout.planes, layout.nodata, codebook), "Encoding")
    span, hop, windows = (layout.window - size) // stride + 1, layout.step // stride, Windows(words)

    def task(tile: Tile, *model: Task) -> Task:
        spans = ((first * hop, (stop - 1) * hop + span) for first, stop in (tile.y, tile.x))
        return Task(None, _shares, windows.task(*spans), span, hop, *model)

    return Tiling(*layout.shape, int(np.clip(2 * _WORDS_A_SIDE // hop, 1, TILE_SIZE))), task, words
