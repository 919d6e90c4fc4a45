"""The peer of `qfl predict`: the same model, run with scikit-image, NumPy and scikit-learn.

    python benchmarks/usual_mapper.py MODEL.pickle CUBE.tif MAP.tif THREADS crosses|exact

It keeps the cube and its profile in memory, folds the rotations into one product for the
components that the trees read, and uses every core at each step. Disks decomposed into crosses
are much faster than exact ones, but some differ from them by a few pixels.
"""

import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import rasterio
from skimage import morphology

BLOCK = 4096


def open_by_reconstruction(plane, radius, is_closing, disks):
    """A closing stays upside down, as only the steps between closings are needed."""
    plane = ~plane if is_closing else plane
    disk = morphology.disk(radius, decomposition=None if disks == "exact" else disks)
    opened = morphology.reconstruction(morphology.erosion(plane, disk, mode="ignore"), plane)
    return opened.astype(np.uint16)


def main(model_file, cube_file, map_file, threads, disks):
    model, threads = pickle.loads(Path(model_file).read_bytes()), int(threads)
    with rasterio.open(cube_file, num_threads=threads) as file:
        cube, grid = file.read(), {"crs": file.crs, "transform": file.transform}
    bands, (height, width) = cube.reshape(len(cube), -1), cube.shape[1:]
    blocks = [slice(first, first + BLOCK) for first in range(0, height * width, BLOCK)]

    def project(block):
        levels = model["axes"] @ (bands[:, block] - model["band_means"][:, None]) + 32767.5
        return levels.clip(1, 65534).astype(np.uint16)

    with ThreadPoolExecutor(threads) as pool:
        planes = np.hstack(list(pool.map(project, blocks))).reshape(-1, height, width)
    with multiprocessing.get_context("fork").Pool(threads) as pool:  # reconstruction holds the GIL
        profile = []
        for plane in planes:
            jobs = [(plane, r, closing, disks) for closing in (False, True) for r in model["radii"]]
            opened = pool.starmap(open_by_reconstruction, jobs, chunksize=1)
            profile.append(plane)
            for start, series in (
                (plane, opened[: len(jobs) // 2]),
                (~plane, opened[len(jobs) // 2 :]),
            ):
                profile += [smaller - larger for smaller, larger in pairwise([start, *series])]
    profile = [plane.ravel() for plane in profile]

    def classify(block):
        table = np.vstack([bands[:, block], *(plane[block] for plane in profile)], dtype=np.float32)
        components = (table.T - model["centre"]) @ model["rotation"]
        votes = np.zeros((len(components), len(model["classes"])), np.uint8)
        for tree, own, used in model["trees"]:
            inputs = np.zeros((len(components), tree.n_features_in_), np.float32)
            inputs[:, used] = components[:, own]
            leaves = tree.apply(inputs, check_input=False)
            votes[np.arange(len(votes)), tree.tree_.value[:, 0].argmax(axis=1)[leaves]] += 1
        return model["classes"][votes.argmax(axis=1)]

    with ThreadPoolExecutor(threads) as pool:
        classes = np.concatenate(list(pool.map(classify, blocks))).astype(np.uint8)
    options = {"count": 1, "dtype": "uint8", "tiled": True, "compress": "deflate"}
    with rasterio.open(map_file, "w", "GTiff", width, height, **options, **grid) as file:
        file.write(classes.reshape(height, width), 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
