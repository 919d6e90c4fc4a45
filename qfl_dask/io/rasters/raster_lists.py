"""Many scenes: the files, mask and labels of each, from arguments, folders or a manifest."""

import glob
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.images.listing import is_clutter, matches
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import CONTAINER_SUFFIXES, is_raster, open_raster
from qfl_dask.io.rasters.products import band_in
from qfl_dask.io.tables import find_column, is_table, plain_name, read_table
from qfl_dask.locations import Location, PathLike, beside, is_path, locate, suffix_of

_RASTER_COLUMNS = (
    "raster",
    "bands",
    "file",
    "files",
    "path",
    "bandfiles",
    "image",
    "band",
    "scene",
)
_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2", ".img", ".npy", ".zarr", ".safe", ".png", ".jpg")


@dataclass(frozen=True)
class RasterFiles:
    name: str
    files: list[str]  # several are its bands
    mask: str | None = None
    labels: str | None = None


def _with(scene: RasterFiles, field: str, value: Any) -> RasterFiles:
    return replace(scene, **{field: value})


def _is_scene(name: str, names: set[str]) -> bool:
    stem = name.rpartition(".")[0] or name
    has_header = not {f"{stem}.hdr".lower(), f"{name}.hdr".lower()}.isdisjoint(names)
    is_envi = has_header and suffix_of(name) in ("", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin")
    return not is_clutter(name) and (is_envi or suffix_of(name) in _SUFFIXES + CONTAINER_SUFFIXES)


def _scenes_in(folder: Location) -> list[str]:
    names = sorted(entry.name for entry in folder.iterdir())
    lowered = set(map(str.lower, names))
    if not (found := [str(folder / name) for name in names if _is_scene(name, lowered)]):
        raise InputError(f"{folder} holds no rasters.")
    return found


def _expanded(source: str) -> list[str]:
    if glob.has_magic(source) and not source.startswith("http") and not locate(source).exists():
        return matches(source) or [source]
    return [source]


def _read_manifest(path: str) -> list[RasterFiles]:
    """Rows with the same `scene` are its bands. So are the files of a cell, between | or ;."""
    table = read_table(path, _RASTER_COLUMNS)
    rasters = find_column(table, _RASTER_COLUMNS)
    by_band = [name for name in table if band_in(name)] if plain_name(rasters) == "scene" else []
    columns = by_band or [rasters]
    others = [name for name in table if name not in columns]
    naming = find_column(others, ("scene", "name", "id"))
    extras = {
        "mask": next(
            (x for x in others if "mask" in x.lower() or plain_name(x) in ("qa", "scl")), None
        ),
        "labels": find_column(others, ("labels", "label")),
    }
    scenes: dict[object, RasterFiles] = {}
    for line, row in table.iterrows():
        cells = [
            cell.strip().replace("\\", "/") for cell in re.split("[|;\n]", "|".join(row[columns]))
        ]
        if not (files := [x for cell in cells if cell for x in _expanded(beside(path, cell))]):
            raise InputError(f"Line {line} of {path} names no raster.")
        given = row[naming] if naming else ""
        scene = scenes.get(given) or RasterFiles(given or locate(files[0]).stem, [])
        for field, column in extras.items():
            if column and row[column]:
                cell = row[column].replace("\\", "/")
                is_asset = field == "mask" and suffix_of(files[0]) == ".json" and "." not in cell
                value = cell if is_asset else beside(path, cell)
                if getattr(scene, field) not in (None, value):
                    raise InputError(f"Line {line} of {path} gives {given} a second {column} file.")
                scene = _with(scene, field, value)
        scenes[given or line] = replace(scene, files=scene.files + files)
    return list(scenes.values())


def require_not_bands(files: Sequence[str], must_be_placed: bool = False) -> None:
    """Refuse a list whose first two files are single bands of the same ground."""
    try:
        first, second = map(open_raster, files[:2])
    except (ValueError, OSError):  # there is one, or one that is reported when its turn comes
        return
    ours, theirs = Grid.of(first), Grid.of(second)
    is_as_large = first.shape == second.shape and not must_be_placed
    if len(first) == len(second) == 1 and (
        ours.has_corners_of(theirs) if ours and theirs else is_as_large
    ):
        raise InputError(
            f"{files[0]} and {files[1]} are single bands of the same ground. If they are the "
            "bands of one scene, pass --stack; if they are not, list them in a CSV manifest."
        )


def _shared_out(scenes: list[RasterFiles], field: str, given: Sequence[str]) -> list[RasterFiles]:
    if len(given) not in (0, 1, len(scenes)):
        raise InputError(f"Give --{field} once, or once for each of the {len(scenes)} scenes.")
    if given and all(getattr(scene, field) for scene in scenes):
        raise InputError(f"The manifest gives every scene its {field}, so leave out --{field}.")
    each = zip(scenes, list(given) * len(scenes), strict=False)
    return [_with(x, field, getattr(x, field) or file) for x, file in each] or scenes


def find_scenes(
    sources: Sequence[str], stack: bool, masks: Sequence[str] = (), labels: Sequence[str] = ()
) -> list[RasterFiles]:
    """Each raster is a scene, unless `stack` makes them the bands of one."""
    files = [file for source in sources for file in _expanded(source)]
    folders = [x for x in files if not is_raster(locate(x)) and locate(x).is_dir()]
    if len(files) == 1 and is_table(files[0]):
        scenes = _read_manifest(files[0])
    elif stack:
        if folders:
            raise InputError(f"{folders[0]} is a folder. With --stack, name the bands in order.")
        scenes = [RasterFiles(locate(files[0]).stem, files)]
    else:
        files = [
            x for file in files for x in (_scenes_in(locate(file)) if file in folders else [file])
        ]
        require_not_bands(files)
        scenes = [RasterFiles(locate(file).stem, [file]) for file in files]
    return _shared_out(_shared_out(scenes, "mask", masks), "labels", labels)


def require_own_names(scenes: Sequence[RasterFiles]) -> None:
    """For scenes whose maps go in one folder."""
    names = [scene.name.casefold() for scene in scenes]
    counts = Counter(
        name + layer for name in names for layer in ("", ".confidence", ".probability")
    )
    if bad := [
        x.name for x in scenes if counts[x.name.casefold()] > 1 or re.search(r"[/\\]", x.name)
    ]:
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

    def __getitem__(self, number: int) -> xr.DataArray:
        raster, reading = self.files[number], dict(self.reading)
        if raster.mask is None:
            reading |= {"mask_values": (), "mask_bits": ()}
        return open_raster(raster.files, mask=raster.mask, **reading)

    def only(self) -> xr.DataArray:
        if len(self) > 1:
            raise InputError(f"These are {len(self)} scenes, and one is needed here.")
        return self[0]


def as_texts(paths: "PathLike | Sequence[PathLike] | None") -> list[str]:
    listed: Any = [paths] if is_path(paths) else paths or ()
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
    mask, labels : one file for all the rasters, or one for each. A manifest may list its own.
    label_options : arguments of `open_labels`, such as `{"field": "crop"}`.
    reading : arguments of `open_raster`, such as `bands` or `mask_values`.
    """
    found = find_scenes(as_texts(sources), stack, as_texts(mask), as_texts(labels))
    if (reading.get("mask_values") or reading.get("mask_bits")) and not any(x.mask for x in found):
        raise InputError("Mask values and bits need a mask. Name it with `mask`.")
    return RasterList(found, reading, label_options or {})
