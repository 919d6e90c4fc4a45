"""The inputs of `breadth.py`, made in the working folder from the real data in QFL_TEST_DATA."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import harness  # isort: split

import geopandas
import numpy as np
import rasterio
from labelled_scenes import Scene, bands_of, burned, landsat_files, scenes
from mosaic import GRID
from PIL import Image
from rasterio.features import shapes

DATA = Path(os.environ["QFL_TEST_DATA"]).absolute()
LAYOUTS = {
    "striped TIFF": ("tif", {"driver": "GTiff"}),
    "COG": ("tif", {"driver": "COG", "compress": "deflate", "level": 1, "overviews": "none"}),
    "ENVI": ("img", {"driver": "ENVI"}),
    "zarr": ("tif", {"driver": "GTiff"}),
}


class Raster(NamedTuple):
    scene: str
    side: int
    layout: str
    labels: int | str  # so many random pixels, "polygons" for three a class, or "biomass"


class Tiles(NamedTuple):
    scene: str
    count: int
    side: int = 64
    layout: str = "JPEG"


@cache
def biomass():
    return bands_of(DATA / "biomassters/0060c0a5_agbm.tif", nodata=np.nan)[0]


@cache
def scene(name):
    if name == "Landsat":
        inside = np.s_[..., 30:410, 30:450]
        truth = bands_of(DATA / "landsat-nc/strata.tif")[0]
        return Scene(bands_of(landsat_files(DATA)[:5])[inside], truth[inside], 36)
    if name == "Sentinel-2":  # its classes are bands of biomass
        cube = bands_of(DATA / "biomassters/0060c0a5_S2_09.tif")[:10]
        return Scene(cube, np.digitize(biomass(), [-1, 1, 30, 70, 120]), 36)
    if name == "Chiapas":
        file = DATA / "chiapas/LE70220491999322EDC01_stack.gtif"
        labels = burned(DATA / "chiapas/training_data.shp", file, "id")
        return Scene(bands_of(file)[:4], labels, 1)
    if name == "LoveDA in grey":
        return Scene(scene("LoveDA").cube[1:2], scene("LoveDA").truth, 150)
    return next(found for title, found in scenes(DATA) if title.startswith(name))


def mirrored(name, side, seed=0):
    """A scene's (band, y, x) pixels, mirrored out from a random corner, and the index of each.

    Slight noise keeps any two parts from being equal.
    """
    random, cube = np.random.default_rng(seed), np.nan_to_num(scene(name).cube).clip(0)
    y, x = (
        np.pad(np.arange(length), (0, side), "symmetric")[random.integers(length) :][:side]
        for length in cube.shape[1:]
    )
    dtype = np.uint8 if cube.max() < 256 else np.uint16
    pixels = cube.clip(0, np.iinfo(dtype).max - 3).astype(dtype)[:, y][:, :, x]
    return pixels + random.integers(1, 4, pixels.shape, dtype), np.ix_(y, x)


def write(stem, pixels, layout):
    (suffix, options), (count, height, width) = LAYOUTS[layout], pixels.shape
    path = Path(f"{stem}.{suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = {"height": height, "width": width, "count": count, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **options | shape | GRID) as file:
        file.write(pixels)
    return path


def ingested(source):
    store = source.with_suffix(".zarr")
    harness.qfl("ingest", source, "-o", store)
    return store


def _write_eurosat(folder, count):
    """Past the 2,000 images at hand, they come again flipped or turned."""
    files = sorted(DATA.glob("eurosat-sample/*/*.jpg"), key=lambda file: file.stem.split("_")[::-1])
    for number in range(count):
        pose, index = divmod(number, len(files))
        target = folder / files[index].parent.name / f"{number}.jpg"
        target.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(files[index]) as image:
            (image.transpose(pose - 1) if pose else image).save(target, quality=95)


@cache
def images(tiles):
    """A folder with a subfolder for each class, or a store made from one."""
    folder = Path(f"images-{tiles.scene[:3]}-{tiles.count}-{tiles.side}")
    if tiles.scene == "EuroSAT":
        _write_eurosat(folder, tiles.count)
        return folder
    for number in range(tiles.count):
        pixels, _ = mirrored(tiles.scene, tiles.side, number)
        write(folder / f"class{number % 2}" / str(number), pixels, tiles.layout)
    return ingested(folder) if tiles.layout == "zarr" else folder


def _write_labels(stem, kind, index):
    random, truth = np.random.default_rng(0), scene(kind.scene).truth[index]
    if kind.labels == "polygons":
        whole = Scene(np.zeros((1, *truth.shape)), truth, scene(kind.scene).patch_size)
        labels = whole.draw("polygons", 0)[0].astype(np.int32)
        outlines = shapes(labels, labels > 0, transform=GRID["transform"])
        polygons = [{"geometry": x, "properties": {"class": int(n)}} for x, n in outlines]
        geopandas.GeoDataFrame.from_features(polygons, GRID["crs"]).to_file(f"{stem}.gpkg")
        return f"{stem}.gpkg"
    if kind.labels == "biomass":
        labels = np.full(truth.shape, np.nan, np.float32)
        chosen = random.choice(truth.size, 500, replace=False)
        labels.flat[chosen] = biomass()[index].flat[chosen]
    else:
        labels = np.zeros(truth.shape, np.uint8)
        chosen = random.choice(np.flatnonzero(truth), kind.labels, replace=False)
        labels.flat[chosen] = truth.flat[chosen]
    np.save(f"{stem}.npy", labels)
    return f"{stem}.npy"


@cache
def raster(kind):
    """The paths of a raster and of its labels."""
    stem = f"raster-{kind.scene[:3]}-{kind.side}-{kind.layout[:3]}-{kind.labels}"
    pixels, index = mirrored(kind.scene, kind.side)
    source = write(stem, pixels, kind.layout)
    return ingested(source) if kind.layout == "zarr" else source, _write_labels(stem, kind, index)
