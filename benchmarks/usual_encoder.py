"""The peer of `qfl scenes encode`: NumPy patches, projection, then faiss or blocked BLAS.

    python benchmarks/usual_encoder.py MODEL.npz FILE_LIST OUT.npy faiss|blas BLOCK THREADS

Each thread takes whole images, and works through them in blocks that stay in the cache.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import tifffile
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image


def faiss_search(words, block):
    import faiss

    faiss.cvar.distance_compute_blas_query_bs = block
    faiss.cvar.distance_compute_blas_database_bs = len(words)
    index = faiss.IndexFlatL2(words.shape[1])
    index.add(words)
    return lambda points: index.search(points, 1)[1][:, 0]


def blas_search(words, block):
    with_bias = np.vstack([words.T, -0.5 * np.sum(words**2, axis=1)])

    def search(points):
        with_one = np.ones((len(points), len(with_bias)), np.float32)
        with_one[:, :-1] = points
        blocks = (with_one[first : first + block] for first in range(0, len(points), block))
        return np.concatenate([(rows @ with_bias).argmax(axis=1) for rows in blocks])

    return search


def encoder(model, method, block):
    """A function from (y, x, band) pixels to their descriptor."""
    matrix, offset, words = (model[name].astype("f4") for name in ("matrix", "offset", "words"))
    size, floor = int(model["patch_size"]), float(model["floor"])
    search = {"faiss": faiss_search, "blas": blas_search}[method](words, int(block))

    def encode(pixels):
        pixels = np.atleast_3d(pixels).astype("f4")
        windows = sliding_window_view(pixels, (size, size, pixels.shape[2]))
        counts, rows = np.zeros(len(words)), max(4096 // windows.shape[1], 1)
        for first in range(0, len(windows), rows):
            patches = windows[first : first + rows].reshape(-1, matrix.shape[1])
            patches = patches - patches.mean(axis=1, keepdims=True)
            variance = np.einsum("ij,ij->i", patches, patches) / patches.shape[1]
            patches /= np.sqrt(variance + floor)[:, None]
            counts += np.bincount(search(patches @ matrix.T - offset), minlength=len(words))
        return (counts / counts.sum()).astype("f4")

    return encode


def read(path):
    return tifffile.imread(path) if path.endswith(".tif") else np.asarray(Image.open(path))


def main(model_file, file_list, output, method, block, threads):
    encode, files = encoder(np.load(model_file), method, block), Path(file_list).read_text()
    with ThreadPoolExecutor(int(threads)) as pool:
        np.save(output, np.stack(list(pool.map(lambda x: encode(read(x)), files.splitlines()))))


if __name__ == "__main__":
    main(*sys.argv[1:])
