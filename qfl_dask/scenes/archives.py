"""Labelling whole archives: in bounded batches, resumably, past any bad file."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.stores import Work, encoding_work
from qfl_dask.io.classes import require_min_confidence
from qfl_dask.io.images.array_collection import missing_note
from qfl_dask.io.images.collection import Note
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.io.outputs.archives import (
    BULK,
    Archive,
    Parts,
    Summary,
    at_home,
    note_columns,
)
from qfl_dask.io.outputs.ledgers import Ledger, work_through
from qfl_dask.io.outputs.result_tables import home_of_table, table_job
from qfl_dask.io.outputs.staging import Job, Output
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.locations import suffix_of
from qfl_dask.scenes.descriptors import Descriptors, ImageRows, require_suitable
from qfl_dask.scenes.tagging import Tagger
from qfl_dask.scenes.targets import Target
from qfl_dask.signatures import shown


def _stored_rows(block: Array, names: Array) -> Columns:
    notes = {name: x.repeat(len(block), axis=0) for name, x in note_columns([Note()]).items()}
    is_missing = ~np.isfinite(block).all(axis=1)
    notes["problem"][is_missing] = [shown(missing_note(x).problem) for x in names[is_missing]]
    return notes | {BULK: block}


def _stored_parts(descriptors: Descriptors, rows: Array) -> Parts:
    some = descriptors.take(rows)
    data = some.array.data.rechunk({1: -1})
    names = np.split(some.files, np.cumsum(data.chunks[0])[:-1])

    def task(number: int) -> Task:
        return Task(None, _stored_rows, TaskRef((data.name, number, 0)), names[number])

    return Parts(data.chunks[0], Blocks(f"stored-{data.name}", (len(names),), task, [data]))


@dataclass(frozen=True)
class TableOptions:
    """What a table of labels shows, and when it withholds one. See `SceneClassifier.predict_to`."""

    min_confidence: float | None = None
    probabilities: bool = False
    max_novelty: float = 1
    novelty: bool = False


def _classified(block: Columns, tagger: Tagger, keeps_all: bool) -> Columns:
    columns = dict(block)
    rows, is_missing = columns.pop(BULK), columns["problem"] != ""
    if is_missing.any():
        rows = np.where(is_missing[:, None], 0, rows)
    answers = tagger.answers(rows).astype(np.float32)
    columns |= tagger.target.record(answers[:, : len(tagger.head.classes)], keeps_all)
    if tagger.novelty:
        columns["novelty"] = answers[:, -1]
    return columns


def _is_novel(options: TableOptions, rows: Columns) -> Array | None:
    if "novelty" in rows and options.max_novelty < np.inf:
        return rows["novelty"] > options.max_novelty
    return None


def _count_unclassified(options: TableOptions, rows: Columns) -> int:
    is_withheld = np.zeros(len(rows["problem"]), bool)
    if (is_novel := _is_novel(options, rows)) is not None:
        is_withheld |= is_novel
    if "confidence" in rows and options.min_confidence:
        is_withheld |= rows["confidence"] < np.float32(options.min_confidence)
    return int(np.sum(is_withheld & (rows["problem"] == "")))


def _shown(target: Target, options: TableOptions, rows: Columns) -> dict[str, Any]:
    """The columns of the table that is written, masked where an image is missing."""
    table = target.columns(rows, options.min_confidence, _is_novel(options, rows))
    if options.novelty:
        table["novelty"] = rows["novelty"]
    if "probability" in rows:
        each = zip(target.classes, rows["probability"].T, strict=True)
        table |= {f"p_{name}": column for name, column in each}
    table |= {name: x.astype(float).round(4) for name, x in table.items() if x.dtype.kind == "f"}
    return {name: np.ma.array(x, mask=rows["problem"] != "") for name, x in table.items()}


def label_archive(
    images: ImageRows,
    encoder: Encoder,
    tagger: Tagger,
    checksum: str,
    output: Output,
    options: TableOptions,
) -> Summary:
    """Write each image's label into a table. `checksum` identifies the model to a later run."""
    classes, with_probabilities = tagger.head.classes, options.probabilities
    require_min_confidence(options.min_confidence, classes)
    images = at_home(images, output.path, home_of_table(output.path))
    archive, model = Archive.of(images), tagger.as_constant()

    def make(job: Job, earlier: Columns | None) -> Ledger:
        require_suitable(images, encoder)
        if isinstance(images, Descriptors):
            describing = Work(partial(_stored_parts, images), images.array.data.chunksize[0])
        else:
            describing = encoding_work(images, encoder)

        def work(rows: Array) -> Parts:
            parts = describing.for_rows(rows)

            def task(number: int) -> Task:
                described = parts.blocks.task_for(number)
                return Task(None, _classified, described, model.ref(), with_probabilities)

            name = f"labels-{tokenize(parts.blocks.name, checksum, with_probabilities)}"
            return Parts(parts.sizes, Blocks(name, parts.blocks.shape, task, [parts.blocks, model]))

        return work_through(archive, work, describing.per_task, job, earlier, "Predicting")

    settings: object = options.min_confidence, with_probabilities, suffix_of(output.path)
    if tagger.novelty:  # and only then, so that the receipts of earlier models still hold
        settings = settings, options
    show = partial(_shown, tagger.target, options)
    facts = {"model": checksum, "setting": settings, "device": encoder.device}
    home = images.home if isinstance(images, FileCollection) else None
    return table_job(
        archive, output, make, show, partial(_count_unclassified, options), home, **facts
    )
