"""Finishing and checking a large map, against GDAL's tools and a user's own scripts.

    python benchmarks/finishing.py [--side 10000] [--only sieve polygons areas sample assess]

Each is first a whole process, from a cloud-optimised GeoTIFF to a file. The peers are Debian's
gdal-bin and python3-gdal, and `usual_checking.py`. Both sieves end in a cloud-optimised GeoTIFF,
and GDAL's is also timed without that step. Polygons are those of the sieved map. Lines "in Python"
leave out the imports, and add the time that reading the files takes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import harness

MIN_PIXELS, N_CLASSES, SPECKLE, N_POINTS = 10, 7, 0.02, 700
COG = ["-q", "-of", "COG", "-co", "COMPRESS=DEFLATE", "-co", "BLOCKSIZE=256"]
COG += ["-co", "RESAMPLING=MODE", "-co", "NUM_THREADS=ALL_CPUS"]
FIND_BENCHMARKS = f"import sys; sys.path.append({str(Path(__file__).parent)!r})"
SCRIPTS = "/usr/bin/python3", "-m"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: float

    def then(self, other):
        return Cost(self[0] + other[0], self[1] + other[1], max(self[2], other[2]))

    def __str__(self):
        return "{:6.1f} s {:6.1f} s of CPU {:6,.0f} MiB".format(*self)


def measure(*words, output=None):
    """Run a process. This one stays small, since a child's peak memory starts from its parent's."""
    start = time.perf_counter()
    process = subprocess.Popen(words, stdout=output or subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words[:3]} failed")
    return Cost(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    )


def python(code):
    return measure(sys.executable, "-c", f"import qfl_dask as qfl; {code}")


def command(*words):
    return measure(sys.executable, "-m", "qfl_dask", *words)


def here(function, *arguments):
    """Call a function of this file in a process of its own."""
    call = f"import runpy; runpy.run_path({__file__!r})[{function.__name__!r}](*{arguments!r})"
    python(f"{FIND_BENCHMARKS}; {call}")


def script(call):
    return measure(
        sys.executable, "-c", f"{FIND_BENCHMARKS}; import usual_checking as usual; {call}"
    )


def time_calls(ours, theirs, files):
    """Print the best of two times of a call of qfl, of the peer's, and of reading some files."""
    import usual_checking

    import qfl_dask as qfl

    names = {"qfl": qfl, "usual": usual_checking}
    calls = ours, theirs, "; ".join(f"usual.read({file!r})" for file in files)
    own, peer, floor = (min(timeit.repeat(x, number=1, repeat=2, globals=names)) for x in calls)
    times = f"qfl {own:6.2f} s | peer {peer:6.2f} s | {peer / own:.1f}x | reading {floor:.2f} s"
    print(f"{'  in Python':28} {times}", file=sys.stderr)


def make_map(path, side):
    """Patches of some thousand pixels with ragged edges, speckled with single pixels."""
    import numpy as np
    import rasterio

    random, cell = np.random.default_rng(0), 48
    coarse = random.integers(1, N_CLASSES + 1, (side // cell + 3,) * 2, np.uint8)
    waves = random.normal(0, 0.5, (2, side)).cumsum(axis=1)
    down, across = np.abs(waves % (2 * cell) - cell).astype(int)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 4e5, 0, -10, 5e6)}
    layout = {"tiled": True, "count": 1, "dtype": "uint8", "nodata": 0}
    with rasterio.open("draft.tif", "w", "GTiff", side, side, **place, **layout) as file:
        for top in range(0, side, 256):
            y, x = np.ogrid[top : min(top + 256, side), :side]
            strip = coarse[(y + down[x]) // cell, (x + across[y]) // cell]
            noise = random.integers(0, strip.size, int(SPECKLE * strip.size))
            strip.flat[noise] = random.integers(1, N_CLASSES + 1, len(noise))
            file.write(strip, 1, window=((top, top + len(strip)), (0, side)))
    subprocess.run(["gdal_translate", *COG, "draft.tif", path], check=True)


def require_same_pixels(ours, theirs):
    import rasterio

    with rasterio.open(ours) as one, rasterio.open(theirs) as other:
        assert (one.read() == other.read()).all()


def require_same_polygons(ours, theirs):
    import pyogrio

    found = [pyogrio.read_bounds(path, layer=0)[1].T.round(3) for path in (ours, theirs)]
    assert sorted(found[0].tolist()) == sorted(found[1].tolist())
    print(f"{len(found[0]):,} polygons", file=sys.stderr)


def report(name, ours, theirs):
    print(
        f"{name:28} qfl {ours} | peer {theirs} | {theirs.seconds / ours.seconds:.1f}x", flush=True
    )


def sieve():
    ours = python(f"qfl.write_map(qfl.sieve('map.tif', {MIN_PIXELS}), 'sieved.tif')")
    sieving = "osgeo_utils.gdal_sieve", "-q", "-st", str(MIN_PIXELS), "map.tif", "plain.tif"
    plain = measure(*SCRIPTS, *sieving)
    report("Sieve", ours, plain.then(measure("gdal_translate", *COG, "plain.tif", "theirs.tif")))
    report("  GDAL's left uncompressed", ours, plain)
    here(require_same_pixels, "sieved.tif", "theirs.tif")


def polygons():
    if not Path("sieved.tif").exists():
        python(f"qfl.write_map(qfl.sieve('map.tif', {MIN_PIXELS}), 'sieved.tif')")
    ours = python("qfl.write_map('sieved.tif', 'ours.gpkg')")
    theirs = measure(*SCRIPTS, "osgeo_utils.gdal_polygonize", "-q", "sieved.tif", "theirs.gpkg")
    report("Polygons", ours, theirs)
    here(require_same_polygons, "ours.gpkg", "theirs.gpkg")


def areas():
    ours = command("areas", "map.tif", "-o", "areas.csv")
    with Path("info.json").open("w") as file:
        options = "-json", "-hist", "--config", "GDAL_NUM_THREADS", "ALL_CPUS"
        theirs = measure("gdalinfo", *options, "map.tif", output=file)
    report("Areas", ours, theirs)
    counts = json.loads(Path("info.json").read_text())["bands"][0]["histogram"]["buckets"]
    rows = Path("areas.csv").read_text().splitlines()[1:]
    assert [int(row.split(",")[2]) for row in rows] == counts[1 : N_CLASSES + 1]
    here(time_calls, "qfl.areas('map.tif')", "usual.areas('map.tif')", ["map.tif"])


def sample():
    theirs = f"usual.sample('map.tif', {N_POINTS})"
    ours = command("sample", "map.tif", "--count", str(N_POINTS), "-o", "points.csv")
    report("Sample", ours, script(theirs))
    here(time_calls, f"qfl.sample('map.tif', count={N_POINTS})", theirs, ["map.tif"])


def label_points():
    import qfl_dask as qfl

    table = qfl.sample("map.tif", count=N_POINTS)
    table.assign(**{"class": table.index % N_CLASSES + 1}).to_csv("labelled.csv", index=False)


def assess():
    here(label_points)
    shutil.copy("map.tif", "reference.tif")
    for title, peer, labels, files in (
        ("Assess with points", "assess_points", "labelled.csv", ["map.tif"]),
        ("Assess with a raster", "assess_raster", "reference.tif", ["map.tif", "reference.tif"]),
    ):
        theirs = f"usual.{peer}('map.tif', {labels!r})"
        report(title, command("assess", "map.tif", "--labels", labels), script(theirs))
        here(time_calls, f"qfl.assess('map.tif', {labels!r})", theirs, files)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (sieve, polygons, areas, sample, assess)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    options = parser.parse_args()
    print(f"{options.side:,}×{options.side:,} pixels on {harness.CORES} cores")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        here(make_map, "small.tif", 300)
        python("qfl.write_map(qfl.sieve('small.tif', 2), 'small.gpkg')")  # compiles the kernels
        here(make_map, "map.tif", options.side)
        for name in options.only:
            steps[name]()
