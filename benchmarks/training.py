"""`qfl pixels train` on one worker process and on two, and as the labels grow.

python benchmarks/training.py [--labels 100000]
"""

import argparse
import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
from mosaic import write_mosaic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=100_000)
    most = parser.parse_args().labels
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        truth = write_mosaic(work / "cube.tif", max(int((2.5 * most) ** 0.5), 145), tiled=True)

        def train(n_labels, *flags):
            labels = np.zeros_like(truth)
            chosen = np.random.default_rng(0).permutation(np.flatnonzero(truth))[:n_labels]
            labels.flat[chosen] = truth.flat[chosen]
            np.save(work / "labels.npy", labels)
            files = work / "cube.tif", "--labels", work / "labels.npy", "-o", work / "model"
            return harness.qfl(
                "pixels", "train", *files, "--overwrite", "--preset", "paper", *flags
            )

        train(160)  # fills the kernel cache
        found = harness.one_against_two(lambda n: train(most, "--processes", "--workers", n)[0])
        print(f"{most:,} labels on processes: {found}")
        for n_labels in 160, most // 10, most:
            seconds, peak = train(n_labels)
            print(f"{n_labels:,} labels on threads: {seconds:.1f} s, peak {peak:.0f} MiB")


if __name__ == "__main__":
    main()
