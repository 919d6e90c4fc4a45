"""Indian Pines (Baumgardner, Biehl and Landgrebe, Purdue University), and files made from it."""

import importlib.util
from pathlib import Path

import numpy as np
import rasterio
from rasterio import features

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike

CLASS_NAMES = dict(enumerate([
    "Alfalfa", "Corn, no till", "Corn, minimum till", "Corn", "Pasture", "Grass and trees",
    "Mowed pasture", "Hay, windrowed", "Oats", "Soybean, no till", "Soybean, minimum till",
    "Soybean, clean", "Wheat", "Woods", "Buildings and drives", "Stone and steel towers",
], 1))  # fmt: skip

_FALSE_COLOUR_BANDS = [49, 26, 16]  # near infrared, red and green
_CRS, _ROUGH_TRANSFORM = "EPSG:32616", rasterio.Affine(20, 0, 499_000, 0, -20, 4_484_000)
_TILE_CLASSES = {2: "corn", 6: "grass", 8: "hay", 11: "soybean", 14: "woods"}
_TILES_A_CLASS, _TILE_SIDE = 30, 16
_POLYGONS_A_CLASS, _POLYGON_REACH = 3, 3


def indian_pines() -> tuple[Path, Path]:
    """The cube and its labels, which ship inside the tensorly package."""
    spec = importlib.util.find_spec("tensorly")
    if not spec or not spec.origin:
        raise InputError('Indian Pines needs an extra. In the checkout, run: pip install ".[demo]"')
    folder = Path(spec.origin).parent / "datasets" / "data"
    return folder / "Indian_pines_corrected.npy", folder / "Indian_pines_gt.npy"


def false_colour(cube: Array) -> Array:
    """The (y, x, band) cube as 8-bit near infrared, red and green."""
    view = cube[..., _FALSE_COLOUR_BANDS]
    low, high = np.quantile(view, [0.01, 0.99], axis=(0, 1))
    return np.asarray(((view - low) / (high - low)).clip(0, 1) * 255, np.uint8)


def small_polygons(truth: Array) -> Array:
    """The (y, x) truth within a square in the middle of each class's three largest fields."""
    from scipy import ndimage

    labels = np.zeros_like(truth)
    for number in CLASS_NAMES:
        fields, _ = ndimage.label(truth == number)
        largest_first = 1 + np.argsort(-np.bincount(fields.ravel())[1:], kind="stable")
        for field in largest_first[:_POLYGONS_A_CLASS]:
            depth = ndimage.distance_transform_edt(np.pad(fields == field, 1))[1:-1, 1:-1]
            square = ndimage.binary_dilation(
                np.arange(depth.size).reshape(depth.shape) == depth.argmax(),
                np.ones((3, 3)),
                _POLYGON_REACH,
            )
            labels[square & (fields == field)] = number
    return labels


def write_cube(path: Path, pixels: Array, top: int = 0, left: int = 0) -> None:
    """Write (y, x, band) pixels that begin at this row and column of the scene as a GeoTIFF."""
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, bands = pixels.shape
    affine = _ROUGH_TRANSFORM @ rasterio.Affine.translation(left, top)
    with rasterio.open(
        path, "w", "GTiff", width, height, bands, _CRS, affine, pixels.dtype
    ) as file:
        file.write(np.moveaxis(pixels, 2, 0))


def write_polygons(path: Path, truth: Array) -> None:
    """Write the patches of (y, x) class numbers as polygons, with the class's name as `crop`."""
    import geopandas

    shapes = features.shapes(truth.astype(np.uint8), truth > 0, transform=_ROUGH_TRANSFORM)
    fields = [{"geometry": x, "properties": {"crop": CLASS_NAMES[int(id_)]}} for x, id_ in shapes]
    geopandas.GeoDataFrame.from_features(fields, _CRS).to_file(path)


def _write_tiles(folder: Path, view: Array, truth: Array) -> None:
    half, random = _TILE_SIDE // 2, np.random.default_rng(0)
    for number, name in _TILE_CLASSES.items():
        corners = np.argwhere(truth[half:-half, half:-half] == number)
        for y, x in random.choice(corners, _TILES_A_CLASS, replace=False).tolist():
            tile = view[y : y + _TILE_SIDE, x : x + _TILE_SIDE]
            write_cube(folder / name / f"{y}-{x}.tif", tile, y, x)


def sample_data(folder: PathLike = "qfl-samples") -> Path:
    """A folder with `cube.tif`, `fields.gpkg` and `images/CLASS/`, all from Indian Pines.

    It is written unless it exists. The georeference is rough. The tiles overlap, so they are for
    trying commands, and an accuracy measured on them is too high.
    """
    if not (root := Path(str(folder)).expanduser()).exists():
        cube, truth = map(np.load, indian_pines())
        draft = root.with_name(f".{root.name}.partial")
        write_cube(draft / "cube.tif", cube)
        write_polygons(draft / "fields.gpkg", truth)
        _write_tiles(draft / "images", false_colour(cube), truth)
        draft.rename(root)
    if not (root / "fields.gpkg").exists():
        raise InputError(f"{root} holds something else. Name a new folder for the samples.")
    return root
