"""The labelled pixels of some label layers. Large classes are subsampled as they are read."""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import Task, TaskRef

from qfl_dask.errors import InputError, few, require_classes
from qfl_dask.io.classes import typed_classes
from qfl_dask.io.labels.burning import DISPUTED, NO_SHAPE, UNLABELLED, blocks_to_read
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.jobs.windows import block_edges
from qfl_dask.kernels import Array

MAX_LABELLED = 2_000_000
SAMPLE_SIZE, LEAST_A_CLASS = 500_000, 10_000
NOT_DRAWN = "pixel(s) beyond a random sample of their class"

_SPARE = 1.5  # times the pixels that are needed are drawn, so that a draw seldom falls short
_SMALL_SHAPE, _SMALL_PIXELS_A_BLOCK = 100, 2000  # such shapes are kept whole beside large ones
_PIXELS_A_CLASS = 1 << 22  # a larger class is sampled within a random part of its tiles


class Pixels(NamedTuple):
    """Labelled pixels of one raster, in raster order."""

    y: Array
    x: Array
    classes: Array
    shapes: Array  # the polygon or point that labels each, or NO_SHAPE

    def take(self, rows: Array) -> "Pixels":
        return Pixels(*(column[rows] for column in self))


class _Chances(NamedTuple):
    """For each class, the chance that a tile is drawn, and that a pixel of a drawn tile is."""

    classes: Array  # ascending
    of_tiles: Array
    of_pixels: Array

    @classmethod
    def of(cls, classes: Array, sizes: Array, quotas: Array) -> "_Chances":
        of_tiles = np.minimum(np.maximum(_PIXELS_A_CLASS, quotas) / sizes, 1)
        return cls(classes, of_tiles, np.minimum(quotas / sizes / of_tiles, 1))


def _uniform(y: Array, x: Array, salt: int) -> Array:
    """A number from 0 to 1 that follows from a position alone, and so not from its block."""
    bits = (y << 32 | x).astype(np.uint64) + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(bits / 2.0**64)


def _count(block: Array, shapes: Array, top: int, left: int) -> tuple[Counter[int], int]:
    """The pixels of each class in a block, and those that two classes claim."""
    if not any(block.strides) and block.flat[0] == UNLABELLED:  # no shape reaches the block
        return Counter(), 0
    classes, counts = np.unique(block[block != UNLABELLED], return_counts=True)
    sizes = Counter(dict(zip(classes.tolist(), counts.tolist(), strict=True)))
    return sizes, int(np.count_nonzero(shapes == DISPUTED))


def _in_small_shape(shapes: Array) -> Array:
    """Which of a block's labelled pixels are of points or small polygons, unless those are many."""
    sizes = np.bincount(shapes.clip(NO_SHAPE))[shapes.clip(NO_SHAPE)]
    is_small = (shapes > NO_SHAPE) & (sizes <= _SMALL_SHAPE)
    return np.asarray(is_small & (is_small.sum() <= _SMALL_PIXELS_A_BLOCK))


def _draw(
    block: Array, shapes: Array, top: int, left: int, chances: _Chances | None, salt: int
) -> tuple[Array, int]:
    """Rows of y, x, class and shape; and the number of pixels that two classes claim."""
    y, x = np.nonzero(block != UNLABELLED)
    if chances is not None:
        at = np.searchsorted(chances.classes, block[y, x])
        tiles = _uniform((y + top) // TILE_SIZE, (x + left) // TILE_SIZE, 2 * salt + 1)
        is_drawn = _uniform(y + top, x + left, 2 * salt) <= chances.of_pixels[at]
        is_drawn &= tiles <= chances.of_tiles[at]
        is_drawn |= _in_small_shape(shapes[y, x])
        y, x = y[is_drawn], x[is_drawn]
    found = np.column_stack([y + top, x + left, block[y, x], shapes[y, x]])
    return found, int(np.count_nonzero(shapes == DISPUTED))


class _LayerReader:
    """Runs a function on blocks of a label layer: on the classes, the shapes and the corner."""

    def __init__(self, labels: xr.DataArray) -> None:
        self.classes: da.Array = labels.data
        self.shapes = da.full(labels.shape, NO_SHAPE, dtype=np.int32, chunks=self.classes.chunks)
        if "shape" in labels.coords:
            self.shapes = da.asarray(labels.coords["shape"].data).rechunk(self.classes.chunks)
        self.indices = blocks_to_read(labels)
        self.n_disputed = 0

    def _run(self, function: Callable[..., Any], title: str, *arguments: Any) -> list[Any]:
        arrays, (tops, lefts) = (self.classes, self.shapes), map(block_edges, self.classes.chunks)

        def task(number: int) -> Task:
            row, column = self.indices[number]
            blocks = (TaskRef((array.name, row, column)) for array in arrays)
            return Task(None, function, *blocks, tops[row], lefts[column], *arguments)

        blocks = Blocks(f"labels-{uuid.uuid4().hex}", (len(self.indices),), task, arrays)
        results = compute_blocks(blocks, title)
        self.n_disputed = self.n_disputed or sum(n_disputed for _, n_disputed in results)
        return [found for found, _ in results]

    def count(self) -> Counter[int]:
        """The pixels of each class. From then on, blocks that have none are not read again."""
        counts = self._run(_count, "Counting labels")
        self.indices = [index for index, found in zip(self.indices, counts, strict=True) if found]
        return sum(filter(None, counts), Counter())

    def draw(self, chances: _Chances | None = None, salt: int = 0) -> Pixels:
        parts = self._run(_draw, "Reading labels", chances, salt)
        rows = np.concatenate([np.empty((0, 4), np.int64), *parts])
        return Pixels(*rows[np.lexsort([rows[:, 1], rows[:, 0]])].T)


def _require_within_limit(count: float, source: str) -> None:
    if count > MAX_LABELLED:
        raise InputError(
            f"{source} has {count:,.0f} labelled pixels to use; the limit is {MAX_LABELLED:,}. "
            "Check which value marks the unlabelled ones (`unlabelled`), or use fewer."
        )


def _require_some(pixels: Pixels, labels: xr.DataArray) -> None:
    if not len(pixels.y) and "classes" not in labels.attrs:
        raise InputError(
            f"{labels.encoding['source']} has 0 labelled pixels. Check which value marks the "
            "unlabelled ones (`unlabelled`)."
        )


def read_all_labels(labels: xr.DataArray) -> tuple[Pixels, int]:
    """Every labelled pixel of a layer, and the number of pixels that two classes claim."""
    reader = _LayerReader(labels)
    if labels.size > MAX_LABELLED:  # before their positions could fill the memory
        _require_within_limit(reader.count().total(), labels.encoding["source"])
    _require_some(pixels := reader.draw(), labels)
    return pixels, reader.n_disputed


def _one_legend(layers: Sequence[xr.DataArray]) -> tuple[list[Array | None], dict[int, str]]:
    """For each layer of text classes, a table from its numbers to common ones; and the names."""
    by_name = [bool(layer.attrs.get("numbered_by_name")) for layer in layers]
    legends = [layer.attrs.get("class_names", {}) for layer in layers]
    sources = [layer.encoding["source"] for layer in layers]
    if all(by_name):
        spelt = typed_classes([name for legend in legends for name in legend.values()])
        distinct, indices = np.unique(spelt, return_inverse=True)
        tables = np.split(indices + 1, np.cumsum([len(legend) for legend in legends])[:-1])
        return [np.append(0, table) for table in tables], dict(enumerate(distinct.tolist(), 1))
    if any(by_name):
        text, numbers = sources[by_name.index(True)], sources[by_name.index(False)]
        raise InputError(f"{text} names its classes, but {numbers} numbers them. Use one kind.")
    names: dict[int, str] = {}
    for source, legend in zip(sources, legends, strict=True):
        for number, name in legend.items():
            if names.setdefault(number, name) != name:
                raise InputError(
                    f"Class {number} is {name} in {source}, but {names[number]} before."
                )
    return [None] * len(layers), names


def require_every_class(wanted: Array, found: Array, names: dict[int, str], message: str) -> None:
    """Raise `message`, with the classes in place of {}, if any that are wanted are not found."""
    if len(lost := np.setdiff1d(wanted, found)):
        raise InputError(message.replace("{}", few(names.get(x, x) for x in lost.tolist()), 1))


def _renumbered(classes: Any, table: Array | None) -> Array:
    numbers = np.asarray(classes, np.int64)
    return numbers if table is None else table[numbers]


class LabelSampler:
    """Draws the labelled pixels of some layers, under one legend, and alike for any chunks.

    Each class gives about `least` pixels or more, if it has them. With `in_proportion`, large
    classes give their share of `SAMPLE_SIZE`.
    """

    def __init__(
        self, layers: Sequence[xr.DataArray], seed: int, least: int, in_proportion: bool
    ) -> None:
        self.layers, self.seed, self.source = layers, seed, layers[0].encoding["source"]
        self.tables, self.names = _one_legend(layers)
        self.readers = list(map(_LayerReader, layers))
        self.own_classes: list[Array] = []  # of each layer, if the labels had to be counted
        sizes = Counter[int]()
        if sum(layer.size for layer in layers) > SAMPLE_SIZE:
            for reader, table in zip(self.readers, self.tables, strict=True):
                own = dict(sorted(reader.count().items()))
                self.own_classes.append(np.array(list(own), np.int64))
                sizes.update(dict(zip(_renumbered(list(own), table), own.values(), strict=True)))
        self.classes = np.array(sorted(sizes), np.int64)
        self.sizes = np.array([sizes[number] for number in self.classes], float)
        self.least = min(least, MAX_LABELLED // max(len(sizes), 1)) if in_proportion else least
        _require_within_limit(self.sizes.clip(max=self.least).sum(), self.source)
        proportional = self.sizes * SAMPLE_SIZE / max(sizes.total(), 1) * in_proportion
        self.quotas = np.maximum(proportional, _SPARE * self.least + 20)

    def widen(self, usable: Array) -> bool:
        """Given the classes of the drawn pixels that are usable, say whether to draw again.

        A class that fell short, as under cloud, then gives more.
        """
        counts = np.array([np.count_nonzero(usable == number) for number in self.classes])
        is_short = (counts < self.least) & (self.quotas < self.sizes.clip(max=MAX_LABELLED))
        wider = self.quotas * _SPARE * (self.least + 20) / counts.clip(1)
        self.quotas = np.where(is_short, wider.clip(max=MAX_LABELLED), self.quotas)
        return bool(is_short.any())

    def spacing(self, classes: Array) -> Array:
        """For pixels of these classes, a distance within which their sample has others."""
        if not len(self.classes):
            return np.ones(len(classes), np.int64)
        chances = _Chances.of(self.classes, self.sizes, self.quotas).of_pixels
        spacings = np.where(chances < 1, np.ceil(2 / np.sqrt(chances)), 1).astype(np.int64)
        return spacings[np.searchsorted(self.classes, classes)]

    def _draw_layer(self, number: int) -> Pixels:
        table, chances = self.tables[number], None
        if self.own_classes:
            at = np.searchsorted(self.classes, _renumbered(self.own_classes[number], table))
            chances = _Chances.of(self.own_classes[number], self.sizes[at], self.quotas[at])
        pixels = self.readers[number].draw(chances, self.seed << 20 | number)
        if not len(self.classes):
            _require_some(pixels, self.layers[number])
        return pixels._replace(classes=_renumbered(pixels.classes, table))

    def draw(self) -> tuple[list[Pixels], Counter[str]]:
        """The pixels of each layer, and the labels that are left out, by cause."""
        files: dict[str, int] = {}
        found, declared, left_out = [], [], Counter[str]()
        for number, layer in enumerate(self.layers):
            pixels = self._draw_layer(number)
            file = files.setdefault(layer.encoding["source"], len(files))
            shapes = pixels.shapes + (pixels.shapes != NO_SHAPE) * (file << 32)
            found.append(pixels._replace(shapes=shapes))
            declared.append(_renumbered(layer.attrs.get("classes", ()), self.tables[number]))
            left_out["pixel(s) that two classes claim"] += self.readers[number].n_disputed
            for cause, count in layer.attrs.get("features_left_out", {}).items():
                if len(self.layers) == 1 or cause != "off the raster":  # rasters may share a file
                    left_out[f"feature(s) {cause}"] += count
        classes = np.concatenate([pixels.classes for pixels in found])
        left_out[NOT_DRAWN] = max(int(self.sizes.sum()) - len(classes), 0)
        require_every_class(
            np.concatenate(declared),
            classes,
            self.names,
            f"Class {{}} in {self.source} has no pixel: its shapes lie off the raster, "
            "hold no pixel's centre, or lie under another class. Correct or remove them.",
        )
        require_classes([self.names.get(x, x) for x in np.unique(classes).tolist()], self.source)
        return found, left_out
