"""Images that are files. Work starts after a few headers, and each image keeps its own size."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Self, TypeAlias, TypeVar

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.inputs import note_inputs, note_listing
from qfl_dask.io.gdal import environment
from qfl_dask.io.images.collection import (
    DIMS,
    PIXEL_SIDES,
    ImageCollection,
    ImagePart,
    Note,
    Partition,
    images_per_task,
    imaging_coords,
    spread_over,
)
from qfl_dask.io.images.decoding import Format, Header, fetch, read_header, read_image
from qfl_dask.io.images.homes import Home
from qfl_dask.io.images.imaging import Conformer, Imaging, usual_imaging
from qfl_dask.io.images.listing import find_images, folder_labels, read_manifest
from qfl_dask.io.images.padding import padded_size
from qfl_dask.io.pixel_sizes import PixelSize
from qfl_dask.jobs.memory import TooLarge
from qfl_dask.kernels import Array
from qfl_dask.locations import absolute, beside, digest, file_stamp, is_url

Result = TypeVar("Result")
Content: TypeAlias = bytes | InputError | None  # of a remote file, or why it could not be had

_REQUESTS, _REQUESTS_AHEAD = 16, 256
_MANY_TASKS = 2048
_BYTES_A_RUN = 1 << 20


def for_each(function: Callable[[str], Result], paths: Iterable[str]) -> Iterator[Result]:
    """The function's result for each path, in order. Requests for remote files overlap."""
    remaining = iter(paths)
    with ThreadPoolExecutor(_REQUESTS) as pool:
        while batch := list(islice(remaining, _REQUESTS_AHEAD)):
            yield from pool.map(function, batch) if is_url(batch[0]) else map(function, batch)


def stamp_or_zero(path: str, home: Home) -> int:
    """A number that changes if a file or its local sidecars do; 0 if it is out of reach.

    It stays the same when the file moves with its project folder.
    """
    if is_url(path):
        with suppress(FileNotFoundError):
            return file_stamp(path)
        return 0
    stem, _, suffix = path.rpartition(".")
    sidecars = f"{path}.aux.xml", f"{stem}.wld", f"{stem}.{suffix[:1]}{suffix[-1:]}w"
    with suppress(OSError, ValueError):
        files = [path, *(x for x in sidecars if os.access(x, os.F_OK))]
        each = zip(map(home.first_path, files), map(os.stat, files), strict=True)
        return digest([digest(name, x.st_size, x.st_mtime_ns) for name, x in each])
    return 0


def paths_of(origin: str, names: Array) -> Iterator[str]:
    """The absolute paths of files whose names are relative to the folder of `origin`."""
    return (absolute(beside(origin, name)) for name in names)


def _next_run(parts: Iterator[ImagePart]) -> deque[ImagePart]:
    """Read the next large image or many small ones, under one setting up of GDAL, which is slow."""
    run, n_bytes = deque[ImagePart](), 0
    with environment():
        while n_bytes < _BYTES_A_RUN and (part := next(parts, None)):
            run.append(part)
            n_bytes += part.pixels.nbytes
    return run


def _read_tiles(
    paths: Iterable[str],
    first: int,
    conformer: Conformer | None,
    home: Home | None,
    by_window: bool = False,
) -> Iterator[ImagePart]:
    """Yield each image. With a `home`, each gets a full note, and a bad one raises no error."""
    is_placed = bool(home or (conformer and conformer.wanted.pixel_size))

    def get(path: str) -> tuple[str, int, Content]:
        stamp = stamp_or_zero(path, home) if home else 0  # first, so a later change shows
        try:
            return path, stamp, fetch(path)
        except InputError as error:
            return path, stamp, error

    def decoded(position: int, path: str, stamp: int, content: Content) -> ImagePart:
        try:
            if isinstance(content, InputError):
                raise content
            image = read_image(path, content, is_placed, by_window)
            note = Note(stamp, "", image.footprint, image.imaging.pixel_size)
            size = image.pixels.shape[:2]
            part = ImagePart(position, path, image.format, image.pixels, (0, 0), size, note)
            return part.conformed(image.imaging, conformer)
        except InputError as error:
            if not home and not isinstance(error, TooLarge):
                raise
            return ImagePart.missing(position, path, Note(stamp, str(error)))

    parts = (decoded(position, *got) for position, got in enumerate(for_each(get, paths), first))
    while run := _next_run(parts):
        while run:
            yield run.popleft()


def _read_padded(
    paths: Array, shape: tuple[int, int, int], storage: np.dtype, conformer: Conformer
) -> Array:
    block = np.zeros((len(paths), *shape), storage)
    for tile in _read_tiles(paths, 0, conformer, None):
        if tile.note.problem:
            raise InputError(tile.note.problem)
        height, width = tile.image_size
        block[tile.image, :height, :width] = tile.pixels
    return block


def usual_format(formats: Sequence[Format]) -> Format:
    """The format that most of these fit. Grey pictures fit any in colour."""
    counts = Counter(formats)
    return max(counts, key=lambda usual: sum(n for x, n in counts.items() if x.fits(usual)))


def require_format(name: str, found: Format, usual: Format) -> None:
    if not found.fits(usual):
        raise InputError(
            f"{name} has {found.bands} band(s) of {found.dtype}, but most of the images have "
            f"{usual.bands} of {usual.dtype}. Convert it, or leave it out."
        )


def require_one_format(formats: Mapping[str, Format]) -> Format:
    if not formats:
        raise InputError("None of the images that were sampled could be read.")
    usual = usual_format(list(formats.values()))
    for name, found in formats.items():
        require_format(name, found, usual)
    return usual


def size_coords(heights: Array, widths: Array) -> dict[str, tuple[str, Array]]:
    counters = {"row": ("y", np.arange(heights.max())), "column": ("x", np.arange(widths.max()))}
    return {"height": ("image", heights), "width": ("image", widths)} | counters


def pixel_size_columns(sizes: Iterable[PixelSize | None]) -> dict[str, Array]:
    """Each image's pixel size in metres, or NaN, under the names of its coordinates."""
    sides = np.array([size or (np.nan, np.nan) for size in sizes])
    return dict(zip(PIXEL_SIDES, sides.T, strict=True))


@dataclass(frozen=True)
class FileCollection(ImageCollection):
    origin: str  # an absolute path that relative names lie beside
    notes_per_task: int | None = None  # set in an archive's job, where a bad file is only noted
    home: Home = field(default_factory=Home)  # of that job's output
    is_by_window: bool = False

    @classmethod
    def find(cls, sources: Sequence[str]) -> Self:
        found = find_images(sources)
        return cls(
            source=sources[0] if len(sources) == 1 else f"{sources[0]} and the other inputs",
            files=np.array(list(found.values()), object),
            labels=np.array(folder_labels(list(found), sources), object),
            rows=np.arange(len(found)),
            origin=absolute("here"),
        )._noted()

    @classmethod
    def listed_in(cls, manifest: str) -> Self:
        note_inputs(manifest)
        files, labels = read_manifest(manifest)
        return cls(manifest, files, labels, np.arange(len(files)), absolute(manifest))._noted()

    def _noted(self) -> Self:
        """The collection, whose files no output of this call may now replace."""
        note_listing(partial(paths_of, self.origin, self.files))
        return self

    @property
    def paths(self) -> list[str]:
        return list(paths_of(self.origin, self.files))

    def headers(self) -> list[Header]:
        return list(for_each(read_header, self.paths))

    @cached_property
    def some_headers(self) -> list[Header]:
        """The headers of a few files from all over the collection, less any that do not open."""

        def attempt(path: str) -> Header | InputError:
            try:
                return read_header(path)
            except InputError as error:
                return error

        results = list(for_each(attempt, self.take(spread_over(len(self))).paths))
        if not (headers := [result for result in results if isinstance(result, Header)]):
            raise InputError(str(results[0]))
        return headers

    @property
    def per_task(self) -> int:
        if self.notes_per_task:
            return self.notes_per_task
        pixels = int(np.median([header.height * header.width for header in self.some_headers]))
        return images_per_task(len(self), pixels, 1)

    def by_window(self) -> Self:
        return replace(self, is_by_window=True)

    def taking_notes(self, most_per_task: int) -> Self:
        # A large archive gets larger tasks, so that it has fewer records.
        usual = self.per_task
        size = int(np.clip(len(self) // _MANY_TASKS, usual, 16 * usual))
        return replace(self, notes_per_task=max(min(size, most_per_task), 1))

    @property
    def usual_shape(self) -> tuple[int, int]:
        shapes = [
            (self._shorter_side(x.height, x.width, x.imaging.pixel_size), x.format.bands)
            for x in self.some_headers
        ]
        side, bands = np.median(shapes, axis=0).astype(int).tolist()
        return side, bands

    @property
    def usual_imaging(self) -> Imaging:
        bands = usual_format([x.format for x in self.some_headers]).bands
        return usual_imaging([x.imaging for x in self.some_headers], bands)

    def partitions(self, halo: int | None) -> list[Partition]:
        size = self.per_task
        spans = (range(len(self))[start : start + size] for start in range(0, len(self), size))

        def read(span: range) -> Task:
            paths = Task(None, paths_of, self.origin, self.files[span.start : span.stop])
            home = self.home if self.notes_per_task else None
            return Task(
                None, _read_tiles, paths, span.start, self.conformer, home, self.is_by_window
            )

        return [Partition(span, [read(span)]) for span in spans]

    def dependencies(self) -> list[da.Array]:
        return []

    def token(self) -> str:
        return tokenize(
            self.origin, self.files, self.notes_per_task, repr(self.conformer), vars(self.home)
        )

    def to_array(self) -> xr.DataArray:
        headers = self.headers()
        bands, dtype, _ = require_one_format(
            {name: header.format for name, header in zip(self.files, headers, strict=True)}
        )
        has_nodata = any(header.has_nodata for header in headers)
        storage = np.result_type(dtype, np.float32) if has_nodata else np.dtype(dtype)
        heights, widths = np.array([(header.height, header.width) for header in headers]).T
        height, width = padded_size(self.files, heights, widths)
        size = images_per_task(len(self), height, width)
        imaging = replace(usual_imaging([x.imaging for x in headers], bands), pixel_size=None)
        sizes = pixel_size_columns(header.imaging.pixel_size for header in headers)
        paths = da.from_array(np.array(self.paths, object), chunks=size)
        data = paths.map_blocks(
            _read_padded,
            (height, width, bands),
            storage,
            Conformer(imaging, self.source),
            new_axis=(1, 2, 3),
            chunks=(paths.chunks[0], height, width, bands),
            meta=np.empty((0, 0, 0, 0), storage),
        )
        coords = self.coords | size_coords(heights, widths) | imaging_coords(imaging, sizes)
        return xr.DataArray(data, coords, DIMS, name="images")
