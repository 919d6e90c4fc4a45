"""`qfl pixels train` on one worker process and on two, and as the labels grow.

python benchmarks/training.py
"""

import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
from mosaic import write_mosaic


def main():
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        truth = write_mosaic(work / "cube.tif", 500, tiled=True)

        def train(n_labels, *flags):
            labels = np.zeros_like(truth)
            chosen = np.random.default_rng(0).permutation(np.flatnonzero(truth))[:n_labels]
            labels.flat[chosen] = truth.flat[chosen]
            np.save(work / "labels.npy", labels)
            files = work / "cube.tif", "--labels", work / "labels.npy", "-o", work / "model"
            return harness.qfl("pixels", "train", *files, "--preset", "paper", *flags)

        train(160)  # fills the kernel cache
        found = harness.one_against_two(lambda n: train(100_000, "--processes", "--workers", n)[0])
        print(f"100,000 labels on processes: {found}")
        for n_labels in 160, 1000, 10_000:
            seconds, peak = train(n_labels)
            print(f"{n_labels:,} labels on threads: {seconds:.1f} s, peak {peak:.0f} MiB")


if __name__ == "__main__":
    main()
