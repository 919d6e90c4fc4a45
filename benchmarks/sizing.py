"""What an archive costs the workers, the scheduler and the client; and a projection from that.

python benchmarks/sizing.py TILES [--rows 1000000] [--preset default]

The scheduler and the client are timed on a long manifest whose images the workers skip.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import harness  # isort: split

import distributed
import numpy as np
import psutil
from archives import write_manifest

import qfl_dask as qfl
from qfl_dask.io.images.opening import as_collection
from qfl_dask.jobs.progress import reporting_to

TILES = 10_000_000


def skip_images():
    from qfl_dask.features.quaternion import encoding
    from qfl_dask.io.images.collection import Note

    def pool(tiles, images, codebook):
        counts = np.ones((len(images), codebook.n_features), np.float32)
        return encoding.Encoded(counts, [Note(1)] * len(images))

    encoding._pool = pool


def serial_costs(model, images, manifest, output):
    """The client's seconds before, in and after the workers' part; the scheduler's; the tasks."""
    marks = {}

    @contextmanager
    def mark(title):
        marks[title] = [time.perf_counter(), time.process_time()]
        yield lambda done, total: marks.update(tasks=total)
        marks[title] += [time.perf_counter(), time.process_time()]

    with harness.own_cluster() as (address, scheduler), distributed.Client(address) as client:
        client.run(skip_images)
        model.predict_to(images.paths[:9], output.with_name("warm.csv"))
        start, busy = time.perf_counter(), sum(scheduler.cpu_times()[:2])
        with reporting_to(mark):
            model.predict_to(manifest, output)
        begin, cpu_begin, end, cpu_end = marks["Predicting"]
        busy = sum(scheduler.cpu_times()[:2]) - busy
        return begin - start, cpu_end - cpu_begin, time.perf_counter() - end, busy, marks["tasks"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--preset", default="default")
    arguments = parser.parse_args()
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work, images = Path(name), as_collection(arguments.tiles)
        harness.qfl(
            "scenes", "train", arguments.tiles, "-o", work / "model", "--preset", arguments.preset
        )
        model, before = qfl.load(work / "model"), sum(psutil.Process().cpu_times()[:2])
        model.predict_to(arguments.tiles, work / "real.csv")
        a_tile = (sum(psutil.Process().cpu_times()[:2]) - before) / len(images)
        manifest = write_manifest(work / "tiles.csv", images, arguments.rows)
        *costs, n_tasks = serial_costs(model, images, manifest, work / "labels.csv")
    first, feeding, last, scheduling = np.multiply(costs, TILES / arguments.rows)
    print(f"A tile: {1000 * a_tile:.1f} ms. A block: {arguments.rows / n_tasks:.0f} tiles.")
    print(f"The scheduler: {1000 * costs[3] / n_tasks:.2f} ms a block.")
    print(f"For {TILES:,} tiles, the scheduler takes {scheduling:.0f} s, and the client")
    print(f"{first:.0f} s before the workers, {feeding:.0f} s beside them and {last:.0f} s after.")
    for workers in 10, 100, 1000, 10_000:
        ideal = a_tile * TILES / workers
        total = first + max(ideal, feeding, scheduling) + last
        print(f"{workers:,} workers: {total / 60:.1f} min, {ideal / total:.0%} busy")


if __name__ == "__main__":
    main()
