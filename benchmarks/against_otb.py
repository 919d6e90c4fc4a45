"""`qfl predict` with the default preset beside Orfeo ToolBox's random forest, from file to file.

python benchmarks/against_otb.py DATA [BANDS...]      (needs Debian's otb-bin and libotb-apps)

Both train on the same polygons of a real scene, which is mirrored out to a large tiled GeoTIFF.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from labelled_scenes import Scene, bands_of, burned, landsat_files
from mosaic import GRID
from rasterio.features import shapes

from qfl_dask.io.samples import indian_pines

SIDES = {5: 4000, 4: 4000, 13: 4000, 200: 2000}  # by the number of bands


def source(data, n_bands):
    """A scene and its labels: Landsat with its own polygons, or Indian Pines with three a class."""
    if n_bands <= 5:
        files = landsat_files(data)[:n_bands]
        labels = burned(data / "landsat-nc/landsat96_polygons.shp", files[0], "id")
        return bands_of(files)[:, 30:410, 30:450], labels[30:410, 30:450]
    cube, truth = map(np.load, indian_pines())
    scene = Scene(np.moveaxis(cube, 2, 0)[np.linspace(0, 199, n_bands).astype(int)], truth, 25)
    return scene.cube, scene.draw("polygons", 0)[0]


def write_mirrored(path, cube, side):
    y, x = (np.pad(np.arange(n), (0, side - n), "symmetric") for n in cube.shape[1:])
    options = {"count": len(cube), "dtype": "uint16", "tiled": True} | GRID
    with rasterio.open(path, "w", "GTiff", side, side, **options) as file:
        for top in range(0, side, 256):
            rows = cube[:, y[top : top + 256]][:, :, x].astype(np.uint16)
            file.write(rows, window=((top, top + rows.shape[1]), (0, side)))


def write_polygons(path, labels):
    found = list(shapes(labels.astype(np.int32), labels > 0, transform=GRID["transform"]))
    geometries = shapely.to_wkb([shapely.geometry.shape(shape) for shape, _ in found])
    classes = np.array([number for _, number in found], np.int32)
    pyogrio.raw.write(path, geometries, [classes], ["id"], geometry_type="Polygon", crs=GRID["crs"])


def otb(application, *arguments):
    """Its seconds, on all cores."""
    threads = {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(harness.CORES)}
    command = [f"otbcli_{application}", *map(str, arguments)]
    options = {"env": os.environ | threads, "check": True, "capture_output": True}
    return harness.timed(lambda: subprocess.run(command, **options))[1]


def compare(data, n_bands, work):
    (cube, labels), side = source(data, n_bands), SIDES[n_bands]
    large, small, polygons = work / "large.tif", work / "small.tif", work / "labels.shp"
    write_mirrored(large, cube, side)
    write_mirrored(small, cube, side // 2)
    write_polygons(polygons, labels)
    harness.qfl(
        "pixels", "train", large, "--labels", polygons, "--label-field", "id", "-o", work / "model"
    )
    labelling = "-io.il", large, "-io.vd", polygons, "-sample.vfn", "id"
    otb("TrainImagesClassifier", *labelling, "-classifier", "rf", "-io.out", work / "forest")

    def predict(raster):
        return harness.qfl("predict", work / "model", raster, "-o", work / "map.tif")

    small_peak = [predict(small) for _ in range(2)][1][1]  # the first fills the kernel cache
    before = predict(large)
    theirs = otb(
        "ImageClassifier",
        "-in",
        large,
        "-model",
        work / "forest",
        "-out",
        work / "otb.tif",
        "uint8",
    )
    ours, peak = np.mean([before, predict(large)], axis=0)
    print(
        f"{side}² × {n_bands}: qfl {ours:.1f} s, Orfeo ToolBox {theirs:.1f} s, "
        f"{theirs / ours:.1f}x; {peak:.0f} MiB, and {small_peak:.0f} for a quarter of it",
        flush=True,
    )


if __name__ == "__main__":
    harness.describe_machine()
    for count in map(int, sys.argv[2:] or SIDES):
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(sys.argv[1]), count, Path(folder))
