"""Many rasters: the files, mask and labels of each, from arguments, folders or a manifest."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.rasters.folders import expanded, is_folder, raster_files
from qfl_dask.io.rasters.folders import require_not_bands as require_not_bands
from qfl_dask.io.rasters.manifests import RasterFiles, only_raster, read_manifest
from qfl_dask.io.rasters.opening import open_listed
from qfl_dask.io.rasters.options import RasterOptions
from qfl_dask.io.tables import is_table
from qfl_dask.locations import PathLike, is_path, locate


def _assign(rasters: list[RasterFiles], role: str, files: Sequence[str]) -> None:
    """Give each raster its "mask" or "labels": one for all, one for each, or labels that add up."""
    if not files:
        return
    adds_up = len(files) not in (1, len(rasters))
    if adds_up and role == "mask":
        raise InputError(f"Give `{role}` once, or once for each of the {len(rasters)} scenes.")
    if all(getattr(raster, role) for raster in rasters):
        raise InputError(f"The manifest gives every scene its {role}, so leave out `{role}`.")
    for raster, file in zip(rasters, itertools.cycle([list(files)] if adds_up else files)):
        setattr(raster, role, getattr(raster, role) or file)


def _find_rasters(sources: Sequence[str], stack: bool) -> list[RasterFiles]:
    files = [file for source in sources for file in expanded(source)]
    if not files:
        raise InputError("Name at least one raster.")
    if len(files) == 1 and is_table(files[0]):
        return read_manifest(files[0])
    if stack and (folders := list(filter(is_folder, files))):
        raise InputError(f"{folders[0]} is a folder. With `stack=True`, name the bands in order.")
    if stack:
        return [RasterFiles(locate(files[0]).stem, files)]
    files = raster_files(files)
    require_not_bands(files)
    return [RasterFiles(locate(file).stem, [file]) for file in files]


def require_own_names(rasters: Sequence[RasterFiles]) -> None:
    """Refuse rasters whose maps, named after them, could not lie together in one folder."""
    names = [raster.name for raster in rasters]
    layers = "", ".confidence", ".probability", ".novelty"
    counts = Counter(name.casefold() + layer for name in names for layer in layers)
    if bad := [name for name in names if counts[name.casefold()] > 1 or re.search(r"[/\\]", name)]:
        raise InputError(
            f"The maps cannot be named {few(bad)}. List the scenes in a CSV manifest, with a "
            "distinct file name for each in the column 'scene'."
        )


@dataclass(frozen=True)
class RasterList:
    """The rasters that `open_rasters` found. Indexing or iterating opens each, lazily."""

    files: list[RasterFiles]
    reading: Mapping[str, Any]  # arguments of `open_raster`
    label_options: Mapping[str, Any]  # arguments of `open_labels`

    def __len__(self) -> int:
        return len(self.files)

    @cached_property
    def has_masks(self) -> bool:
        return any(raster.has_mask for raster in self.files)

    def _open(self, raster: RasterFiles) -> xr.DataArray:
        options = RasterOptions(**self.reading)
        lacks_mask = self.has_masks and not raster.has_mask
        return open_listed(raster, options.unmasked() if lacks_mask else options)

    def __getitem__(self, number: int) -> xr.DataArray:
        return self._open(self.files[number])

    def __iter__(self) -> Iterator[xr.DataArray]:
        return map(self._open, self.files)

    def date_by_date(self) -> "RasterList":
        """The list with each scene of a manifest's series as a raster of its own."""
        scenes = (
            replace(scene, mask=scene.mask or raster.mask)
            for raster in self.files
            for scene in raster.scenes or [raster]
        )
        return replace(self, files=list(scenes))

    def only(self) -> xr.DataArray:
        """Open the raster, and refuse if there are several."""
        return self._open(only_raster(self.files))


def as_texts(paths: "PathLike | Sequence[PathLike] | None") -> list[str]:
    """One path, several or None, as a list of strings."""
    if paths is None:
        return []
    given: Any = paths
    is_one = is_path(given) or getattr(given, "ndim", 1) > 1
    listed = [given] if is_one else list(given)
    if others := [item for item in listed if not is_path(item)]:
        raise InputError(f"Paths of files are needed here, and not a {type(others[0]).__name__}.")
    return list(map(str, listed))


def open_rasters(
    sources: "PathLike | Sequence[PathLike]",
    *,
    stack: bool = False,
    mask: "PathLike | Sequence[PathLike] | None" = None,
    labels: "PathLike | Sequence[PathLike] | None" = None,
    label_options: Mapping[str, Any] | None = None,
    **reading: Any,
) -> RasterList:
    """Several rasters, each with its mask and labels: files, a glob, a folder or a CSV manifest.

    `PixelClassifier.fit`, `evaluate_pixels` and `predict` take the result.

    Parameters
    ----------
    stack : the files are the bands of one raster, in this order.
    mask : one file for all the rasters, or one for each. A manifest may list its own.
    labels : likewise. Any other number of files add up, for all the rasters.
    label_options : arguments of `open_labels`, such as `{"field": "crop"}`.
    reading : arguments of `open_raster`, such as `bands` or `mask_values`.
    """
    found = _find_rasters(as_texts(sources), stack or reading.get("dates") is not None)
    if reading.get("dates") is not None and len(as_texts(mask)) > 1:
        reading, mask = reading | {"mask": as_texts(mask)}, None
    _assign(found, "mask", as_texts(mask))
    _assign(found, "labels", as_texts(labels))
    rasters = RasterList(found, reading, label_options or {})
    if not rasters.has_masks:
        RasterOptions(**reading).require_mask()
    return rasters
