"""Each feature through Python and the CLI, on threads and on a cluster, beside its peer.

QFL_TEST_DATA=DATA python benchmarks/breadth.py [--only WORDS] [--threads-only] [--avx2]

Prints a Markdown table of seconds, and in brackets how many times as fast as the peer that is.
Python is timed in a warm process, and so is the peer. The CLI is a whole process, so there the
peer is charged the time of its imports. The cluster is running, and has its kernels loaded.
The sections "growth" and "start-up" follow.
"""

import argparse
import os
import shutil
import tempfile
import warnings
from contextlib import chdir, nullcontext
from pathlib import Path
from unittest.mock import patch

import harness  # isort: split

import breadth_cases as cases
import distributed

import qfl_dask as qfl
from qfl_dask.locations import remove

BRIEF = 5  # a run shorter than this is repeated, since its first pays for imports


def afresh(function):
    for path in Path().glob("*out.*"):
        remove(path)
    return harness.timed(function)[1]


def seconds(function):
    first = afresh(function)
    return min(first, afresh(function)) if first < BRIEF else first


def row(name, case, cluster):
    peer, cells = seconds(case.peer), []
    imports = harness.run("-c", f"import {case.peer_imports}")[0] if case.command else 0
    for address in (None, cluster[0]) if cluster else [None]:
        flags = ["--scheduler", address] if address else []
        with distributed.Client(address) if address else nullcontext():
            python = case.python and seconds(case.python)
        command = case.command and seconds(lambda f=flags: harness.qfl(*case.command, *f))
        for ours, theirs in (python, peer), (command, peer + imports):
            cells.append(f"{ours:.2f} ({theirs / ours:.1f})" if ours else "")
    return "| " + " | ".join([name, f"{case.peer_name}: {peer:.2f}", *cells]) + " |"


def growth():
    print("\n| Then ten times as much | Seconds in Python | Ratio | MiB of the command |")
    for name, (make, *sizes) in cases.GROWTH.items():
        pair = [make(*size) for size in sizes]
        small, large = (seconds(case.python) for case in pair)
        peaks = ", ".join(f"{harness.qfl(*case.command)[1]:.0f}" for case in pair)
        print(f"| {name} | {small:.2f}, {large:.2f} | {large / small:.1f} | {peaks} |", flush=True)


def start_up():
    tiles, (cube, _) = cases.images(cases.JPEGS), cases.raster(cases.SMALL_CUBE)
    qfl.SceneClassifier().fit(cases.feature_store(cases.JPEGS.count)).save("scenes.qfl")
    floor = min(harness.run("-c", "import dask.array, numba, rioxarray, zarr")[0] for _ in range(3))
    print(f"\nImporting dask.array, numba, rioxarray and zarr: {floor:.2f} s")
    print(f"qfl --help: {min(harness.qfl('--help')[0] for _ in range(3)):.2f} s")
    for what, *command in (
        ("one image", "scenes.qfl", min(tiles.glob("*/*")), "-o", "out.csv"),
        ("one small raster", cases.pixel_model(cases.SMALL_CUBE)[1], cube, "-o", "out.tif"),
    ):
        warm = min(harness.qfl("predict", *command)[0] for _ in range(3))
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path("empty").absolute())):
            cold = harness.qfl("predict", *command)[0]
        shutil.rmtree("empty")
        print(f"{what}: {warm:.2f} s, {warm / floor:.2f}x the imports; with no cache {cold:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="cases with any of these texts")
    parser.add_argument("--threads-only", action="store_true")
    arguments = parser.parse_args()
    harness.describe_machine()
    warnings.simplefilter("ignore")
    with (
        tempfile.TemporaryDirectory() as work,
        chdir(work),
        nullcontext() if arguments.threads_only else harness.own_cluster() as cluster,
    ):
        for name, make in cases.CASES.items():
            if any(text in name for text in arguments.only):
                print(row(name, make(), cluster), flush=True)
        for name, section in ("growth", growth), ("start-up", start_up):
            if any(text in name for text in arguments.only):
                section()


if __name__ == "__main__":
    main()
