"""The black or white ground around a scene, where a file does not declare it as nodata.

A pixel is blank if all its bands hold the fill value. A connected region of blank pixels is border
if it touches the raster's edge, or is over `REACH` pixels across. The second clause bounds how far
a block must look, so no pass over the raster is needed, and chunks make no difference.
"""

import itertools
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
from qfl_dask.io.rasters.lazy_files import READER, Reader, read_each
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
_MOST_ENCLOSED = 0.1  # of a single band's blank pixels, with data on two opposite sides
_MARGINS = (0, REACH // 16, REACH // 4, REACH)


@dataclass(frozen=True)
class _Files:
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
        """Which pixels of a window hold this value in all of those few bands."""
        return np.asarray(np.all([_all_are(fill, x) for x in self.planes(rows, columns)], axis=0))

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


def _probe_spans(length: int) -> list[Span]:
    """The start, the middle and the end of an axis. The middle lies in one block of most files."""
    starts = {0, length // 2 // _PROBE_SIDE * _PROBE_SIDE, max(length - _PROBE_SIDE, 0)}
    return [(start, min(start + _PROBE_SIDE, length)) for start in sorted(starts)]


def _has_run(files: _Files, blank: Array, window: Sequence[Span]) -> bool:
    """Whether a window has enough blank pixels in a line along the raster's edge."""
    if not (sides := files.edges(blank, *window)) or not (edge := np.hstack(sides)).any():
        return False
    return bool((np.convolve(edge, np.ones(_LEAST_RUN), "valid") == _LEAST_RUN).any())


def _between_data(has_data: Array, axis: int) -> Array:
    before = np.logical_or.accumulate(has_data, axis)
    after = np.flip(np.logical_or.accumulate(np.flip(has_data, axis), axis), axis)
    return np.asarray(before & after)


def _is_collar(fill: float, planes: Sequence[Array]) -> bool:
    """Whether a value in some windows of a lone band lies around the data, and not among it.

    No other band can confirm it, and 0 may be a class, or a measurement such as a lake's biomass.
    """
    if len(np.unique(np.concatenate([plane.ravel() for plane in planes]))) <= _MOST_CLASSES:
        return False
    n_blank = n_enclosed = 0
    for plane in planes:
        blank = plane == fill
        n_blank += int(blank.sum())
        n_enclosed += int(np.sum(blank & (_between_data(~blank, 0) | _between_data(~blank, 1))))
    return n_enclosed <= _MOST_ENCLOSED * n_blank


def _fill_values(files: _Files, probes: Sequence[Sequence[Span]]) -> list[int]:
    """The fill values that run along the raster's edge in some probe.

    Most rasters have none, which their first band shows.
    """
    read = files.readers[0][0]
    windows = [(slice(0, 1), slice(*rows), slice(*columns)) for rows, columns in probes]
    planes = [block[0] for block in read_each(read, windows)]
    fills = [
        fill
        for fill in _FILL_VALUES
        if any(
            _has_run(files, plane == fill, window)
            and _has_run(files, files.holds(fill, *window), window)
            for plane, window in zip(planes, probes, strict=True)
        )
    ]
    if sum(count for _, count in files.readers) == 1:
        fills = [fill for fill in fills if _is_collar(fill, planes)]
    return sorted(fills)


def _region_of(files: _Files, fill: float, spans: list[Span], blank: Array) -> Array:
    """Which of a block's blank pixels are border. It reads further out until all are settled."""
    from scipy import ndimage

    if blank.all():  # one row often settles it
        columns = reshaping.grown(spans, REACH, files.shape)[1]
        if files.holds(fill, (spans[0][0], spans[0][0] + 1), columns).all():
            return blank
    for margin in _MARGINS:
        window = reshaping.grown(spans, margin, files.shape)
        regions, _ = ndimage.label(files.holds(fill, *window))
        boxes = ndimage.find_objects(regions)
        is_border = np.array([False, *(max(regions[box].shape) > REACH for box in boxes)])
        for side in files.edges(regions, *window):
            is_border[side[side > 0]] = True
        own = regions[tuple(slice(*span) for span in reshaping.within(spans, window))]
        cut_off = np.hstack([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
        if not np.isin(own[blank & ~is_border[own]], cut_off).any():
            break
    return np.asarray(blank & is_border[own])


def _border(files: _Files, fills: list[int], spans: list[Span], block: Array) -> Array:
    border = np.zeros(block.shape[1:], bool)
    for fill in fills:
        if (blank := _all_are(fill, block)).any():
            border |= _region_of(files, fill, spans, blank)
    return border


def _blanked_block(files: _Files, fills: list[int], spans: list[Span], block: Array) -> Array:
    return blanked(block, _border(files, fills, spans, block))


def _block_task(
    windows: Windows, files: Blocks, fills: list[int], _: int, row: int, column: int
) -> Task:
    bands, rows, columns = windows.edges
    spans = [(rows[row], rows[row + 1]), (columns[column], columns[column + 1])]
    block = windows.task((0, bands[-1]), *spans)
    return Task(None, _blanked_block, files.ref(0), fills, spans, block)


def _group_without_border(parts: list[xr.DataArray]) -> list[xr.DataArray]:
    files = _Files([(x.encoding[READER], len(x)) for x in parts], parts[0].shape[1:])
    is_small = sum(part.size for part in parts) <= _FEW_VALUES
    is_read_whole = is_small or parts[0].data.numblocks[1:] == (1, 1)
    spans = ([(0, n)] if is_read_whole else _probe_spans(n) for n in files.shape)
    fills = []
    with suppress(InputError, OSError):  # reading will report it
        fills = _fill_values(files, list(itertools.product(*spans)))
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
    shared = Blocks(f"files-{name}", (1,), {0: files}.__getitem__)  # in a graph once
    task = partial(_block_task, Windows(stored), shared, fills)
    blocks = Blocks(name, (1, *stored.numblocks[1:]), task, [stored, shared])
    dtype = np.result_type(stored.dtype, np.float32)
    floats = blocks.as_array(((len(stored),), *stored.chunks[1:]), dtype)
    stops, results = np.cumsum([len(part) for part in parts]).tolist(), []
    for part, stop in zip(parts, stops, strict=True):
        own = reshaping.crop(floats, (stop - len(part), stop), *((0, n) for n in files.shape))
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
