"""Search and exploration of a large store, and the precision of search on a labelled one.

python benchmarks/search.py search [--rows 1000000] [--width 512]
python benchmarks/search.py explore [--rows 1000000] [--width 512]
python benchmarks/search.py precision FEATURES.zarr
"""

import argparse
import tempfile

import harness
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec

import qfl_dask as qfl

CHUNK, N_KINDS, COPY_EVERY = 8192, 40, 100


def write_store(path, n_rows, width):
    """float16 rows of 40 kinds, whose variance falls. Each hundredth is nearly the one before."""
    deviations = (np.arange(width, dtype=np.float32) + 5) ** -0.5
    centres = np.random.default_rng(0).standard_normal((N_KINDS, width), np.float32)
    group, chunks = zarr.open_group(path, mode="w"), (CHUNK, width)
    layout = {"dimension_names": ("image", "feature"), "compressors": Crc32cCodec()}
    features = group.create_array("x", shape=(n_rows, width), dtype="f2", chunks=chunks, **layout)
    files = group.create_array(
        "file", shape=(n_rows,), dtype=str, chunks=(CHUNK,), dimension_names=("image",)
    )
    for first in range(0, n_rows, CHUNK):
        random, rows = np.random.default_rng(first + 1), np.arange(first, n_rows)[:CHUNK]
        block = centres[rows % N_KINDS] + random.standard_normal((len(rows), width), np.float32)
        copies = np.flatnonzero(rows[1:] % COPY_EVERY == 0) + 1
        block[copies] = block[copies - 1] + random.normal(0, 0.3, (len(copies), width))
        features[first : first + CHUNK] = block * deviations / np.linalg.norm(deviations)
        files[first : first + CHUNK] = np.array([f"tiles/{row}.tif" for row in rows])
    return path


def median_seconds(function):
    return np.median([harness.timed(function)[1] for _ in range(5)])


def searching(folder, n_rows, width):
    store, name = write_store(f"{folder}/f.zarr", n_rows, width), "tiles/99.tif"
    seconds, memory = harness.qfl("scenes", "search", store, name)
    print(f"The command, on {n_rows:,} × {width}: {seconds:.1f} s and {memory:,.0f} MiB")
    if n_rows > 2_000_000:
        return
    print(f"First search in a process: {harness.timed(qfl.search, store, name)[1]:.2f} s")
    print(f"Later searches: {median_seconds(lambda: qfl.search(store, name)):.2f} s")
    plain = median_seconds(lambda: qfl.search(store, name, diffusion=False))
    ours = qfl.search(store, name, diffusion=False, keep=False).row.values[0]
    print(f"Later searches, by cosine alone: {plain:.2f} s")

    import faiss

    table = zarr.open_array(f"{store}/x")[:].astype(np.float32)
    table -= table.mean(axis=0, dtype=float)
    faiss.normalize_L2(table)

    def scan():
        return faiss.knn(table[99:100], table, 10, faiss.METRIC_INNER_PRODUCT)[1][0]

    shared = len(set(ours) & set(scan()))
    print(f"faiss's flat scan, in memory: {median_seconds(scan):.2f} s; {shared} of 10 hits agree")


def exploring(folder, n_rows, width):
    for count in n_rows // 10, n_rows:
        store, output = write_store(f"{folder}/f.zarr", count, width), f"{folder}/table.csv"
        seconds, memory = harness.qfl("scenes", "explore", store, "-o", output)
        table = pd.read_csv(output, low_memory=False)
        is_copy = table["duplicate_of"].notna()
        found = is_copy[COPY_EVERY::COPY_EVERY]
        print(
            f"{count:,} × {width}: {seconds:.1f} s and {memory:,.0f} MiB; "
            f"{table['group'].nunique()} groups of {N_KINDS}, {table['outlier'].sum():,} outliers, "
            f"{found.mean():.1%} of the copies and {is_copy.sum() - found.sum():,} false ones",
            flush=True,
        )


def precision(store):
    """Mean average precision with each image as a query, and its class as what is wanted."""
    classes = pd.factorize(xr.open_zarr(store, consolidated=False)["label"].values)[0]
    for diffusion in False, True:
        rows = qfl.search(store, store, len(classes), diffusion=diffusion).row.values
        others = rows[rows != np.arange(len(rows))[:, None]].reshape(len(rows), -1)
        hits = classes[others] == classes[:, None]
        average = np.mean(hits.cumsum(axis=1) / np.arange(1, len(rows)), axis=1, where=hits).mean()
        name = "Diffusion" if diffusion else "Cosine"
        print(f"{name}: mAP {average:.3f}, precision at 10 {hits[:, :10].mean():.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["search", "explore", "precision"])
    parser.add_argument("store", nargs="?")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=512)
    arguments = parser.parse_args()
    harness.describe_machine()
    if arguments.what == "precision":
        precision(arguments.store)
    else:
        with tempfile.TemporaryDirectory() as work:
            run = searching if arguments.what == "search" else exploring
            run(work, arguments.rows, arguments.width)
