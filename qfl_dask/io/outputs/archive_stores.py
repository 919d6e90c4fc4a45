"""Stores with a row for each image of an archive: the job around them, and the image store."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.io.images.collection import DIMS, ImageCollection, ImageParts, images_per_task
from qfl_dask.io.images.decoding import Format
from qfl_dask.io.images.file_collection import (
    FileCollection,
    padded_size,
    require_format,
    size_coords,
    usual_format,
)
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
from qfl_dask.io.outputs.staging import Job, Output, Plan, facts_of, writing
from qfl_dask.io.outputs.writes import write_blocks
from qfl_dask.io.stores import StoreType, create_variable, new_store, write_small
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.locations import digest, locate, stamp

_STORE_TILE = 1024
_SIZES = ("height", "width", "has_nodata")
_MOST_PER_TASK = 1024


def archive_store_job(
    archive: Archive,
    output: Output,
    store_type: StoreType,
    make: Callable[[Job], Ledger],
    **facts: object,
) -> Summary:
    """Have `make` write a store of this type, unless it is there and up to date."""

    def changes() -> str | None:
        return archive.changes(stored_notes(output.path), output.update or output.overwrite)

    plan = Plan(store_type, facts_of(input=archive.identity, **facts), "rows", changes=changes)
    try:
        with writing(output, plan) as job:
            ledger = make(job)
    except AlreadyFinished:
        return Summary.of(stored_notes(output.path), None)
    return Summary.of(ledger.columns, ledger.n_new, ledger.n_dropped)


def row_coords(archive: Archive, ledger: Ledger) -> dict[str, Any]:
    """The coordinates `file` and `label` of a store's rows, and `missing` if any row is."""
    files = archive.files.copy()
    files[ledger.missing] = [x.encode(errors="replace").decode() for x in files[ledger.missing]]
    labels = archive.labels
    if labels.dtype == object and not all(isinstance(label, str) for label in set(labels)):
        labels = np.where(labels == "", np.nan, labels).astype(float)
    coords = {"file": ("image", files), "label": ("image", labels)}
    return coords | ({"missing": ("image", ledger.missing)} if ledger.missing.any() else {})


def write_rows(
    job: Job,
    store_type: StoreType,
    array: xr.DataArray,
    chunks: tuple[int, ...],
    notes: Columns,
    plan: int,
    add: Callable[[], None] = lambda: None,
) -> None:
    """Write a lazy array, its coordinates and the notes on its rows; then call `add`."""
    variables = {name: (("image", "corner_xy")[: x.ndim], x) for name, x in notes.items()}
    job.claim.require()
    with new_store(job.target, store_type, plan=digest(plan, job.facts)) as (group, _):
        write_small(job.target, xr.Dataset(variables, array.coords))
        create_variable(group, array, chunks)
        write_blocks(job.target, {str(array.name): array.data}, job.scratch, "Writing")
        job.claim.require()
        add()


def _write_images(job: Job, images: xr.DataArray, notes: Columns, plan: int) -> None:
    count, height, width, bands = images.shape
    tile = (min(height, _STORE_TILE), min(width, _STORE_TILE))
    chunks = (images_per_task(count, height, width), *tile, bands)
    write_rows(job, "images", images.rename("images"), chunks, notes, plan)


def _pixel_columns(tiles: ImageParts, usual: Format) -> Columns:
    checked = []
    for tile in tiles:
        try:
            require_format(tile.name, usual if tile.note.problem else tile.format, usual)
            checked.append(tile)
        except InputError as error:
            checked.append(
                tile.missing(tile.image, tile.name, replace(tile.note, problem=str(error)))
            )
    heights, widths = np.array([tile.image_size for tile in checked]).T
    size = padded_size([tile.name for tile in checked], heights, widths)
    dtype = np.result_type(
        usual.dtype, *{tile.pixels.dtype for tile in checked if tile.pixels.size}
    )
    block = np.zeros((len(checked), *size, usual.bands), dtype)
    for padded, tile in zip(block, checked, strict=True):
        padded[: tile.image_size[0], : tile.image_size[1]] = tile.pixels
    has_nodata = np.array([x.pixels.size > 0 and x.pixels.dtype != usual.dtype for x in checked])
    sizes = dict(zip(_SIZES, (heights, widths, has_nodata), strict=True))
    return note_columns([tile.note for tile in checked]) | sizes | {BULK: block}


def _pixel_parts(images: FileCollection, usual: Format, rows: Array) -> Parts:
    some = images.take(rows)
    partitions = some.partitions(0)

    def task(number: int) -> Task:
        return Task(None, _pixel_columns, *partitions[number].tasks, usual)

    blocks = Blocks(f"pixels-{tokenize(some.token(), usual)}", (len(partitions),), task)
    return Parts([len(part.images) for part in partitions], blocks)


def ingest_images(images: ImageCollection, output: Output) -> Summary:
    """Copy images into a store, padded to one size. A bad file is noted, and stops nothing."""
    if not isinstance(images, FileCollection):
        plan = Plan("images", facts_of(input=stamp(locate(images.source))), "blocks")
        with writing(output, plan) as job:
            _write_images(job, images.to_array(), {}, 0)
        return Summary(len(images), len(images), [])
    archive, usual = Archive.of(images), usual_format([x.format for x in images.some_headers])
    noting = images.taking_notes(min(images.per_task, _MOST_PER_TASK))

    def make(job: Job) -> Ledger:
        earlier = job.previous and stored_notes(job.previous, *_SIZES)
        work = partial(_pixel_parts, noting, usual)
        ledger = work_through(
            archive, work, noting.per_task, job, earlier or None, "Ingesting", is_precious=True
        )
        heights, widths, has_nodata = (ledger.columns[name] for name in _SIZES)
        height, width = padded_size(archive.files, heights, widths)
        dtype = np.result_type(usual.dtype, *[np.float32] * bool(has_nodata.any()))
        size = images_per_task(len(images), height, width)
        data = ledger.bulk(job, "images", (height, width, usual.bands), dtype, size)
        array = xr.DataArray(data, row_coords(archive, ledger) | size_coords(heights, widths), DIMS)
        notes = {name: ledger.columns[name] for name in (*NOTES, "has_nodata")}
        _write_images(job, array, notes, ledger.token)
        return ledger

    return archive_store_job(archive, output, "images", make, format=usual[:2])
