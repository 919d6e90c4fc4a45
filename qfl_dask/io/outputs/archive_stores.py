"""Stores with a row for each image of an archive: the job around them, and the image store."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.io.images.collection import (
    DIMS,
    PIXEL_SIDES,
    ImageCollection,
    ImagePart,
    ImageParts,
    images_per_task,
    imaging_coords,
    public_names,
)
from qfl_dask.io.images.decoding import Format
from qfl_dask.io.images.file_collection import (
    FileCollection,
    pixel_size_columns,
    require_format,
    size_coords,
    usual_format,
)
from qfl_dask.io.images.homes import Home, home_of
from qfl_dask.io.images.imaging import Conformer
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.images.padding import most_padded_pixels, oversized, padded_size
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
from qfl_dask.io.outputs.staging import Job, Output, Plan, facts_of, writing
from qfl_dask.io.outputs.writes import write_blocks
from qfl_dask.io.stores import StoreType, create_variable, new_store, store_type_of, write_small
from qfl_dask.jobs.blocks import Blocks
from qfl_dask.jobs.memory import TooLarge, room_for
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, digest, locate, stamp
from qfl_dask.signatures import shown

_STORE_TILE = 1024
_SIZES = ("height", "width", "has_nodata")
_MOST_PER_TASK = 1024
_COPIES = 4  # of a block, on its way into a record and out again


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
    files = public_names(archive.files)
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
    home: Home | None,
    add: Callable[[], None] = lambda: None,
) -> None:
    """Write a lazy array, its coordinates and the notes on its rows; then call `add`."""
    variables = {name: (("image", "corner_xy")[: x.ndim], x) for name, x in notes.items()}
    job.claim.require()
    with new_store(job.target, store_type, plan=digest(plan, job.facts)) as (group, record):
        record |= {"home": vars(home)} if home else {}
        write_small(job.target, xr.Dataset(variables, array.coords))
        create_variable(group, array, chunks)
        write_blocks(job.target, {str(array.name): array.data}, job.scratch, "Writing")
        job.claim.require()
        add()


def _write_images(
    job: Job, images: xr.DataArray, notes: Columns, plan: int, home: Home | None
) -> None:
    count, height, width, bands = images.shape
    tile = (min(height, _STORE_TILE), min(width, _STORE_TILE))
    chunks = (images_per_task(count, height, width), *tile, bands)
    write_rows(job, "images", images.rename("images"), chunks, notes, plan, home)


def _too_large(name: str) -> str:
    return (
        f"{shown(name)} is so much larger than the other images that a store of them all would "
        "be mostly padding. Cut it into tiles, or ingest it alone."
    )


def _failed(tile: ImagePart, problem: object) -> ImagePart:
    return tile.missing(tile.image, tile.name, replace(tile.note, problem=str(problem)))


def _padded(tiles: list[ImagePart], usual: Format) -> Array:
    """The images as one block. Any that makes it too large for memory is marked, in `tiles`."""
    while True:
        sizes = np.array([tile.image_size for tile in tiles])
        dtype = np.result_type(usual.dtype, *{x.pixels.dtype for x in tiles if x.pixels.size})
        shape, largest = (len(tiles), *sizes.max(axis=0), usual.bands), sizes.max(axis=1).argmax()
        try:
            with room_for(tiles[largest].name, _COPIES * math.prod(shape) * dtype.itemsize):
                block = np.zeros(shape, dtype)
        except TooLarge as error:
            tiles[largest] = _failed(tiles[largest], error)
            continue
        for padded, tile in zip(block, tiles, strict=True):
            padded[: tile.image_size[0], : tile.image_size[1]] = tile.pixels
        return block


def _pixel_columns(tiles: ImageParts, usual: Format, most_pixels: int) -> Columns:
    checked = []
    for tile in tiles:
        try:
            require_format(tile.name, usual if tile.note.problem else tile.format, usual)
            if math.prod(tile.image_size) > most_pixels:
                raise TooLarge(_too_large(tile.name))
            checked.append(tile)
        except InputError as error:
            checked.append(_failed(tile, error))
    for row in oversized(*np.array([tile.image_size for tile in checked]).T):
        checked[row] = _failed(checked[row], _too_large(checked[row].name))
    block, notes = _padded(checked, usual), [tile.note for tile in checked]
    heights, widths = np.array([tile.image_size for tile in checked]).T
    has_nodata = np.array([x.pixels.size > 0 and x.pixels.dtype != usual.dtype for x in checked])
    sizes = dict(zip(_SIZES, (heights, widths, has_nodata), strict=True))
    sizes |= pixel_size_columns(note.pixel_size for note in notes)
    return note_columns(notes) | sizes | {BULK: block}


def _pixel_parts(images: FileCollection, usual: Format, most_pixels: int, rows: Array) -> Parts:
    some = images.take(rows)
    partitions = some.partitions(0)

    def task(number: int) -> Task:
        return Task(None, _pixel_columns, *partitions[number].tasks, usual, most_pixels)

    blocks = Blocks(f"pixels-{tokenize(some.token(), usual)}", (len(partitions),), task)
    return Parts([len(part.images) for part in partitions], blocks)


def _earlier_rows(store: Location) -> Columns:
    notes = stored_notes(store, *_SIZES, *PIXEL_SIDES)
    return pixel_size_columns([None] * len(notes["key"])) | notes


def _copy_store(images: ImageCollection, output: Output) -> Summary:
    source = locate(images.source)
    notes = stored_notes(source, "has_nodata") if store_type_of(source) else {}
    try:
        with writing(output, Plan("images", facts_of(input=stamp(source)), "blocks")) as job:
            _write_images(job, images.to_array(), notes, 0, home_to_record(images, output.path))
    except AlreadyFinished:
        return Summary(len(images), None, [])
    return Summary(len(images), len(images), [])


def ingest_images(images: ImageCollection, output: Output) -> Summary:
    """Copy images into a store, padded to one size. A bad file is noted, and stops nothing."""
    if not isinstance(images, FileCollection):
        return _copy_store(images, output)
    files = at_home(images, output.path, home_of(output.path))
    archive, usual = Archive.of(files), usual_format([x.format for x in files.some_headers])

    def make(job: Job) -> Ledger:
        earlier = _earlier_rows(job.previous) if job.previous else None
        # New rows take the order of bands that the store has. Each keeps its own pixel size.
        model = as_collection(job.previous) if job.previous else files
        imaging = replace(model.usual_imaging, pixel_size=None)
        conformer = Conformer(imaging, files.source, drops_bands=False)
        noting = replace(files, conformer=conformer).taking_notes(
            min(files.per_task, _MOST_PER_TASK)
        )
        areas = [header.height * header.width for header in files.some_headers]
        work = partial(_pixel_parts, noting, usual, most_padded_pixels(len(files), areas))
        ledger = work_through(
            archive, work, noting.per_task, job, earlier, "Ingesting", is_precious=True
        )
        heights, widths, has_nodata = (ledger.columns[name] for name in _SIZES)
        if not ledger.is_from_earlier(large := oversized(heights, widths)):
            ledger = ledger.without(large, list(map(_too_large, archive.files[large])))
            heights[large] = widths[large] = 0
        height, width = padded_size(archive.files, heights, widths)
        dtype = np.result_type(usual.dtype, np.float32 if has_nodata.any() else usual.dtype)
        size = images_per_task(len(images), height, width)
        data = ledger.bulk(job, "images", (height, width, usual.bands), dtype, size)
        coords = row_coords(archive, ledger) | size_coords(heights, widths)
        array = xr.DataArray(data, coords | imaging_coords(imaging, ledger.columns), DIMS)
        notes = {name: ledger.columns[name] for name in (*NOTES, "has_nodata")}
        _write_images(job, array, notes, ledger.token, files.home)
        return ledger

    return archive_store_job(archive, output, "images", make, format=usual[:2])
