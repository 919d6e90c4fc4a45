"""Encoding and labelling whole archives: in bounded batches, resumably, past any bad file."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.estimators.linear_svm import LinearHead
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.encoding import encode_with_notes
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.features.quaternion.scale_check import scale_check
from qfl_dask.io.classes import UNCLASSIFIED, require_min_confidence
from qfl_dask.io.images.array_collection import missing_note
from qfl_dask.io.images.collection import ImageCollection, Note
from qfl_dask.io.model_store import write_model
from qfl_dask.io.outputs.archive_stores import archive_store_job, row_coords, write_rows
from qfl_dask.io.outputs.archives import (
    BULK,
    NOTES,
    Archive,
    Ledger,
    Parts,
    Summary,
    note_columns,
    stored_notes,
    work_through,
)
from qfl_dask.io.outputs.result_tables import table_job
from qfl_dask.io.outputs.staging import Job, Output
from qfl_dask.jobs.blocks import Blocks, Constant, blocks_of
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.locations import suffix_of
from qfl_dask.scenes.descriptors import Descriptors, Scenes, require_same_codebook
from qfl_dask.scenes.model import SceneModel

_VALUES_A_CHUNK, _VALUES_A_TASK, _MOST_ROWS = 1 << 20, 1 << 22, 1024


def training_facts(scenes: Scenes, classes: Any, seed: int, *settings: object) -> dict[str, object]:
    """Of an archive's files, only those that learning samples or that have a label count."""
    labelled = np.flatnonzero(np.asarray(classes, object) != "")
    rows = np.union1d(labelled, sampled_images(len(scenes), seed))
    labels = [str(classes[row]) for row in labelled]
    contents = Archive.of(scenes).contents(rows)
    return {"input": (contents, labelled.tolist(), labels), "setting": settings}


def _rows_in(n_values: int, codebook: Codebook) -> int:
    return int(np.clip(n_values // codebook.n_features, 1, _MOST_ROWS))


def _stored_rows(block: Array, names: Array) -> Columns:
    is_missing = np.isnan(block.sum(axis=1))
    notes = [
        missing_note(x) if lacks else Note() for x, lacks in zip(names, is_missing, strict=True)
    ]
    return note_columns(notes) | {BULK: block}


def _stored_parts(descriptors: Descriptors, rows: Array) -> Parts:
    some = descriptors.take(rows)
    data = some.array.data.rechunk({1: -1})
    names = np.split(some.files, np.cumsum(data.chunks[0])[:-1])
    chunks = blocks_of(data)

    def task(number: int) -> Task:
        return Task(None, _stored_rows, chunks.task_for(number, 0), names[number])

    return Parts(data.chunks[0], Blocks(f"stored-{data.name}", (len(names),), task, [data]))


def _encoded_parts(images: ImageCollection, codebook: Codebook, rows: Array) -> Parts:
    parts: Any = encode_with_notes(images.take(rows), codebook)
    boxes = blocks_of(parts.blocks)  # an array with one `Columns` in each chunk

    def task(number: int) -> Task:
        return Task(None, itemgetter(0), boxes.task_for(number))

    return Parts(parts.sizes, Blocks(f"noted-{boxes.name}", boxes.shape, task, boxes.needs))


def _describing(scenes: Scenes, codebook: Codebook) -> tuple[Callable[[Array], Parts], int]:
    """The work on some rows, and how many rows a task of it takes."""
    if isinstance(scenes, Descriptors):
        require_same_codebook(scenes, codebook)
        return partial(_stored_parts, scenes), scenes.array.data.chunksize[0]
    compute_blocks(blocks_of(scale_check(scenes, codebook)), "Checking")
    images = scenes.taking_notes(_rows_in(_VALUES_A_TASK, codebook))
    return partial(_encoded_parts, images, codebook), images.per_task


def encode_archive(images: ImageCollection, codebook: Codebook, output: Output) -> Summary:
    archive, n_features = Archive.of(images), codebook.n_features

    def make(job: Job) -> Ledger:
        earlier = stored_notes(job.previous) if job.previous else None
        ledger = work_through(archive, *_describing(images, codebook), job, earlier, "Encoding")
        size = min(_rows_in(_VALUES_A_CHUNK, codebook), len(images))
        data = ledger.bulk(job, "features", (n_features,), np.float32, size)
        coords, attrs = row_coords(archive, ledger), {"codebook": codebook.fingerprint}
        array = xr.DataArray(data, coords, ("image", "feature"), "features", attrs)
        notes = {name: ledger.columns[name] for name in NOTES}
        add = partial(write_model, job.target / "codebook", "codebook", codebook.to_data())
        write_rows(job, "features", array, (size, n_features), notes, ledger.token, add)
        return ledger

    facts = {"codebook": codebook.fingerprint, "device": codebook.device}
    return archive_store_job(archive, output, "features", make, **facts)


def _classified(block: Columns, head: LinearHead, keeps_all: bool) -> Columns:
    columns = dict(block)
    probabilities = head.probabilities(np.nan_to_num(columns.pop(BULK))).astype(np.float32)
    columns |= {
        "choice": probabilities.argmax(axis=1).astype(np.int16),
        "confidence": probabilities.max(axis=1),
    }
    return columns | ({"probability": probabilities} if keeps_all else {})


def _shown(classes: Array, least: float | None, rows: Columns) -> dict[str, Any]:
    is_missing, labels = rows["problem"] != "", classes[rows["choice"]]
    if least is not None:
        labels = np.where(rows["confidence"] < np.float32(least), UNCLASSIFIED, labels.astype(str))
    table = {"label": labels.astype(object) if labels.dtype.kind == "U" else labels}
    probabilities = {"confidence": rows["confidence"]}
    if "probability" in rows:
        probabilities |= {
            f"p_{name}": x for name, x in zip(classes, rows["probability"].T, strict=True)
        }
    table |= {name: x.astype(float).round(4) for name, x in probabilities.items()}
    return {name: np.ma.array(column, mask=is_missing) for name, column in table.items()}


def label_archive(
    scenes: Scenes,
    model: SceneModel,
    output: Output,
    min_confidence: float | None,
    with_probabilities: bool,
) -> Summary:
    require_min_confidence(min_confidence, model.head.classes)
    archive, checksum = Archive.of(scenes), model.to_data().checksum()
    head = Constant.of(f"linear-head-{checksum}", model.head)

    def make(job: Job, earlier: Columns | None) -> Ledger:
        describe, per_task = _describing(scenes, model.codebook)

        def work(rows: Array) -> Parts:
            parts = describe(rows)

            def task(number: int) -> Task:
                described = parts.blocks.task_for(number)
                return Task(None, _classified, described, head.ref(), with_probabilities)

            name = f"labels-{tokenize(parts.blocks.name, checksum, with_probabilities)}"
            return Parts(parts.sizes, Blocks(name, parts.blocks.shape, task, [parts.blocks, head]))

        return work_through(archive, work, per_task, job, earlier, "Predicting")

    settings = min_confidence, with_probabilities, suffix_of(output.path)
    show = partial(_shown, model.head.classes, min_confidence)
    facts = {"model": checksum, "setting": settings, "device": model.codebook.device}
    return table_job(archive, output, make, show, **facts)
