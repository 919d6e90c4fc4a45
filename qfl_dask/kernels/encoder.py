"""The fused encoder: pixels in, word counts out. No patch or score matrix ever exists.

A patch is a vector in (row, column, band) order, scaled to (x − mean) / √(variance + floor).
"""

import math
from collections.abc import Iterator

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.convolution import PANEL, convolved_words
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.search import (
    BATCH,
    NO_WORD,
    Workspace,
    new_workspace,
    search_batch,
    sum_of_squares,
)
from qfl_dask.kernels.shortlist import FilterBank, Searcher
from qfl_dask.kernels.tables import round_up
from qfl_dask.kernels.vectors import LANES, lane_sum, load, splat, store

_STRIP_VALUES = 1 << 18  # converted to float32 at a time: memory does not follow the image


def _as_floats(values: Array, floor: float, spare: int = LANES) -> tuple[Array, np.float32]:
    """Rows of float32, with spare zeros after the last, and the floor in the same unit.

    The unit is a power of two near √floor: it costs no precision, and squares cannot overflow.
    """
    unit = 2.0 ** round(math.log2(floor) / 2)
    memory = np.empty(values.size + spare, np.float32)
    memory[values.size :] = 0
    rows = memory[: values.size].reshape(values.shape)
    with np.errstate(over="ignore"):
        np.multiply(values, 1 / unit, out=rows, dtype=np.result_type(values, np.float32))
    return rows.reshape(len(values), -1), np.float32(floor / unit**2)


def _value_mask(n_values: int) -> Array:
    """A one for each value of a patch, and zeros to the end of the last vector."""
    return (np.arange(round_up(n_values, LANES)) < n_values).astype(np.float32)[None]


@step
def _copy(
    source: Array, row: int, column: int, length: int, target: Array, to: int, at: int
) -> None:
    """Copy whole vectors, and so up to a vector more than `length` values."""
    for offset in range(0, length, LANES):
        store(target, to, at + offset, load(source, row, column + offset, LANES))


@step
def _normalise(patches: Array, n_values: int, mask: Array, floor: np.float32) -> None:
    """Normalise rows in place. Each step goes over all rows, so that their latencies overlap."""
    zero = splat(np.float32(0), LANES)
    for row in range(len(patches)):
        store(patches, row, n_values, zero)
    for row in range(len(patches)):
        total = zero
        for at in range(0, n_values, LANES):
            total = total + load(patches, row, at, LANES)
        mean = lane_sum(total) / np.float32(n_values)
        for at in range(0, n_values, LANES):
            centred = load(patches, row, at, LANES) - mean
            store(patches, row, at, centred * load(mask, 0, at, LANES))
    for row in range(len(patches)):
        variance = sum_of_squares(patches, row, n_values) / np.float32(n_values)
        scale = np.float32(1) / np.sqrt(variance + floor) + variance * np.float32(0)  # ∞ to NaN
        for at in range(0, n_values, LANES):
            store(patches, row, at, load(patches, row, at, LANES) * scale)


@kernel
def _normalise_table(raw: Array, mask: Array, floor: np.float32, patches: Array) -> None:
    for row in range(len(raw)):
        _copy(raw, row, 0, raw.shape[1], patches, row, 0)
    _normalise(patches, raw.shape[1], mask, floor)


def normalise_patches(raw: Array, floor: float) -> Array:
    """Normalise (patches, values) of any dtype exactly as the encoder does. Nodata gives NaN."""
    n_patches, n_values = raw.shape
    patches = np.empty((n_patches, round_up(n_values, LANES) + LANES), np.float32)
    rows, scaled_floor = _as_floats(raw, floor)
    _normalise_table(rows, _value_mask(n_values), scaled_floor, patches)
    return np.ascontiguousarray(patches[:, :n_values])


@kernel
def _find_words(
    values: Array,
    starts: Array,
    patch_rows: int,
    mask: Array,
    floor: np.float32,
    searcher: Searcher,
    work: Workspace,
    words: Array,
    scores: Array,
) -> None:
    """Patches begin at the flat positions `starts`. A floor of zero says they are normalised."""
    n_values = searcher[0].n_values
    length = n_values // patch_rows
    for first in range(0, len(starts), BATCH):
        for row in range(BATCH):
            start = starts[min(first + row, len(starts) - 1)]
            for line in range(patch_rows):
                _copy(values, line, start, length, work.patches, row, line * length)
            store(work.patches, row, n_values, splat(np.float32(0), LANES))
        if floor:
            _normalise(work.patches, n_values, mask, floor)
        search_batch(searcher, work)
        for row in range(min(BATCH, len(starts) - first)):
            words[first + row] = work.words[row]
            scores[first + row] = work.best_scores[row]


def _search(
    values: Array, starts: Array, patch_rows: int, floor: float, bank: FilterBank, work: Workspace
) -> tuple[Array, Array]:
    words, scores = np.empty(len(starts), np.int32), np.empty(len(starts), np.float32)
    mask = _value_mask(bank.filters.shape[1])
    _find_words(
        values, starts, patch_rows, mask, np.float32(floor), bank.searcher, work, words, scores
    )
    return words, scores


def best_words(patches: Array, bank: FilterBank) -> tuple[Array, Array]:
    """The word and its score for each row of normalised (patches, values): k-means' assignment."""
    results, work = [], new_workspace(bank.searcher)
    n_rows = max(_STRIP_VALUES // patches.shape[1], 1)
    for first in range(0, len(patches), n_rows):
        rows, _ = _as_floats(patches[first : first + n_rows], 1)
        starts = np.arange(0, rows.size, rows.shape[1])
        results.append(_search(rows, starts, 1, 0, bank, work))
    words, scores = (np.concatenate(parts) for parts in zip(*results, strict=True))
    return words, scores


def word_strips(
    pixels: Array, patch_size: int, stride: int, floor: float, bank: FilterBank
) -> Iterator[tuple[int, Array]]:
    """The words of an image (y, x, band), as (first row, words (rows, columns)) from the top."""
    height, width, bands = pixels.shape
    n_rows, n_columns = ((size - patch_size) // stride + 1 for size in (height, width))
    if n_columns < 1:
        return
    strip_rows = max(_STRIP_VALUES // (stride * width * bands), patch_size)
    for first in range(0, n_rows, strip_rows):
        count = min(strip_rows, n_rows - first)
        strip = pixels[first * stride : (first + count - 1) * stride + patch_size]
        if stride == 1 and not bank.is_worth_a_shortlist:
            planes, scaled_floor = _as_floats(np.moveaxis(strip, 2, 0), floor, patch_size + PANEL)
            planes = planes.reshape(bands, -1, width)
            yield first, convolved_words(planes, patch_size, scaled_floor, bank)
            continue
        values, scaled_floor = _as_floats(strip, floor)
        starts = (np.arange(count)[:, None] * width + np.arange(n_columns)) * (stride * bands)
        work = new_workspace(bank.searcher)
        words, _ = _search(values, starts.ravel(), patch_size, float(scaled_floor), bank, work)
        yield first, words.reshape(count, n_columns)


@kernel
def pool_words(words: Array, row_cells: Array, column_cells: Array, counts: Array) -> None:
    """Add words (rows, columns) to counts (grid rows, grid columns, words)."""
    for row in range(words.shape[0]):
        for column in range(words.shape[1]):
            if words[row, column] != NO_WORD:
                counts[row_cells[row], column_cells[column], words[row, column]] += 1


@kernel
def pool_windows(
    words: Array, hop: int, row_cells: Array, column_cells: Array, counts: Array
) -> None:
    """Count the words in each cell of windows `hop` apart along a strip, into `counts`."""
    for window in range(len(counts)):
        part = words[:, window * hop : window * hop + len(column_cells)]
        pool_words(part, row_cells, column_cells, counts[window])


@kernel
def word_totals(patches: Array, words: Array, n_words: int) -> Array:
    """(words, values + 1) float64: the sum of each word's patches, then how many there are."""
    totals = np.zeros((n_words, patches.shape[1] + 1))
    for row in range(len(patches)):
        if words[row] != NO_WORD:
            total, patch = totals[words[row]], patches[row]
            for i in range(len(patch)):
                total[i] += patch[i]
            total[-1] += 1
    return totals
