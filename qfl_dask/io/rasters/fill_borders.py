"""The black or white ground around a scene, where a file does not declare it as nodata.

A pixel is blank if all its bands hold the fill value. A connected region of blank pixels is border
if it touches the raster's edge, or is over `REACH` pixels across. The second clause bounds how far
a block must look, so no pass over the raster is needed, and chunks make no difference.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, few
from qfl_dask.io.rasters import reshaping
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import READER, Reader
from qfl_dask.io.rasters.spectra import FILL_BORDER
from qfl_dask.io.rasters.values import blanked, is_class_map, nodata_of, with_marker
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.notices import notify
from qfl_dask.jobs.tiling import Span
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array

REACH = 1024

_FILL_VALUES = (0, 255, 32767, 65535, -9999, -32768)
_LEAST_RUN = 8  # blank pixels along an edge, which chance does not put there
_PROBE_SIDE = 64
_FEW_VALUES = 1 << 22  # in a raster whose whole edge is looked at
_FEW_BANDS = 8  # that are read to follow a region
_MOST_CLASSES = 32  # a single band with no more values than this may be a map
_MARGINS = (0, REACH // 16, REACH // 4, REACH)


@dataclass(frozen=True)
class _Ground:
    """Direct reads from the files of some bands that share a grid."""

    readers: list[tuple[Reader, int]]  # each with its number of bands
    shape: tuple[int, ...]  # (y, x)

    def planes(self, rows: Span, columns: Span) -> Iterator[Array]:
        """A few bands from across the spectrum, file by file."""
        step = -(-sum(count for _, count in self.readers) // _FEW_BANDS)
        first = 0
        for read, count in self.readers:
            if first < count:
                yield read((slice(first, count, step), slice(*rows), slice(*columns)))
            first = (first - count) % step

    def holds(self, fill: float, rows: Span, columns: Span) -> Array:
        return np.asarray(np.all([_all_are(fill, x) for x in self.planes(rows, columns)], axis=0))

    def grown(self, spans: Sequence[Span], margins: Sequence[int]) -> list[Span]:
        each = zip(spans, margins, self.shape, strict=True)
        return [(max(start - n, 0), min(stop + n, length)) for (start, stop), n, length in each]

    def edges(self, plane: Array, rows: Span, columns: Span) -> list[Array]:
        """The sides of a window, (..., y, x), that lie on the raster's edge."""
        sides = plane[..., 0, :], plane[..., -1, :], plane[..., 0], plane[..., -1]
        is_outer = (
            rows[0] == 0,
            rows[1] == self.shape[0],
            columns[0] == 0,
            columns[1] == self.shape[1],
        )
        return [side for side, is_edge in zip(sides, is_outer, strict=True) if is_edge]


def _all_are(fill: float, planes: Array) -> Array:
    blank = planes[0] == fill
    return np.asarray((planes[1:] == fill).all(axis=0) & blank if blank.any() else blank)


def _probes(shape: Sequence[int], is_read_whole: bool) -> list[tuple[Span, Span]]:
    """Windows at the corners and the middle of each side, and one at the centre."""
    if is_read_whole:
        return [((0, shape[0]), (0, shape[1]))]
    starts = ([0, max(n - _PROBE_SIDE, 0), max(n - _PROBE_SIDE, 0) // 2] for n in shape)
    rows, columns = (
        [(start, min(start + _PROBE_SIDE, n)) for start in along]
        for along, n in zip(starts, shape, strict=True)
    )
    return [(y, x) for y in rows for x in columns]


def _has_run(blank: Array) -> bool:
    return bool((np.convolve(blank, np.ones(_LEAST_RUN), "valid") == _LEAST_RUN).any())


def _fill_values(ground: _Ground, probes: list[tuple[Span, Span]]) -> list[int]:
    """The fill values that run along the raster's edge in some probe."""
    found: set[int] = set()
    for window in probes:
        blank: dict[int, Any] = dict.fromkeys(set(_FILL_VALUES) - found, True)
        for planes in ground.planes(*window):
            edge = np.hstack([planes[:, 0, :0], *ground.edges(planes, *window)])
            blank = {fill: _all_are(fill, edge) & so_far for fill, so_far in blank.items()}
            blank = {fill: at for fill, at in blank.items() if at.any() and _has_run(at)}
            if not blank:
                break
        found.update(blank)
    return sorted(found)


def _region_of(ground: _Ground, fill: float, spans: list[Span], blank: Array) -> Array:
    """Which of a block's blank pixels are border. It reads further out until all are settled."""
    from scipy import ndimage

    if blank.all():  # one row often settles it
        line = ground.grown([(spans[0][0], spans[0][0] + 1), spans[1]], (0, REACH))
        if ground.holds(fill, *line).all():
            return blank
    for margin in _MARGINS:
        window = ground.grown(spans, (margin, margin))
        regions, _ = ndimage.label(ground.holds(fill, *window))
        boxes = ndimage.find_objects(regions)
        is_border = np.array([False, *(max(regions[box].shape) > REACH for box in boxes)])
        for side in ground.edges(regions, *window):
            is_border[side[side > 0]] = True
        inner = (
            slice(a - first, b - first) for (a, b), (first, _) in zip(spans, window, strict=True)
        )
        own = regions[tuple(inner)]
        cut_off = np.hstack([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
        if not np.isin(own[blank & ~is_border[own]], cut_off).any():
            break
    return np.asarray(blank & is_border[own])


def _border(ground: _Ground, fills: list[int], spans: list[Span], block: Array) -> Array:
    border = np.zeros(block.shape[1:], bool)
    for fill in fills:
        if (blank := _all_are(fill, block)).any():
            border |= _region_of(ground, fill, spans, blank)
    return border


def _blanked_block(ground: _Ground, fills: list[int], spans: list[Span], block: Array) -> Array:
    return blanked(block, _border(ground, fills, spans, block))


def _block_task(
    windows: Windows, ground: Blocks, fills: list[int], _: int, row: int, column: int
) -> Task:
    bands, rows, columns = windows.edges
    spans = [(rows[row], rows[row + 1]), (columns[column], columns[column + 1])]
    block = windows.task((0, bands[-1]), *spans)
    return Task(None, _blanked_block, ground.ref(0), fills, spans, block)


def _group_without_border(parts: list[xr.DataArray]) -> list[xr.DataArray]:
    ground = _Ground([(x.encoding[READER], len(x)) for x in parts], parts[0].shape[1:])
    is_small = sum(part.size for part in parts) <= _FEW_VALUES
    probes = _probes(ground.shape, is_small or parts[0].data.numblocks[1:] == (1, 1))
    fills = []
    with suppress(InputError, OSError):  # reading will report it
        fills = _fill_values(ground, probes)
        if fills and sum(map(len, parts)) == 1:
            seen = np.hstack([next(ground.planes(*window)).ravel() for window in probes])
            fills = fills if len(np.unique(seen)) > _MOST_CLASSES else []
    if not fills:
        return parts
    source = parts[0].encoding["source"]
    notify(
        f"{source} has a border of {few(fills)} in every band. It is nodata. To keep it as data, "
        "give `nodata=nan`.",
        "fill border",
    )
    stored = reshaping.concatenate([part.data for part in parts])
    name = f"borderless-{tokenize(stored.name, fills)}"
    shared = Blocks(f"ground-{name}", (1,), {0: ground}.__getitem__)  # in a graph once
    task = partial(_block_task, Windows(stored), shared, fills)
    blocks = Blocks(name, (1, *stored.numblocks[1:]), task, [stored, shared])
    dtype = np.result_type(stored.dtype, np.float32)
    floats = blocks.as_array(((len(stored),), *stored.chunks[1:]), dtype)
    stops, results = np.cumsum([len(part) for part in parts]).tolist(), []
    for part, stop in zip(parts, stops, strict=True):
        own = reshaping.crop(floats, (stop - len(part), stop), *((0, n) for n in ground.shape))
        results.append(with_marker(part, own, np.nan).assign_attrs({FILL_BORDER: fills}))
    return results


def without_border(parts: Sequence[xr.DataArray]) -> list[xr.DataArray]:
    """The files of one scene, with NaN at any fill border. Those on one grid are judged together.

    It reads a few small windows now, since the result is floats only if there is a border.
    """
    groups: dict[Any, list[int]] = {}
    for number, part in enumerate(parts):
        if READER in part.encoding and nodata_of(part) is None and not is_class_map(part):
            groups.setdefault((part.shape[1:], Grid.of(part)), []).append(number)
    results = dict(enumerate(parts))
    for numbers in groups.values():
        results.update(
            zip(numbers, _group_without_border([parts[n] for n in numbers]), strict=True)
        )
    return list(results.values())
