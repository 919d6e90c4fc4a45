"""How soon a job on a 100,000×100,000 raster writes its first blocks, and what its client holds.

python benchmarks/huge_raster.py [--bands 4] [--side 100000] [--cluster]

The raster is a sparse GeoTIFF with imagery in a few places. Training runs to its end. Mapping is
watched for `--seconds`, and then stopped.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, nullcontext
from pathlib import Path

import harness  # isort: split

import geopandas
import numpy as np
import psutil
import rasterio
import shapely
from mosaic import GRID
from rasterio import features

from qfl_dask.io.samples import indian_pines

SIDE_OF_PATCH = 1024


def write_inputs(side, n_bands):
    """Indian Pines, mirrored out, in two corners and the middle; with its fields as polygons."""
    cube, truth = map(np.load, indian_pines())
    mirrored = np.pad(np.arange(len(truth)), (0, SIDE_OF_PATCH - len(truth)), "symmetric")
    bands = np.linspace(10, 190, n_bands).astype(int)
    patch = np.moveaxis(cube[..., bands], 2, 0)[:, mirrored][:, :, mirrored].astype(np.int16)
    options = {"tiled": True, "sparse_ok": True, "bigtiff": "yes", "compress": "zstd"} | GRID
    fields = []
    with rasterio.open(
        "in.tif", "w", "GTiff", side, side, n_bands, dtype="int16", **options
    ) as file:
        for at in 0, side // 2, side - SIDE_OF_PATCH:
            file.write(patch, window=((at, at + SIDE_OF_PATCH),) * 2)
            corner = GRID["transform"] @ rasterio.Affine.translation(at, at)
            fields += features.shapes(truth.astype("u1"), truth > 0, transform=corner)
    shapes, classes = zip(*fields, strict=True)
    polygons = list(map(shapely.geometry.shape, shapes))
    geopandas.GeoDataFrame({"class": classes}, geometry=polygons, crs=GRID["crs"]).to_file(
        "in.gpkg"
    )


def watch_mapping(model, flags, seconds):
    words = [sys.executable, "-m", "qfl_dask", "predict", model, "in.tif", "-o", f"{model}.tif"]
    start, first, peak = time.perf_counter(), None, 0
    process = psutil.Popen([*words, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    work = Path(f".{model}.tif.partial")

    def blocks():
        return [*work.rglob("map/c/*/*"), *work.rglob("stored-*/*.npz")]

    while (now := time.perf_counter() - start) < seconds and process.poll() is None:
        peak = max(peak, process.memory_info().rss >> 20)
        first = first or (now if blocks() else None)
        time.sleep(0.2)
    process.kill()
    process.wait()
    written = f"first block after {first:.1f} s" if first else "no block"
    return f"{written}, {len(blocks()):,} in {seconds} s, client {peak} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=100_000)
    parser.add_argument("--bands", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--cluster", action="store_true", help="two worker processes")
    arguments = parser.parse_args()
    harness.describe_machine()
    with (
        tempfile.TemporaryDirectory() as work,
        chdir(work),
        harness.own_cluster() if arguments.cluster else nullcontext() as cluster,
    ):
        write_inputs(arguments.side, arguments.bands)
        flags = ["--scheduler", cluster[0]] if cluster else []
        for preset in "default", "paper":
            training = "in.tif", "--labels", "in.gpkg", "--preset", preset, "--per-class", 100
            seconds, peak = harness.qfl("pixels", "train", *training, "-o", preset, *flags)
            print(f"{preset}: trained in {seconds:.1f} s, client {peak:.0f} MiB", flush=True)
            print(f"{preset}: {watch_mapping(preset, flags, arguments.seconds)}", flush=True)


if __name__ == "__main__":
    main()
