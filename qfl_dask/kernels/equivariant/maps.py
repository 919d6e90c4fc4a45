"""The maps of `Words` for a strip of an image, with a cell in each vector lane. See `folding`.

A strip is flat: cell (y, x) is column y × `row_length` + x, and the ends of its rows are junk.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.folding import (
    PART_ROWS,
    PART_SIZES,
    QUADRANT,
    RADIUS,
    REPEATS,
    FoldedWords,
)
from qfl_dask.kernels.equivariant.symmetry import DISC, PATCH_SIDE
from qfl_dask.kernels.equivariant.words import (
    BLUR,
    COLOUR_GAIN,
    FLOOR,
    LEAST_COVER,
    THRESHOLD,
    Lattice,
)
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import step
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.tables import aligned_zeros
from qfl_dask.kernels.vectors import (
    Vector,
    lane_sum,
    load,
    maximum,
    multiply_add,
    splat,
    square_root,
    store,
    where_greater,
)

_PANEL = TARGET.panel
_ZERO, _ONE, _LOWEST = np.float32(0), np.float32(1), np.float32(-np.inf)
_times_part = tile_product(_PANEL)


class MapScratch(NamedTuple):
    """Working memory for strips."""

    phases: Array  # (channels × pitch², columns): the pixels at each place within a cell
    parts: Array  # (parts, rows × channels × panel) of a panel of patches
    means: Array  # (channels, panel)
    zeros: Array  # (fours,) where the products start
    sums: Array  # (parts, TILE × panel): the products
    scores: Array  # (colour words, panel)
    blurring: Array  # (3, columns): which cells have data; one map, half blurred; the gain

    @classmethod
    def of(cls, words: FoldedWords, pitch: int, n_columns: int) -> "MapScratch":
        n_channels = words.colours.shape[1] - 1
        return cls(
            aligned_zeros(n_channels * pitch**2, n_columns),
            aligned_zeros(4, words.filters.shape[2] * _PANEL),
            aligned_zeros(n_channels, _PANEL),
            np.zeros(words.filters.shape[1], np.float32),
            aligned_zeros(4, TILE * _PANEL),
            aligned_zeros(len(words.colours), _PANEL),
            aligned_zeros(3, n_columns),
        )


@functools.lru_cache
def patch_places(lattice: Lattice, row_length: int) -> Array:
    """(patches of a cell, y, x, 2): each pixel's phase, and its columns past the cell's."""
    lines = np.add.outer(np.arange(lattice.cell) * lattice.stride, np.arange(PATCH_SIDE))
    cells, phases = np.divmod(lines, lattice.pitch)
    down, across = np.s_[:, None, :, None], np.s_[None, :, None, :]
    places = phases[down] * lattice.pitch + phases[across], cells[down] * row_length + cells[across]
    return np.stack(places, axis=-1).reshape(-1, PATCH_SIDE, PATCH_SIDE, 2)


@step
def split_phases(
    planes: Array, top: int, n_rows: int, row_length: int, pitch: int, phases: Array
) -> None:
    """Copy rows of cells from `top` on, so that a place within each cell is contiguous."""
    n_channels, height, width = planes.shape
    for channel in range(n_channels):
        for y in range(min(n_rows * pitch, height - top * pitch)):
            pixels = planes[channel, top * pitch + y]
            for x in range(pitch):
                target = phases[
                    (channel * pitch + y % pitch) * pitch + x, y // pitch * row_length :
                ]
                for cell in range(min(row_length, (width - x + pitch - 1) // pitch)):
                    target[cell] = pixels[np.uint64(cell * pitch + x)]


@step
def _pixels(phases: Array, places: Array, y: int, x: int, first: int) -> Vector:
    return load(phases, places[y, x, 0], first + places[y, x, 1], _PANEL)


@step
def _sums_and_differences(a: Vector, b: Vector, c: Vector, d: Vector) -> Any:
    """From four mirror images to their four parts, or back."""
    return (a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)


@step
def _split_patches(places: Array, first: int, work: MapScratch) -> Vector:
    """Fill the parts and means of a panel of patches, and return what would normalise each."""
    n_channels, squares = len(work.means), splat(_ZERO, _PANEL)
    for channel in range(n_channels):
        phases = work.phases[channel * (len(work.phases) // n_channels) :]
        total = splat(_ZERO, _PANEL)
        for point in range(len(DISC)):
            total = total + _pixels(phases, places, DISC[point, 0], DISC[point, 1], first)
        mean = total * np.float32(1 / len(DISC))
        store(work.means, channel, 0, mean)
        for point in range(len(QUADRANT)):
            y, x = QUADRANT[point, 0], QUADRANT[point, 1]
            a = _pixels(phases, places, RADIUS + y, RADIUS + x, first) - mean
            b = _pixels(phases, places, RADIUS + y, RADIUS - x, first) - mean
            c = _pixels(phases, places, RADIUS - y, RADIUS + x, first) - mean
            d = _pixels(phases, places, RADIUS - y, RADIUS - x, first) - mean
            weight = _ONE / np.float32(REPEATS[point])
            squares = multiply_add(a * a + b * b + c * c + d * d, weight, squares)
            a, b, c, d = _sums_and_differences(a, b, c, d)
            store(work.parts, 0, (PART_ROWS[0, point] * n_channels + channel) * _PANEL, a)
            store(work.parts, 1, (PART_ROWS[1, point] * n_channels + channel) * _PANEL, b)
            store(work.parts, 2, (PART_ROWS[2, point] * n_channels + channel) * _PANEL, c)
            store(work.parts, 3, (PART_ROWS[3, point] * n_channels + channel) * _PANEL, d)
    variance = squares * np.float32(1 / len(DISC))
    return splat(_ONE, _PANEL) / square_root(variance + np.float32(FLOOR))


@step
def _add_excess(excess: Vector, gain: Vector, cells: Array, row: int, first: int) -> None:
    total = multiply_add(maximum(excess, _ZERO), gain, load(cells, row, first, _PANEL))
    store(cells, row, first, total)


@step
def _add_textures(
    words: FoldedWords,
    scale: Vector,
    weight: np.float32,
    work: MapScratch,
    cells: Array,
    first: int,
) -> None:
    threshold, gain = splat(np.float32(THRESHOLD), _PANEL) / scale, scale * weight
    for tile in range(0, len(words.maps), TILE):
        for part in range(4):
            panels = work.parts[:, : PART_SIZES[part] * len(work.means) * _PANEL]
            a, b, c, d, e, f = _times_part(work.zeros, words.filters[part], tile, panels, part)
            store(work.sums, part, 0, a)
            store(work.sums, part, _PANEL, b)
            store(work.sums, part, 2 * _PANEL, c)
            store(work.sums, part, 3 * _PANEL, d)
            store(work.sums, part, 4 * _PANEL, e)
            store(work.sums, part, 5 * _PANEL, f)
        for i in range(min(TILE, len(words.maps) - tile)):
            a, b, c, d = _sums_and_differences(
                load(work.sums, 0, i * _PANEL, _PANEL) - threshold,
                load(work.sums, 1, i * _PANEL, _PANEL),
                load(work.sums, 2, i * _PANEL, _PANEL),
                load(work.sums, 3, i * _PANEL, _PANEL),
            )
            _add_excess(a, gain, cells, words.maps[tile + i, 0], first)
            if words.maps.shape[1] > 1:
                _add_excess(b, gain, cells, words.maps[tile + i, 1], first)
                _add_excess(c, gain, cells, words.maps[tile + i, 2], first)
                _add_excess(d, gain, cells, words.maps[tile + i, 3], first)


@step
def _exponential(x: Vector) -> Vector:
    """eˣ for x ≤ 0, as the 32nd power of a Taylor series. It stops at e⁻³⁰, short of denormals."""
    small, power = maximum(x, np.float32(-30)) * np.float32(1 / 32), splat(_ONE, _PANEL)
    for order in range(6, 0, -1):
        power = multiply_add(power, small * np.float32(1 / order), _ONE)
    for _ in range(5):
        power = power * power
    return power


@step
def _add_colours(
    colours: Array, weight: np.float32, work: MapScratch, cells: Array, first: int
) -> None:
    highest, total = splat(_LOWEST, _PANEL), splat(_ZERO, _PANEL)
    for word in range(len(colours)):
        score = splat(colours[word, -1], _PANEL)
        for channel in range(len(work.means)):
            mean = load(work.means, channel, 0, _PANEL)
            score = multiply_add(mean, colours[word, channel], score)
        store(work.scores, word, 0, score)
        highest = maximum(highest, score)
    for word in range(len(colours)):
        power = _exponential(load(work.scores, word, 0, _PANEL) - highest)
        store(work.scores, word, 0, power)
        total = total + power
    gain = splat(np.float32(COLOUR_GAIN) * weight, _PANEL) / total
    for word in range(len(colours)):
        row = len(cells) - len(colours) + word
        _add_excess(load(work.scores, word, 0, _PANEL), gain, cells, row, first)


@step
def respond(
    words: FoldedWords, places: Array, n_cells: int, work: MapScratch, cells: Array
) -> None:
    """Fill `cells` (maps, cells) with mean responses, or zeros for nodata, from `work.phases`."""
    weight, zero = _ONE / np.float32(len(places)), splat(_ZERO, _PANEL)
    for first in range(0, n_cells, _PANEL):
        for row in range(len(cells)):
            store(cells, row, first, zero)
        has_data = splat(_ONE, _PANEL)
        for patch in range(len(places)):
            scale = _split_patches(places[patch], first, work)
            has_data = where_greater(scale, _ZERO, has_data, _ZERO)
            _add_textures(words, scale, weight, work, cells, first)
            _add_colours(words.colours, weight, work, cells, first)
        store(work.blurring, 0, first, has_data)
        if lane_sum(has_data) < _PANEL:
            for row in range(len(cells)):
                values = load(cells, row, first, _PANEL)
                store(cells, row, first, where_greater(has_data, _ZERO, values, _ZERO))


@step
def _blurred_along(table: Array, row: int, at: int, distance: int) -> Vector:
    ends = load(table, row, at, _PANEL) + load(table, row, at + 2 * distance, _PANEL)
    return multiply_add(load(table, row, at + distance, _PANEL), np.float32(2), ends)


@step
def _blur_down(table: Array, row: int, count: int, row_length: int, blurring: Array) -> None:
    for at in range(0, count + BLUR, _PANEL):
        store(blurring, 1, at, _blurred_along(table, row, at, row_length))


@step
def blur_and_root(cells: Array, count: int, row_length: int, blurring: Array) -> None:
    """Turn cells into `count` positions of maps, in place. Too little data nearby gives NaN.

    The blur is over the cells that have data, so that a speck of nodata costs little.
    """
    _blur_down(blurring, 0, count, row_length, blurring)
    for at in range(0, count, _PANEL):
        cover = _blurred_along(blurring, 1, at, 1)
        least, gain = np.float32(16 * LEAST_COVER - 0.5), splat(_ONE, _PANEL) / cover
        store(blurring, 2, at, where_greater(cover, least, gain, np.float32(np.nan)))
    for row in range(len(cells)):
        _blur_down(cells, row, count, row_length, blurring)
        for at in range(0, count, _PANEL):
            mean = _blurred_along(blurring, 1, at, 1) * load(blurring, 2, at, _PANEL)
            store(cells, row, at, square_root(mean))
