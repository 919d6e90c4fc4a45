"""Encoding on one worker and on two.

python benchmarks/scaling.py IMAGES
"""

import argparse
import tempfile
from pathlib import Path

import harness  # isort: split

from qfl_dask.io.images.opening import as_collection


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    images = parser.parse_args().images
    harness.describe_machine()
    paths = as_collection(images).paths
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        harness.qfl("scenes", "learn", images, "-o", work / "codebook", "--preset", "paper")

        def encode(source, *flags):
            output = "-o", work / "features.zarr"
            return harness.qfl("scenes", "encode", work / "codebook", source, *output, *flags)

        encode(paths[0])  # fills the kernel cache
        print("threads:", harness.one_against_two(lambda n: encode(images, "--workers", n)[0]))
        processes = images, "--processes", "--workers"
        print("processes:", harness.one_against_two(lambda n: encode(*processes, n)[0]))


if __name__ == "__main__":
    main()
