"""Peak memory and time on archives of small tiles: the images, named again and again.

python benchmarks/archives.py EUROSAT [--preset paper] [--only stream|train|first]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness  # isort: split

import distributed
import numpy as np
import psutil
import xarray as xr

from qfl_dask.io.images.opening import as_collection


def write_manifest(path, images, count):
    rows = [f"{file},{label}\n" for file, label in zip(images.paths, images.labels, strict=True)]
    with path.open("w") as file:
        file.write("file,class\n")
        file.writelines(rows[i % len(rows)] for i in range(count))
    return path


def report(what, *command):
    print("{}: {:.0f} s, {:.0f} MiB".format(what, *harness.qfl(*command)), flush=True)


def stream(work, images):
    for count in 20_000, 200_000:
        tiles = write_manifest(work / "tiles.csv", images, count)
        report(
            f"encode {count:,}", "scenes", "encode", work / "model", tiles, "-o", work / "f.zarr"
        )
        report(f"predict {count:,}", "predict", work / "model", tiles, "-o", work / "labels.csv")


def train(work, images):
    """Rows are crops, flips and turns, since repeated rows would ease the solver's job."""
    pixels, count, random = images.to_array().values, 100_000, np.random.default_rng(0)

    def variant(row):
        y, x, turns, flip = random.integers([9, 9, 4, 2])
        return np.rot90(pixels[row, y : y + 56, x : x + 56], turns)[:: 1 - 2 * flip]

    rows = np.sort(np.arange(count) % len(images))
    variants = (("image", "y", "x", "band"), np.stack([variant(row) for row in rows]))
    dataset = xr.Dataset({"images": variants}, {"label": ("image", images.labels[rows])})
    encoding = {"images": {"chunks": (256, 56, 56, 3)}}
    dataset.to_zarr(work / "variants.zarr", consolidated=False, encoding=encoding)
    harness.qfl("scenes", "encode", work / "model", work / "variants.zarr", "-o", work / "f.zarr")
    report(f"train {count:,}", "scenes", "train", work / "f.zarr", "-o", work / "large")


def first(work, images):
    """The scheduler runs in this process."""
    tiles = write_manifest(work / "tiles.csv", images, 10_000_000)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(2, scheduler_kwargs={"dashboard": False}, **options) as cluster:
        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        command = "predict", work / "model", tiles, "-o", work / "all.csv", "--scheduler"
        words = [sys.executable, "-m", "qfl_dask", *map(str, command), cluster.scheduler_address]
        client, done = psutil.Popen(words, stderr=subprocess.DEVNULL), 0
        for wanted in 1, 100, 200:
            while done < wanted and client.poll() is None:
                time.sleep(0.5)
                done = len(list(work.glob(".all.csv.partial/*/scratch/records/*.npz")))
            grown = psutil.Process().memory_info().rss - before
            print(
                f"10,000,000 rows, {done} blocks after {time.perf_counter() - start:.0f} s: the "
                f"scheduler has {len(cluster.scheduler.tasks):,} tasks and has grown by "
                f"{grown >> 20} MiB; the client has {client.memory_info().rss >> 20} MiB",
                flush=True,
            )
        client.terminate()
        client.wait()


def main():
    parts = {part.__name__: part for part in (stream, train, first)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        harness.qfl(
            "scenes", "train", arguments.images, "-o", work / "model", "--preset", arguments.preset
        )
        for part in [parts[arguments.only]] if arguments.only else parts.values():
            part(work, as_collection(arguments.images))


if __name__ == "__main__":
    main()
