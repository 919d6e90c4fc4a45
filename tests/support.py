"""Made-up imagery, and the plain formulas that the tuned code is held to."""

import warnings

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from numpy.lib.stride_tricks import sliding_window_view

import qfl_dask as qfl

CLASSES = ("checks", "columns", "rows")
S3_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
SMALL = {"n_words": 24, "n_patches": 3000, "n_passes": 2}


def texture(kind, random, height=24, width=24):
    y, x = np.mgrid[:height, :width] + random.integers(0, 8, (2, 1, 1))
    pattern = {"checks": (y // 2 + x // 2) % 2, "columns": x // 2 % 2, "rows": y // 2 % 2}[kind]
    pixels = 50 + 120 * pattern[..., None] * random.uniform(0.6, 1, 3)
    return (pixels + random.normal(0, 12, pixels.shape)).clip(1, 255).astype(np.uint8)


def write_tiff(path, pixels, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, bands = pixels.shape
    profile = {"driver": "GTiff", "dtype": pixels.dtype} | profile
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, "w", height=height, width=width, count=bands, **profile) as file:
            file.write(np.moveaxis(pixels, -1, 0))
    return path


def plain_patches(pixels, size, stride, floor):
    """Normalised float64 (rows, columns, values)."""
    windows = sliding_window_view(pixels, (size, size, pixels.shape[2]))[::stride, ::stride, 0]
    patches = windows.reshape(*windows.shape[:2], -1).astype(np.float64)
    patches -= patches.mean(axis=2, keepdims=True)
    return patches / np.sqrt(patches.var(axis=2, keepdims=True) + floor)


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("something was computed")


GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)}


def fields(height=45, width=50, bands=12, seed=0):
    """An int16 (y, x, band) cube of classes 3, 7 and 300; its truth; and a tenth of that."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    which = (y // 15 + x // 13) % 3
    spectra = np.random.default_rng(1).uniform(1000, 3000, (3, bands))
    cube = (spectra[which] + random.normal(0, 120, (height, width, bands))).astype(np.int16)
    truth = np.array([3, 7, 300], np.uint16)[which]
    return cube, truth, truth * (random.random(truth.shape) < 0.1)


def small_recipe(profile="reconstruction", **changes):
    if profile == "default":
        return qfl.PixelClassifier()
    changes = {
        "radii": [1, 3, 6],
        "n_estimators": 5,
        "rotation": "pca",
        "weights": "auto",
    } | changes
    return qfl.PixelClassifier.from_preset("paper", profile=profile, **changes)


def ground_box(top, left, bottom, right):
    """A polygon on GRID, from the edges of pixels."""
    return shapely.box(*GRID["transform"] @ (left, bottom), *GRID["transform"] @ (right, top))


def write_shapes(path, geometries, crs=GRID["crs"], **columns):
    gpd.GeoDataFrame(columns, geometry=list(geometries), crs=GRID["crs"]).to_crs(crs).to_file(path)
    return path


def contents_of(path):
    """The bytes of a file, or of each file in a folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return {str(file.relative_to(path)): file.read_bytes() for file in files if file.is_file()}
