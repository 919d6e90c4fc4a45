"""A look at some images before all are encoded: are their values on the codebook's scale?"""

import itertools
from dataclasses import replace

from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Codebook, Encoder
from qfl_dask.io.images.collection import ImageCollection, ImagePart, ImageParts, Note, spread_over
from qfl_dask.jobs.blocks import Blocks, Constant

_SAMPLED_VALUES = 10_000  # of each image


def _sample_values(codebook: Codebook, *probes: ImageParts) -> list[ImagePart]:
    """Each tile with only a few of its values, or else with its problem."""
    samples = []
    for tile in itertools.chain(*probes):
        try:
            pixels = codebook.usable_pixels(tile)
        except InputError as error:
            samples.append(ImagePart.missing(tile.image, tile.name, Note(problem=str(error))))
            continue
        samples.append(replace(tile, pixels=pixels.flat[:: 1 + pixels.size // _SAMPLED_VALUES]))
        if codebook.value_range.is_sure_of(tile.format.dtype):
            break
    return samples


def _check(codebook: Codebook, *groups: list[ImagePart]) -> dict[str, object]:
    samples, values = list(itertools.chain(*groups)), codebook.value_range
    if not (usable := [tile for tile in samples if not tile.note.problem]):
        raise InputError(samples[0].note.problem)
    if not values.is_sure_of(dtype := usable[-1].format.dtype):
        values.require_same_scale(usable[-1].name, dtype, [tile.pixels for tile in usable])
    return {}


def scale_check(images: ImageCollection, encoder: Encoder) -> Blocks:
    """One empty block, whose task fails if images from all over the collection do not suit."""
    if not isinstance(encoder, Codebook):  # only a codebook knows the scale it was learned on
        return Constant.of("no-scale-check", {})
    probed = images.with_bands(encoder.layout).take(spread_over(len(images))).taking_notes(1)
    probes = [task for part in probed.partitions(0) for task in part.tasks]
    model, values = encoder.as_constant(), encoder.value_range
    token = tokenize(probed.token(), model.name)
    # With bytes the first image settles it, as a rule, so the others wait in line.
    groups = [probes] if values.is_sure_of(values.dtype) else [[probe] for probe in probes]
    tasks = [Task(None, _sample_values, model.ref(), *group) for group in groups]
    needs = [model, *probed.dependencies()]
    samples = Blocks(f"sample-values-{token}", (len(tasks),), tasks.__getitem__, needs)
    check = Task(None, _check, model.ref(), *map(samples.ref, range(len(samples))))
    return Blocks(f"check-scale-{token}", (1,), lambda _: check, [model, samples])
