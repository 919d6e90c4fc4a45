"""The most similar images in an encoded archive, streamed over its descriptors."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few, require_integer
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.inputs import guards_inputs, note_listing
from qfl_dask.io.images.array_collection import image_coordinate
from qfl_dask.io.images.opening import Images
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.reductions import for_row_blocks
from qfl_dask.jobs.runner import compute_blocks, persist_array
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.chi2 import chi2_map
from qfl_dask.locations import is_path, locate
from qfl_dask.scenes.descriptors import Descriptors, as_image_rows, describe
from qfl_dask.scenes.parts import GivenEmbeddings

MAX_TOP = 10_000

_SMALL_BYTES = 64 << 20  # a store that is read only once


def _mapped(rows: Array, is_histogram: bool) -> Array:
    """Rows in the space where they are compared."""
    if is_histogram:
        return chi2_map(rows)
    return rows.astype(np.result_type(rows, np.float32), copy=False)


def _lengths(table: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(table, table)).clip(1e-30))


def _centre(store: Descriptors, is_histogram: bool) -> Array:
    """The mean of a sample of rows. What all images have in common says nothing of likeness."""
    total, count = 0, 0
    for rows in row_batches(store.take(sampled_images(len(store), 0)).array.data, "Sampling"):
        table = _mapped(rows[np.isfinite(rows).all(axis=1)], is_histogram)
        total, count = total + table.sum(axis=0, dtype=float), count + len(table)
    return np.asarray(total / max(count, 1), table.dtype)


@one_blas_thread
def _nearest(rows: Array, centre: Array, queries: Array, is_histogram: bool, top: int) -> Array:
    """(2, queries, top): the greatest cosines to centred unit queries, and the rows with them."""
    table = _mapped(rows, is_histogram) - centre
    with np.errstate(invalid="ignore"):
        cosines = np.nan_to_num(queries @ table.T / _lengths(table), nan=-np.inf)
    best = np.argsort(-cosines, axis=1, kind="stable")[:, :top]
    return np.stack([np.take_along_axis(cosines, best, 1), best])


def _encoded(features: Images, transformer: Any) -> tuple[Descriptors, Encoder]:
    """The rows to search, and the encoder that a query goes through."""
    images = as_image_rows(features)
    if transformer is None:
        if isinstance(images, Descriptors):
            return images, images.encoder()
        raise InputError(
            f"{images.source} is not a feature store. Encode it into one, or give a `transformer`."
        )
    from qfl_dask.scenes.classifier import SceneClassifier  # late, as it imports scikit-learn

    encoder = SceneClassifier(transformer).fit_encoder(images, None)
    return Descriptors(images.source, describe(images, encoder), None), encoder


def _query_descriptors(store: Descriptors, encoder: Encoder, query: Images) -> xr.DataArray:
    """The descriptors of the query. If it is a name in the store, they have its `path` too."""
    takes_images = type(encoder) is not GivenEmbeddings
    if is_path(query) and not (takes_images and locate(str(query)).exists()):  # perhaps a name
        name = str(query)
        rows = [row for row, file in enumerate(store.files) if f"/{file}".endswith(f"/{name}")]
        if len(names := set(store.files[rows])) > 1:
            raise InputError(f"{name} could be {few(sorted(names), 3)}. Add its folder.")
        if rows and "missing" in store.array.coords and store.array["missing"][rows[0]]:
            raise InputError(f"{name} could not be encoded, so {store.source} has nothing for it.")
        if rows:
            found = describe(store.take(np.array(rows[:1])), encoder)
            file = store.files[rows[:1]]
            return found.assign_coords(file=("image", file), path=("image", store.paths(file)))
    asked = as_image_rows(query)
    if not takes_images and (
        not isinstance(asked, Descriptors) or asked.array.shape[1] != encoder.n_features
    ):
        raise InputError(
            f"{store.source} holds embeddings, so a query is a name in it, or rows of "
            f"{encoder.n_features:,} features that were embedded in the same way."
        )
    return describe(asked, encoder)


@guards_inputs()
def search(
    features: Images, query: Images, top: int = 10, *, transformer: Any = None
) -> xr.DataArray:
    """The cosine `similarity (query, rank)` of the nearest images, with their `file` and `row`.

    `file` is the name in the store, and `path` is where to read it from any working folder.

    Parameters
    ----------
    features : a feature store, or anyone's (image, feature) embeddings as an array or zarr store.
    query : rows of the same features, or a name in the store; or images, if the store has its
        codebook or there is a `transformer`.
    top : how many images to find for each query.
    transformer : with this, `features` is images. They and the query are encoded by it, as by the
        `features` of a `SceneClassifier`.
    """
    require_integer("top", top, 1, MAX_TOP)
    store, encoder = _encoded(features, transformer)
    note_listing(lambda: store.paths(store.files))  # which a sheet of the results draws
    is_histogram, wanted = encoder.is_histogram, _query_descriptors(store, encoder, query)
    if store.array.nbytes <= _SMALL_BYTES:
        data = persist_array(store.array.data, "Reading")
        store = replace(store, array=store.array.copy(deep=False, data=data))
    centre = _centre(store, is_histogram)
    queries = _mapped(np.vstack(list(row_batches(wanted.data, "Encoding"))), is_histogram) - centre
    queries /= _lengths(queries)[:, None]

    blocks = for_row_blocks(_nearest, store.array.data, centre, queries, is_histogram, top)
    found = compute_blocks(blocks, "Searching")
    firsts = np.cumsum([0, *store.array.data.chunks[0][:-1]])
    cosines = np.hstack([x[0] for x in found])
    rows = np.hstack([x[1].astype(np.int64) + n for x, n in zip(found, firsts, strict=True)])
    best = np.argsort(-cosines, axis=1, kind="stable")[:, : min(top, np.isfinite(cosines[0]).sum())]
    rows, dims = np.take_along_axis(rows, best, 1), ("query", "rank")
    coords = {
        "row": (dims, rows),
        "file": (dims, store.files[rows]),
        "path": (dims, store.paths(store.files[rows])),
        "label": (dims, store.labels[rows]),
        "query": ("query", image_coordinate(wanted, "file")),
        "query_path": (
            "query",
            image_coordinate(wanted, "path" if "path" in wanted.coords else "file"),
        ),
    }
    return xr.DataArray(np.take_along_axis(cosines, best, 1), coords, dims, "similarity")
