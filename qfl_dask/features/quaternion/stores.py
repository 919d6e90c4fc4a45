"""Codebooks and feature stores on disk, and the resumable jobs that write them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Codebook, Encoder
from qfl_dask.features.quaternion.encoding import Encoded, encoded_blocks, scale_check
from qfl_dask.features.quaternion.joined_codebook import JoinedCodebook
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.homes import home_of
from qfl_dask.io.images.imaging import Imaging
from qfl_dask.io.model_store import ModelData, read_model, write_model
from qfl_dask.io.outputs.archive_stores import archive_store_job, row_coords, write_rows
from qfl_dask.io.outputs.archives import (
    BULK,
    NOTES,
    Archive,
    Parts,
    Summary,
    at_home,
    home_to_record,
    note_columns,
    stored_notes,
)
from qfl_dask.io.outputs.ledgers import Ledger, work_through
from qfl_dask.io.outputs.staging import Job, Output, facts_of
from qfl_dask.io.stores import read_record, reading
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.kernels.devices import chosen
from qfl_dask.locations import Location, PathLike, as_paths

_VALUES_A_TASK, _MOST_ROWS_A_TASK = 1 << 22, 1024
_BYTES_A_CHUNK, _MOST_ROWS_A_CHUNK = 8 << 20, 8192  # a search reads large chunks far faster


def codebook_from(data: ModelData) -> Codebook:
    """The codebook of a stored model. The first models named no method, and are the paper's."""
    types: dict[str, Any] = {
        "words": WordCodebook,
        "moments": MomentCodebook,
        "joined": JoinedCodebook,
    }
    codebook: Codebook = types[data.fields.get("method", "words")].from_data(data)
    return codebook.made_for(Imaging.from_fields(data.fields))


def read_codebook(path: Location) -> Codebook:
    """The codebook in a saved codebook, a scene model or a feature store."""
    if read_record(path, "codebook", "scene model", "features")["kind"] == "features":
        path = path / "codebook"
    data = read_model(path, "codebook", "scene model")
    if data.fields.get("method") in ("embeddings", "transformer"):
        raise InputError(f"{path} has no codebook: its features are not qfl's own.")
    with reading(path):
        return codebook_from(data)


def training_facts(
    images: Any, labels: Any, seed: int, device: str, *settings: object
) -> dict[str, int]:
    """What training depends on. Only the files that are sampled or have a label are looked at."""
    labelled = np.flatnonzero(np.asarray(labels, object) != NO_CLASS)
    contents = Archive.of(images).contents(np.union1d(labelled, sampled_images(len(images), seed)))
    inputs = contents, labelled.tolist(), [str(labels[row]) for row in labelled]
    return facts_of(input=inputs, setting=settings, device=chosen(device))


def archive_output(
    images: object, path: PathLike, overwrite: bool, update: bool, scratch: "PathLike | None"
) -> Output:
    """The output of a job with a row for each image, which must be given by its path."""
    if not as_paths(images):
        raise InputError("A job that resumes knows images by their files. Give paths, not arrays.")
    return Output.at(path, overwrite, update, scratch)


class Work(NamedTuple):
    """How a job that resumes gets the descriptors of an archive."""

    for_rows: Callable[[Array], Parts]  # the descriptors of these rows, and the notes on them
    per_task: int  # rows


def _as_columns(encoded: Encoded) -> Columns:
    return note_columns(encoded.notes) | {BULK: encoded.rows}


def encoding_work(images: ImageCollection, encoder: Encoder) -> Work:
    """How to encode an archive past any bad file. Its scale is checked now."""
    compute_blocks(scale_check(images, encoder), "Checking")
    per_task = int(np.clip(_VALUES_A_TASK // encoder.n_features, 1, _MOST_ROWS_A_TASK))
    noting = images.taking_notes(per_task)
    return Work(
        lambda rows: encoded_blocks(noting.take(rows), encoder, _as_columns), noting.per_task
    )


def encode_archive(images: ImageCollection, codebook: Codebook, output: Output) -> Summary:
    """Write a feature store: the descriptor of each image, and the codebook that made them."""
    images = at_home(images, output.path, home_of(output.path))
    archive, n_features = Archive.of(images), codebook.n_features

    def make(job: Job) -> Ledger:
        earlier = stored_notes(job.previous) if job.previous else None
        ledger = work_through(archive, *encoding_work(images, codebook), job, earlier, "Encoding")
        row_bytes = n_features * np.dtype(codebook.stored_dtype).itemsize
        size = min(max(_BYTES_A_CHUNK // row_bytes, 1), _MOST_ROWS_A_CHUNK, len(images))
        data = ledger.bulk(job, "features", (n_features,), codebook.stored_dtype, size)
        coords, attrs = row_coords(archive, ledger), {"codebook": codebook.fingerprint}
        array = xr.DataArray(data, coords, ("image", "feature"), "features", attrs)
        notes = {name: ledger.columns[name] for name in NOTES}
        add = partial(write_model, job.target / "codebook", "codebook", codebook.to_data())
        home = home_to_record(images, output.path)
        write_rows(job, "features", array, (size, n_features), notes, ledger.token, home, add)
        return ledger

    facts = {"codebook": codebook.fingerprint, "device": codebook.device}
    return archive_store_job(archive, output, "features", make, **facts)
