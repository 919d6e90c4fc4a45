"""The images of an encoded archive that are most like a query."""

import itertools
from dataclasses import dataclass
from glob import has_magic
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, few, require_integer
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.inputs import guards_inputs, note_listing
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.array_collection import image_coordinate
from qfl_dask.io.images.opening import Images
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.scheduling import current_client
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, as_paths, locate, stamp
from qfl_dask.scenes.codes import SMALL_BYTES, Codes
from qfl_dask.scenes.columns import Names, column, table_output
from qfl_dask.scenes.descriptors import Descriptors, as_image_rows, describe, stored_rows
from qfl_dask.scenes.parts import GivenEmbeddings
from qfl_dask.scenes.ranking import Ranking, rank_separately, rank_together

MAX_TOP, MAX_HITS, MAX_EXAMPLES = 50_000, 1 << 27, 4096

_MOST_KEPT_BYTES, _MOST_KEPT_ROWS = 2 << 30, 1 << 21


@dataclass(frozen=True)
class _Archive:
    store: Descriptors
    encoder: Encoder  # which a query goes through
    codes: Codes
    names: Names


_kept: dict[object, _Archive] = {}  # the store that was searched last, by its path and stamp


def encoded(features: Images, transformer: Any = None) -> tuple[Descriptors, Encoder]:
    """The rows of a store or table, or of images under a transformer; and what encoded them."""
    if transformer is None:
        if (store := stored_rows(features)) is None:
            raise InputError(
                f"{as_image_rows(features).source} is not a feature store. Encode it into one."
            )
        return store, store.encoder()
    from qfl_dask.scenes.classifier import SceneClassifier  # late, as it imports scikit-learn

    images = as_image_rows(features)
    encoder = SceneClassifier(transformer).fit_encoder(images, None)
    return Descriptors(images.source, describe(images, encoder), None), encoder


def _fits_in_memory(codes: Codes) -> bool:
    from qfl_dask.jobs.memory import free_memory

    is_within = codes.n_rows <= _MOST_KEPT_ROWS and codes.n_bytes <= _MOST_KEPT_BYTES
    return is_within and codes.n_bytes <= free_memory() / 2


def _opened(features: Images, transformer: Any, keep: bool) -> _Archive:
    is_local, paths = not current_client(), as_paths(features)
    is_kept = keep and is_local and transformer is None and len(paths) == 1
    version = (paths[0], stamp(locate(paths[0]))) if is_kept else None
    if version in _kept:
        return _kept[version]
    if is_kept or not keep:
        _kept.clear()
    store, encoder = encoded(features, transformer)
    codes = Codes.of(store, encoder.is_histogram)
    is_held = is_local and (codes.n_bytes <= SMALL_BYTES or (is_kept and _fits_in_memory(codes)))
    archive = _Archive(store, encoder, codes.in_memory() if is_held else codes, Names(store))
    if is_kept and is_held:
        _kept[version] = archive
    return archive


class _Examples(NamedTuple):
    codes: Array
    files: Array
    paths: Array


def _stored_examples(archive: _Archive, names: list[str], rows: Array) -> _Examples:
    store = archive.store
    block = archive.codes.of_rows(store, np.unique(rows))
    for at in np.flatnonzero(~np.isin(rows, block.rows)):
        raise InputError(f"{names[at]} could not be encoded, so {store.source} has nothing for it.")
    files = column(store, "file", rows)
    return _Examples(block.codes[np.searchsorted(block.rows, rows)], files, store.paths(files))


def _new_examples(archive: _Archive, query: Images) -> _Examples:
    encoder = archive.encoder
    if type(encoder) is GivenEmbeddings:
        table = stored_rows(query)
        if table is None or table.array.shape[1] != encoder.n_features:
            names = [] if table else as_paths(query)
            unknown = f" It has no {few(names, 3)}." if names else ""
            raise InputError(
                f"{archive.store.source} holds embeddings, so a query is a name in it, or rows of "
                f"{encoder.n_features:,} features that were embedded in the same way.{unknown}"
            )
    if absent := [x for x in as_paths(query) if not has_magic(x) and not locate(x).exists()]:
        raise InputError(f"{absent[0]} is neither a file nor a name in {archive.store.source}.")
    asked = as_image_rows(query)
    described = describe(asked, encoder)
    batches = row_batches(described.data, "Encoding")
    codes = np.vstack([archive.codes.space.encode(0, rows).codes for rows in batches])
    if len(codes) < len(described):
        raise InputError("The query has values that are too large to compare.")
    files = image_coordinate(described, "file")
    return _Examples(codes, files, asked.paths(files) if isinstance(asked, Descriptors) else files)


def _examples(archive: _Archive, query: Images) -> _Examples:
    """The codes of a query, in order. A path that is no file here may be a name in the store."""
    takes_images, paths = type(archive.encoder) is not GivenEmbeddings, as_paths(query)
    rows = archive.names.rows_of([x for x in paths if not (takes_images and locate(x).exists())])
    if not rows:
        return _new_examples(archive, query)
    parts = []
    for is_stored, run in itertools.groupby(paths, rows.__contains__):
        names = list(run)
        if is_stored:
            parts.append(_stored_examples(archive, names, np.array([rows[x] for x in names])))
        else:
            parts.append(_new_examples(archive, names))
    return _Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _require_sound(like: _Examples, unlike: _Examples, is_one_query: bool, top: int) -> None:
    if is_one_query and (count := len(like.codes) + len(unlike.codes)) > MAX_EXAMPLES:
        raise InputError(
            f"A query takes up to {MAX_EXAMPLES:,} examples, not {count:,}. Give fewer, or train "
            "a model on them."
        )
    if not is_one_query and len(like.codes) * top > MAX_HITS:
        raise InputError(f"A search gives up to {MAX_HITS:,} hits. Lower `top`, or ask in parts.")
    refused = set(map(bytes, unlike.codes))
    for code, file in zip(like.codes, like.files, strict=True):
        if refused and bytes(code) in refused:
            raise InputError(f"{file} is both an example and a counter-example. Leave one out.")


def _labelled(ranking: Ranking, store: Descriptors, queries: _Examples) -> xr.DataArray:
    at, rows = pd.factorize(ranking.rows.ravel(), sort=True)
    at, files, dims = at.reshape(ranking.rows.shape), column(store, "file", rows), ("query", "rank")
    coords = {
        "row": (dims, ranking.rows),
        "cosine": (dims, ranking.cosines),
        "file": (dims, files[at]),
        "path": (dims, store.paths(files)[at]),
        "label": (dims, column(store, "label", rows)[at]),
        "query": ("query", queries.files[: len(at)]),
        "query_path": ("query", queries.paths[: len(at)]),
    }
    return xr.DataArray(ranking.similarities, coords, dims, "similarity")


def _hit_columns(found: xr.DataArray) -> Columns:
    """A row for each hit."""
    n_queries, n_ranks = found.shape
    columns = {"query": np.repeat(found["query"].values, n_ranks)} if n_queries > 1 else {}
    columns["rank"] = np.tile(np.arange(1, n_ranks + 1), n_queries)
    columns["similarity"] = found.values.ravel().astype(float).round(4)
    columns["cosine"] = found["cosine"].values.ravel().astype(float).round(4)
    labels = found["label"].values.ravel().astype(object)
    if np.any(labels != NO_CLASS):
        columns["label"] = labels.astype(str).astype(object)
    return columns


@guards_inputs("path")
def search(
    features: Images,
    query: Images,
    top: int = 10,
    *,
    unlike: "Images | None" = None,
    together: bool | None = None,
    diffusion: bool = True,
    transformer: Any = None,
    path: "PathLike | None" = None,
    overwrite: bool = False,
    keep: bool = True,
) -> xr.DataArray:
    """The `similarity (query, rank)` of the images most like each query, best first.

    Its coordinates give each hit's `row`, `file`, `label` and plain `cosine` to the query. `file`
    is the name in the store, and `path` is where to read it from any working folder.

    Parameters
    ----------
    features : a feature store, or anyone's (image, feature) embeddings as an array or zarr store.
    query : rows of the same features, or names in the store; or images, if the store has its
        codebook or there is a `transformer`.
    top : how many images to find for each query.
    unlike : counter-examples, in any form that `query` takes.
    together : whether the images of `query` are examples of one thing, and so make one query.
        By default each is a query of its own, unless there is `unlike`.
    diffusion : whether the ranking follows the archive's neighbourhoods. Without it, `similarity`
        is the cosine.
    transformer : with this, `features` is images. They and the query are encoded by it, as by the
        `features` of a `SceneClassifier`.
    path : a .csv, .gpkg or .parquet, to write the hits to with their footprints.
    keep : whether to hold a store that is given by its path in memory, in up to 2 GiB, for the
        next search. False also lets go of the store that is held.
    """
    require_integer("top", top, 1, MAX_TOP)
    if isinstance(unlike, list | tuple) and not unlike:
        unlike = None
    if unlike is not None and together is False:
        raise InputError("Counter-examples belong to one query. Leave out `together=False`.")
    with table_output(path, overwrite, places=True) as save:
        archive = _opened(features, transformer, keep)
        store, like = archive.store, _examples(archive, query)
        others = _Examples(*(x[:0] for x in like)) if unlike is None else _examples(archive, unlike)
        is_joint = unlike is not None or bool(together and len(like.codes) > 1)
        _require_sound(like, others, is_joint, min(top, len(store)))
        if is_joint:
            ranking = rank_together(archive.codes, like.codes, others.codes, top, diffusion)
        else:
            ranking = rank_separately(archive.codes, like.codes, top, diffusion)
        if not ranking.rows.size:
            raise InputError(f"Every row of {store.source} has NaN, or is a counter-example.")
        found = _labelled(ranking, store, like)
        if is_joint:
            found.attrs = {"like": like.paths.tolist(), "unlike": others.paths.tolist()}
        save(store, ranking.rows.ravel(), _hit_columns(found) if path else {})
    note_listing(lambda: store.paths(store.files))  # which a sheet of the results must not replace
    return found
