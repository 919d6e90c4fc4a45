"""A scene model's lazy answers for images: scores, probabilities, classes and novelty."""

from collections.abc import Callable

import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.jobs.blocks import Blocks, blocks_of
from qfl_dask.kernels import Array
from qfl_dask.scenes.tagging import Tagger

Method = Callable[[Tagger, Array], Array]


def _per_image(
    descriptors: xr.DataArray, tagger: Tagger, method: Method, width: int
) -> xr.DataArray:
    """Lazy (image, class): the `width` columns that a method of the tagger gives each image."""
    table, shared = blocks_of(descriptors.data), tagger.as_constant()

    def task(*index: int) -> Task:
        return Task(None, method, shared.ref(), table.task_for(*index))

    name = f"{method.__name__}-{tokenize(table.name, shared.name)}"
    blocks = Blocks(name, table.shape, task, [descriptors.data, shared])
    data = blocks.as_array((descriptors.data.chunks[0], [width]), float)
    coords = {name: x for name, x in descriptors.coords.items() if x.dims == ("image",)}
    return xr.DataArray(data, coords, ("image", "class"), method.__name__)


def per_class(descriptors: xr.DataArray, tagger: Tagger, method: Method) -> xr.DataArray:
    """Lazy (image, class), from `Tagger.scores` or `Tagger.probabilities`."""
    classes = tagger.head.classes
    return _per_image(descriptors, tagger, method, len(classes)).assign_coords({"class": classes})


def classified(descriptors: xr.DataArray, tagger: Tagger, max_novelty: float) -> xr.Dataset:
    """The lazy layers that `SceneClassifier.classify` describes."""
    answers = _per_image(descriptors, tagger, Tagger.answers, tagger.width)
    if not tagger.novelty:
        return xr.Dataset(tagger.target.layers(answers, None))
    probabilities, novelty = answers[:, :-1], answers[:, -1]
    layers = tagger.target.layers(probabilities, novelty > max_novelty)
    return xr.Dataset(layers | {"novelty": novelty})
