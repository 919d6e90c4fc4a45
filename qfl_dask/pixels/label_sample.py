"""The labelled pixels of some label layers. Large classes are subsampled as they are read."""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.task_spec import Task, TaskRef

from qfl_dask.errors import InputError, few, require_classes
from qfl_dask.io.labels.layers import (
    DISPUTED,
    NO_SHAPE,
    PIXEL_CAUSES,
    QUANTITIES,
    UNLABELLED,
    ZEROS,
    ClassList,
    blocks_to_read,
    features_left_out,
    shapes_of,
)
from qfl_dask.io.labels.numbering import in_one_legend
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


def _count(block: Array, *_: Any) -> Counter[int]:
    """The pixels of each class in a block."""
    if not any(block.strides) and block.flat[0] == UNLABELLED:  # no shape reaches the block
        return Counter()
    classes, counts = np.unique(block[block != UNLABELLED], return_counts=True)
    return Counter(dict(zip(classes.tolist(), counts.tolist(), strict=True)))


def _in_small_shape(shapes: Array) -> Array:
    """Which of a block's labelled pixels are of points or small polygons, unless those are many."""
    sizes = np.bincount(shapes.clip(NO_SHAPE))[shapes.clip(NO_SHAPE)]
    is_small = (shapes > NO_SHAPE) & (sizes <= _SMALL_SHAPE)
    return np.asarray(is_small & (is_small.sum() <= _SMALL_PIXELS_A_BLOCK))


def _draw(
    block: Array,
    shapes: Array,
    top: int,
    left: int,
    layer: int,
    chances: _Chances | None,
    seed: int,
) -> Array:
    """Rows of y, x, class and shape."""
    salt = seed << 20 | layer
    y, x = np.divmod(np.flatnonzero(block != UNLABELLED), block.shape[1])
    if chances is not None:
        at = np.searchsorted(chances.classes, block[y, x])
        tiles = _uniform((y + top) // TILE_SIZE, (x + left) // TILE_SIZE, 2 * salt + 1)
        is_drawn = _uniform(y + top, x + left, 2 * salt) <= chances.of_pixels[at]
        is_drawn &= tiles <= chances.of_tiles[at]
        is_drawn |= _in_small_shape(shapes[y, x])
        y, x = y[is_drawn], x[is_drawn]
    return np.column_stack([y + top, x + left, block[y, x], shapes[y, x].clip(NO_SHAPE)])


def _on_block(
    function: Callable[..., Any], block: Array, shapes: Array | None, *arguments: Any
) -> tuple[Any, Counter[str]]:
    """A function's result for a block, and the block's pixels that are left out, by cause."""
    left_out = Counter[str]()
    if shapes is None:
        shapes = np.broadcast_to(np.int32(NO_SHAPE), block.shape)
    elif any(shapes.strides) or shapes.flat[0] != NO_SHAPE:
        is_blank = block == UNLABELLED
        for marker, cause in PIXEL_CAUSES.items():
            left_out[cause] = int(np.count_nonzero(is_blank & (shapes == marker)))
    return function(block, shapes, *arguments), left_out


class _LabelReader:
    """Reads layers block by block, in one job. `left_out` is whole after the first reading."""

    def __init__(self, layers: Sequence[xr.DataArray]) -> None:
        self.layers, self.shapes = layers, list(map(shapes_of, layers))
        self.edges = [list(map(block_edges, layer.data.chunks)) for layer in layers]
        self.indices = [(k, *at) for k, layer in enumerate(layers) for at in blocks_to_read(layer)]
        self.left_out, self.is_read = features_left_out(layers), False

    def _run(self, function: Callable[..., Any], title: str, *arguments: Any) -> list[Any]:
        def task(number: int) -> Task:
            layer, row, column = self.indices[number]
            arrays, (tops, lefts) = (self.layers[layer].data, self.shapes[layer]), self.edges[layer]
            blocks = (None if x is None else TaskRef((x.name, row, column)) for x in arrays)
            place = tops[row], lefts[column], layer
            return Task(None, _on_block, function, *blocks, *place, *arguments)

        needs = [x.data for x in self.layers] + [x for x in self.shapes if x is not None]
        blocks = Blocks(f"labels-{uuid.uuid4().hex}", (len(self.indices),), task, needs)
        results = compute_blocks(blocks, title) if self.indices else []
        for _, left_out in () if self.is_read else results:
            self.left_out += left_out
        self.is_read = True
        return [found for found, _ in results]

    def count(self) -> Counter[int]:
        """The pixels of each class. From then on, blocks that have none are not read again."""
        counts = self._run(_count, "Counting labels")
        self.indices = [index for index, found in zip(self.indices, counts, strict=True) if found]
        return sum(filter(None, counts), Counter())

    def draw(self, chances: _Chances | None = None, seed: int = 0) -> list[Pixels]:
        """The pixels of each layer. Shapes from different sources have different numbers."""
        parts = [[np.empty((0, 4), np.int64)] for _ in self.layers]
        drawn = self._run(_draw, "Reading labels", chances, seed)
        for (number, *_), rows in zip(self.indices, drawn, strict=True):
            parts[number].append(rows)
        found, sources = [], dict[str, int]()
        for layer, rows in zip(self.layers, map(np.concatenate, parts), strict=True):
            source = sources.setdefault(layer.encoding["source"], len(sources))
            rows[:, 3] += (rows[:, 3] != NO_SHAPE) * (source << 32)
            found.append(Pixels(*rows[np.lexsort([rows[:, 1], rows[:, 0]])].T))
        if not any(len(x.y) for x in found) and "classes" not in self.layers[0].attrs:
            raise InputError(
                f"{self.layers[0].encoding['source']} has 0 labelled pixels. Check which value "
                "marks the unlabelled ones (`unlabelled`)."
            )
        return found


def _require_within_limit(count: float, source: str) -> None:
    if count > MAX_LABELLED:
        raise InputError(
            f"{source} has {count:,.0f} labelled pixels to use; the limit is {MAX_LABELLED:,}. "
            "Check which value marks the unlabelled ones (`unlabelled`), or use fewer."
        )


class EveryLabel(NamedTuple):
    pixels: list[Pixels]  # of each layer
    names: dict[int, str]
    left_out: Counter[str]  # the labels that no layer uses, by cause


def read_every_label(layers: Sequence[xr.DataArray]) -> EveryLabel:
    """Every labelled pixel of some layers, in one legend."""
    reader = _LabelReader(layers := in_one_legend(layers))
    if sum(layer.size for layer in layers) > MAX_LABELLED:  # before they could fill the memory
        _require_within_limit(reader.count().total(), layers[0].encoding["source"])
    return EveryLabel(reader.draw(), ClassList.of(layers[0]).names, reader.left_out)


def read_all_labels(labels: xr.DataArray) -> tuple[Pixels, int]:
    """Every labelled pixel of a layer, and the number of pixels that two classes claim."""
    [pixels], _, left_out = read_every_label([labels])
    return pixels, left_out[PIXEL_CAUSES[DISPUTED]]


class LabelSampler:
    """Draws the labelled pixels of some layers, under one legend, and alike for any chunks.

    Each class gives about `least` pixels or more, if it has them. With `in_proportion`, large
    classes give their share of `SAMPLE_SIZE`.
    """

    def __init__(
        self, layers: Sequence[xr.DataArray], seed: int, least: int, in_proportion: bool
    ) -> None:
        self.layers, self.seed = in_one_legend(layers, merge_namesakes=True), seed
        self.source, self.listed = layers[0].encoding["source"], ClassList.of(self.layers[0])
        self.reader = _LabelReader(self.layers)
        self.has_amounts = QUANTITIES in layers[0].attrs  # then all labels are of one class
        is_large = sum(layer.size for layer in layers) > SAMPLE_SIZE
        sizes = self.reader.count() if is_large else Counter[int]()
        self.classes = np.array(sorted(sizes), np.int64)
        self.sizes = np.array([sizes[number] for number in self.classes], float)
        self.least = min(least, MAX_LABELLED // max(len(sizes), 1)) if in_proportion else least
        _require_within_limit(self.sizes.clip(max=self.least).sum(), self.source)
        proportional = self.sizes * SAMPLE_SIZE / max(sizes.total(), 1) * in_proportion
        self.quotas = np.maximum(proportional, _SPARE * self.least + 20)

    def names_of(self, classes: Array) -> list[object]:
        """The name, or else the number, of each distinct class."""
        return [self.listed.names.get(number, number) for number in np.unique(classes).tolist()]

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

    def draw(self) -> tuple[list[Pixels], Counter[str]]:
        """The pixels of each layer, and the labels that are left out, by cause."""
        chances = _Chances.of(self.classes, self.sizes, self.quotas) if len(self.classes) else None
        found = self.reader.draw(chances, self.seed)
        classes = np.concatenate([pixels.classes for pixels in found])
        left_out = self.reader.left_out + Counter({NOT_DRAWN: int(self.sizes.sum()) - len(classes)})
        listed = [number for layer in self.layers for number in layer.attrs.get("classes", ())]
        if len(lost := np.setdiff1d(listed, classes)):
            raise InputError(
                f"Class {few(self.names_of(lost))} in {self.source} has no pixel: its shapes lie "
                "off the raster, or under another class. Correct or remove those shapes."
            )
        if self.has_amounts:
            return found, left_out
        present = self.names_of(classes)
        if len(present) == 1 and left_out[ZEROS]:
            raise InputError(
                f"{self.source} has a single class, {present[0]!r}, beside 0 or black, which is "
                "taken as unlabelled. If that is a class, give `unlabelled=-1`."
            )
        require_classes(present, self.source)
        return found, left_out
