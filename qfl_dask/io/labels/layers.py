"""What a layer of labels holds beside its classes, and the count of the labels that it lacks.

A layer is lazy (y, x): int64 classes with `UNLABELLED`, or float64 amounts with NaN. Its coordinate
`shape`, if it has one, numbers the polygon or point at each pixel from 1, or says why the pixel has
no label.
"""

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import InputError, few
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.windows import block_edges
from qfl_dask.kernels import Array

UNLABELLED = np.iinfo(np.int64).min
NO_SHAPE, DISPUTED, ZERO, PARTLY = 0, -1, -2, -3  # in the coordinate `shape`

ZEROS = "pixel(s) of 0, taken as unlabelled"
PIXEL_CAUSES = {
    DISPUTED: "pixel(s) that two classes claim",
    ZERO: ZEROS,
    PARTLY: "pixel(s) that the classes cover only in part",
}
OFF_THE_RASTER = "off the raster"
CROWDED = "smaller than a pixel, in a pixel whose centre another class holds"

USES, REACHED = "uses", "blocks_reached"  # in the encoding
QUANTITIES, OF_CLASSES = "quantities", "fractions_of_classes"  # attributes of a layer of amounts

NOT_CLASSES_HINT = "If its numbers are amounts, give `fractions=False`."
AMOUNTS_HINT = "To map amounts, give `quantity=True` (in Python, use PixelRegressor)."


def no_label(dtype: np.dtype) -> Any:
    """The value of an unlabelled pixel, among classes or amounts of this dtype."""
    return np.float64(np.nan) if dtype.kind == "f" else np.int64(UNLABELLED)


def is_labelled(labels: Array) -> Array:
    """Where classes or amounts are known."""
    return np.asarray(np.isfinite(labels) if labels.dtype.kind == "f" else labels != UNLABELLED)


@dataclass(frozen=True)
class ClassList:
    """The names and colours of some labels' class numbers."""

    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)
    by_name: bool = False  # the names tell the classes apart, and their numbers may change
    has_codes: bool = False  # even so, the numbers are the user's own

    @classmethod
    def of(cls, layer: xr.DataArray) -> Self:
        names, colours = (
            {int(number): x for number, x in layer.attrs.get(key, {}).items()}
            for key in ("class_names", "class_colours")
        )
        flags = (bool(layer.attrs.get(key)) for key in ("numbered_by_name", "has_codes"))
        return cls(names, colours, *flags)

    @property
    def attrs(self) -> dict[str, Any]:
        keys = "class_names", "class_colours", "numbered_by_name", "has_codes"
        return {key: x for key, x in zip(keys, vars(self).values(), strict=True) if x}


class Usage(NamedTuple):
    """Which of a file's features, or of a folder's files, one layer has a use for."""

    unit: str  # "feature(s)" or "file(s)"
    unusable: dict[str, int]  # on any raster, by cause
    n_usable: int
    used: Array  # indices among the usable ones
    crowded: Array  # those that are on the raster, but CROWDED
    elsewhere: str = OFF_THE_RASTER  # the cause for which the rest are not used

    @staticmethod
    def left_out(uses: Sequence["Usage"]) -> dict[str, int]:
        """By cause, what none of these layers of one source uses."""
        used = np.unique(np.concatenate([use.used for use in uses]))
        crowded = np.setdiff1d(np.concatenate([use.crowded for use in uses]), used)
        elsewhere = uses[0].n_usable - len(used) - len(crowded)
        return uses[0].unusable | {uses[0].elsewhere: elsewhere, CROWDED: len(crowded)}


def features_left_out(layers: Sequence[xr.DataArray]) -> Counter[str]:
    """By cause, the features and files that no layer uses. One that many share counts once."""
    by_source, counts = defaultdict(list), Counter[str]()
    for layer in layers:
        for source, use in layer.encoding.get(USES, {}).items():
            by_source[source].append(use)
        if USES not in layer.encoding:  # arithmetic on a layer keeps only its attributes
            own = layer.attrs.get("features_left_out", {})
            counts.update({f"feature(s) {cause}": n for cause, n in own.items()})
    for uses in by_source.values():
        counts.update({f"{uses[0].unit} {cause}": n for cause, n in Usage.left_out(uses).items()})
    return +counts


def common_quantities(layers: Sequence[xr.DataArray]) -> list[str]:
    """The names of the amounts in some layers. Where there are several, all must have the same."""
    names: list[str] = layers[0].attrs[QUANTITIES]
    for layer in layers:
        if (own := layer.attrs[QUANTITIES]) != names and len(own) + len(names) > 2:
            raise InputError(
                f"{layer.encoding['source']} holds {few(own)}, but {layers[0].encoding['source']} "
                f"holds {few(names)}. Give all the labels the same amounts, in the same order."
            )
    return names


def shapes_of(layer: xr.DataArray) -> da.Array | None:
    """The coordinate `shape`, in the chunks of the classes."""
    if "shape" not in layer.coords:
        return None
    shapes: da.Array = da.asarray(layer.coords["shape"].data).rechunk(layer.data.chunks)
    return shapes


def blocks_to_read(layer: xr.DataArray) -> list[tuple[int, ...]]:
    """The blocks that may hold a label: all, unless the array is still just as it was opened."""
    reached = layer.encoding.get(REACHED, {}).get(layer.data.name)
    return list(np.ndindex(layer.data.numblocks) if reached is None else reached)


def tiles_reached(
    layer: xr.DataArray, side: int, top: int = 0, left: int = 0
) -> set[tuple[int, int]]:
    """The row and column of each square tile that may hold a label, if the layer starts there."""
    edges = list(map(block_edges, layer.data.chunks))
    reached: set[tuple[int, int]] = set()
    for index in blocks_to_read(layer):
        rows, columns = (
            range((start + along[i]) // side, (start + along[i + 1] - 1) // side + 1)
            for start, along, i in zip((top, left), edges, index, strict=True)
        )
        reached.update(itertools.product(rows, columns))
    return reached


def _item_task(tuples: Blocks, position: int, *index: int) -> Task:
    return Task(None, operator.getitem, tuples.ref(*index), position)


def unzipped(tuples: Blocks, dtypes: Sequence[Any], chunks: Any) -> list[da.Array]:
    """From blocks that are each a tuple of planes, a lazy array for each place in the tuple."""
    arrays = []
    for position, dtype in enumerate(dtypes):
        task = partial(_item_task, tuples, position)
        blocks = Blocks(f"part{position}-{tuples.name}", tuples.shape, task, [tuples])
        arrays.append(blocks.as_array(chunks, dtype))
    return arrays


def pixelwise(block: Array, operation: Any) -> Array:
    """Apply an operation on arrays to a block. One of a single value still takes no memory."""
    if any(block.strides):
        return np.asarray(operation(block))
    return np.broadcast_to(operation(block[:1, :1]), block.shape)
