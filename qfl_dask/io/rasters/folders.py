"""Which files, folders and stores are rasters, and finding them by folder or glob."""

import glob
import itertools
from collections.abc import Sequence

from qfl_dask.errors import InputError
from qfl_dask.io.images.listing import is_clutter, matches
from qfl_dask.io.images.stl10 import stl10_file
from qfl_dask.io.rasters import envi
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.options import RasterOptions
from qfl_dask.io.rasters.products import is_product
from qfl_dask.io.rasters.scenes import open_scene
from qfl_dask.io.rasters.sources import CONTAINER_SUFFIXES, VARIABLES
from qfl_dask.io.rasters.time_axes import TIME_NAMES
from qfl_dask.io.stores import is_zarr, store_type_of
from qfl_dask.io.tables import is_table
from qfl_dask.io.zarr_access import dimension_names, open_node
from qfl_dask.locations import Location, locate, suffix_of
from qfl_dask.signatures import is_web

RASTER_SUFFIXES = (
    ".tif", ".tiff", ".vrt", ".jp2", ".img", ".npy", ".zarr", ".safe", ".png", ".jpg", ".hdf",
    ".asc", ".grd", ".rst", ".pix", ".ntf", ".kea", ".bil", ".grib", ".sdat", *CONTAINER_SUFFIXES,
)  # fmt: skip
_STACK_OR_LIST = (
    "If they are the bands of one scene, pass `stack=True`; if they are not, list them in a CSV "
    "manifest."
)


def is_raster(path: Location) -> bool:
    """Whether a path holds one raster, rather than a collection of images or a table."""
    if store_type := store_type_of(path):
        return store_type in VARIABLES
    if is_zarr(path):
        node = open_node(path)
        arrays = node.array_values() if hasattr(node, "array_values") else [node]
        return all(x.ndim < 4 or any(map(TIME_NAMES.fullmatch, dimension_names(x))) for x in arrays)
    is_file = path.is_file() and not stl10_file(path) and not is_table(path)
    is_arcinfo_grid = path.is_dir() and (path / "hdr.adf").is_file()
    return is_file or is_arcinfo_grid or is_product(path)


def _is_raster_name(name: str, names: set[str]) -> bool:
    stem = name.rpartition(".")[0] or name
    has_header = not {f"{stem}.hdr".lower(), f"{name}.hdr".lower()}.isdisjoint(names)
    is_envi = has_header and suffix_of(name) in envi.DATA_SUFFIXES
    return not is_clutter(name) and (is_envi or suffix_of(name) in RASTER_SUFFIXES)


def rasters_in(folder: Location) -> list[str]:
    """The rasters directly in a folder, in order of name."""
    names = sorted(entry.name for entry in folder.iterdir())
    lowered = set(map(str.lower, names))
    return [
        str(folder / name)
        for name in names
        if _is_raster_name(name, lowered) or is_product(folder / name)
    ]


def expanded(source: str) -> list[str]:
    """The paths that a glob matches; or else the text itself."""
    if glob.has_magic(source) and not is_web(source) and not locate(source).exists():
        return matches(source) or [source]
    return [source]


def is_folder(path: str) -> bool:
    """Whether a path is a folder of files, and not a store or a product that is one raster."""
    return locate(path).is_dir() and not is_raster(locate(path))


def raster_files(sources: Sequence[str]) -> list[str]:
    """The rasters that these files, globs and folders name."""
    files = []
    for path in itertools.chain.from_iterable(map(expanded, sources)):
        if not (found := rasters_in(locate(path)) if is_folder(path) else [path]):
            raise InputError(f"{path} holds no rasters.")
        files += found
    return files


def require_not_bands(
    files: Sequence[str], must_be_placed: bool = False, way_on: str = _STACK_OR_LIST
) -> None:
    """Refuse a list whose first two files are single bands of the same ground."""
    try:
        first, second = (open_scene(file, RasterOptions()) for file in files[:2])
    except (ValueError, OSError):  # there is one, or one that is reported when its turn comes
        return
    ours, theirs = Grid.of(first), Grid.of(second)
    is_as_large = first.shape == second.shape and not must_be_placed
    if len(first) == len(second) == 1 and (
        ours.has_corners_of(theirs) if ours and theirs else is_as_large
    ):
        raise InputError(f"{files[0]} and {files[1]} are single bands of the same ground. {way_on}")
