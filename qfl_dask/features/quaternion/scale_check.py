"""A look at some images before all are encoded: do they suit the codebook?"""

import itertools
from dataclasses import replace

import dask.array as da
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Codebook, codebook_node
from qfl_dask.io.images.collection import ImageCollection, Note, Tile, Tiles, spread_over
from qfl_dask.jobs.graphs import array_of_boxes, block_refs, unboxed
from qfl_dask.kernels import Array

_PROBED_VALUES = 10_000  # of each image


def _glimpses(codebook: Codebook, *probes: Tiles) -> list[Tile]:
    """Each tile with only a few of its values, or else with its problem."""
    glimpses = []
    for tile in itertools.chain(*probes):
        try:
            pixels = codebook.usable_pixels(tile)
        except InputError as error:
            glimpses.append(Tile.missing(tile.image, tile.name, Note(problem=str(error))))
            continue
        glimpses.append(replace(tile, pixels=pixels.flat[:: 1 + pixels.size // _PROBED_VALUES]))
        if codebook.value_range.is_sure_of(tile.format.dtype):
            break
    return glimpses


def _check(codebook: Codebook, *boxes: Array) -> list[Array]:
    glimpses, values = [tile for box in boxes for tile in unboxed(box)], codebook.value_range
    if not (usable := [tile for tile in glimpses if not tile.note.problem]):
        raise InputError(glimpses[0].note.problem)
    if not values.is_sure_of(dtype := usable[-1].format.dtype):
        values.require_same_scale(usable[-1].name, dtype, [tile.pixels for tile in usable])
    return []


def scale_check(images: ImageCollection, codebook: Codebook) -> da.Array:
    """Lazy, and of images from all over the collection. It fails if they do not suit."""
    probed = images.with_bands(codebook.layout).take(spread_over(len(images))).taking_notes(1)
    probes = [task for part in probed.partitions(0) for task in part.tasks]
    model, needed = codebook_node(codebook)
    token, values = tokenize(probed.token(), needed.name), codebook.value_range
    # With bytes the first image settles it, as a rule, so the others wait in line.
    groups = [probes] if values.is_sure_of(values.dtype) else [[probe] for probe in probes]
    tasks = [Task(None, _glimpses, model, *group) for group in groups]
    seen = array_of_boxes(f"glimpses-{token}", tasks, [needed, *probed.dependencies()])
    task = Task(None, _check, model, *block_refs(seen))
    return array_of_boxes(f"check-scale-{token}", [task], [needed, seen])
