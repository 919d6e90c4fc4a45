"""The most similar images in an encoded archive, streamed over its descriptors."""

from dataclasses import replace

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, few, require_integer
from qfl_dask.estimators.linear_svm import expanded
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.io.images.array_collection import image_coordinate
from qfl_dask.io.images.opening import Images
from qfl_dask.jobs.batches import stream_rows
from qfl_dask.jobs.collections import compute
from qfl_dask.jobs.graphs import array_of_boxes, block_refs, constant
from qfl_dask.jobs.passes import in_memory_if_small
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, is_path, locate
from qfl_dask.scenes.descriptors import Descriptors, as_scenes, describe

MAX_TOP = 10_000


def _lengths(table: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(table, table)).clip(1e-12))


def _centre(store: Descriptors, is_histogram: bool) -> Array:
    """What all the images have in common says nothing of which are alike."""
    rows = stream_rows(store.take(sampled_images(len(store), 0)).array.data, "Sampling")
    tables = (expanded(block[~np.isnan(block[:, 0])], is_histogram) for block in rows)
    totals, counts = zip(*((x.sum(axis=0, dtype=float), len(x)) for x in tables), strict=True)
    return np.asarray(sum(totals) / max(sum(counts), 1), np.float32)


@one_blas_thread
def _nearest(block: Array, asked: Array, is_histogram: bool, first: int, top: int) -> Array:
    """(2, queries, top): similarities, and their rows. `asked` is the centre, then the queries."""
    table = expanded(block, is_histogram) - asked[0]
    cosines = asked[1:] @ table.T / _lengths(table)
    cosines = np.nan_to_num(cosines, nan=-np.inf)
    best = np.argsort(-cosines, axis=1, kind="stable")[:, :top]
    return np.stack([np.take_along_axis(cosines, best, 1), best + first])


def _query_descriptors(store: Descriptors, query: Images) -> xr.DataArray:
    assert store.codebook is not None
    if is_path(query) and not locate(str(query)).exists():  # perhaps a name in the store
        name = str(query)
        rows = [row for row, file in enumerate(store.files) if f"/{file}".endswith(f"/{name}")]
        if len(names := set(store.files[rows])) > 1:
            raise InputError(f"{name} could be {few(sorted(names), 3)}. Add its folder.")
        if rows and "missing" in store.array.coords and store.array["missing"][rows[0]]:
            raise InputError(f"{name} could not be encoded, so {store.source} has nothing for it.")
        if rows:
            return describe(store.take(np.array(rows[:1])), store.codebook)
    return describe(as_scenes(query), store.codebook)


def search(features: "PathLike | xr.DataArray", query: Images, top: int = 10) -> xr.DataArray:
    """The cosine `similarity (query, rank)` of the images nearest each query, with their `file`.

    `features` is a feature store. A query is images, descriptors, or a name in the store.
    """
    require_integer("top", top, 1, MAX_TOP)
    store = as_scenes(features)
    if not isinstance(store, Descriptors) or store.codebook is None:
        raise InputError(
            f"{store.source} is not a feature store. Make one with `qfl scenes encode`."
        )
    is_histogram, wanted = store.codebook.is_histogram, _query_descriptors(store, query)
    store = replace(store, array=in_memory_if_small([store.array])[0])
    centre = _centre(store, is_histogram)
    offsets = expanded(compute(wanted.data, "Encoding"), is_histogram) - centre
    queries = np.vstack([centre, offsets / _lengths(offsets)[:, None]])
    data = store.array.data.rechunk({1: -1})
    shared, needed = constant(f"query-{tokenize(queries)}", queries)
    firsts = np.cumsum([0, *data.chunks[0]]).tolist()
    tasks = [
        Task(None, _nearest, block, shared, is_histogram, first, top)
        for block, first in zip(block_refs(data), firsts, strict=False)
    ]
    boxes = array_of_boxes(f"nearest-{top}-{data.name}-{needed.name}", tasks, [data, needed])
    cosines, rows = np.concatenate(list(compute(boxes, "Searching")), axis=2)
    best = np.argsort(-cosines, axis=1, kind="stable")[:, : min(top, np.isfinite(cosines[0]).sum())]
    rows = np.take_along_axis(rows, best, 1).astype(np.int64)
    dims = "query", "rank"
    coords = {
        "row": (dims, rows),
        "file": (dims, store.files[rows]),
        "label": (dims, store.labels[rows]),
    }
    coords |= {"query": ("query", image_coordinate(wanted, "file"))}  # type: ignore[dict-item]
    return xr.DataArray(np.take_along_axis(cosines, best, 1), coords, dims, "similarity")
