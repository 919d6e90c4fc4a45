"""Peak memory and time of `qfl predict` on a large raster, and on one a tenth its size.

python benchmarks/large_rasters.py cube [--side 4096] [--processes] [LAYOUT...]
python benchmarks/large_rasters.py scene --images UCMERCED [--side 30000] [LAYOUT...]
"""

import argparse
import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
import rasterio
from mosaic import GRID, write_mosaic

import qfl_dask as qfl
from qfl_dask.evaluation.splits import draw_per_class
from qfl_dask.io.samples import indian_pines

LAYOUTS = {
    "tiled": {"tiled": True},
    "striped": {},
    "striped-by-band": {"interleave": "band"},
    "striped-zstd": {"compress": "zstd", "zstd_level": 1},
}


def pixel_models(work, arguments):
    cube, truth = map(np.load, indian_pines())
    labels, known = np.zeros_like(truth), truth[truth > 0]
    labels[truth > 0] = known * draw_per_class(known - 1, 10, np.random.default_rng(0))
    recipes = {name: ("paper", {"profile": name}) for name in ("plain", "reconstruction")}
    recipes["default"] = "default", {}
    for name, (preset, changes) in recipes.items():
        model = qfl.PixelClassifier.from_preset(preset, **changes)
        model.fit(cube.astype(np.int16), labels).save(work / name)
    return list(recipes)


def scene_models(work, arguments):
    harness.qfl(
        "scenes", "train", arguments.images, "-o", work / "model", "--preset", arguments.preset
    )
    return ["model"]


def write_quilt(path, side, images, **options):
    """Real tiles, side by side in a random order."""
    tiles, random = qfl.open_images(images)[::4, :256, :256].values, np.random.default_rng(0)
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **options | GRID) as file:
        for top in range(0, side, 256):
            row = np.hstack(random.choice(tiles, side // 256 + 1))[: side - top, :side]
            file.write(np.moveaxis(row, 2, 0), window=((top, top + len(row)), (0, side)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cube", "scene"])
    parser.add_argument("layouts", nargs="*")
    parser.add_argument("--side", type=int)
    parser.add_argument("--images")
    parser.add_argument("--preset", default="paper", help="of the scene model")
    parser.add_argument("--processes", action="store_true")
    arguments = parser.parse_intermixed_args()
    is_cube = arguments.what == "cube"
    side = arguments.side or (4096 if is_cube else 30_000)
    flags = ["--workers", 2] + ["--processes"] * arguments.processes
    flags += [] if is_cube else ["--window", 256, "--step", 64]
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        raster, models = (
            work / "in.tif",
            (pixel_models if is_cube else scene_models)(work, arguments),
        )
        for layout in arguments.layouts or LAYOUTS:
            options = LAYOUTS[layout] | {"bigtiff": "if_safer"}
            for length in 300, round(side / 10**0.5), side:  # the first fills the kernel cache
                if is_cube:
                    write_mosaic(raster, length, **options)
                else:
                    write_quilt(raster, length, arguments.images, **options)
                for model in models:
                    command = "predict", work / model, raster, "-o", work / "map.tif", *flags
                    seconds, peak = harness.qfl(*command)
                    if length > 300:
                        print(
                            f"{layout}, {model}, {length}²: {seconds:.1f} s, {peak:.0f} MiB",
                            flush=True,
                        )


if __name__ == "__main__":
    main()
