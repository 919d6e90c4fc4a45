"""`qfl scenes encode` against the usual pipeline: whole processes, from files to descriptors.

python benchmarks/encoding.py IMAGES [--every N] [--dtype uint16] [--avx2] [learn's flags...]

The peer is slow and starts at once, so its rate is taken from some 250 of the images.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
import tifffile
from numpy.lib.stride_tricks import sliding_window_view

import qfl_dask as qfl
from qfl_dask.io.images.decoding import read_image
from qfl_dask.io.images.opening import as_collection

PEER = Path(__file__).with_name("usual_encoder.py")
PEER_SETTINGS = list(itertools.product(["faiss", "blas"], [256, 1024, 4096]))
SCALES = {"uint16": 40, "float32": 1 / 255}


def gather(paths, folder, dtype):
    """Link the chosen files into a folder, or write them there in another dtype."""
    folder.mkdir()
    for i, path in enumerate(paths):
        if dtype:
            pixels = (read_image(path, None).pixels * float(SCALES[dtype])).astype(dtype)
            tifffile.imwrite(folder / f"{i:06}.tif", pixels, photometric="rgb")
        else:
            (folder / f"{i:06}{Path(path).suffix}").symlink_to(path)
    return sorted(map(str, folder.iterdir()))


def run_peer(work, files, settings):
    (work / "files.txt").write_text("\n".join(files))
    paths = (work / name for name in ("model.npz", "files.txt", "peer.npy"))
    return harness.run(PEER, *paths, *settings, harness.CORES)[0]


def check_words(files, codebook):
    """The share of patches with the float64 formula's word, and the worst miss in distance."""
    size, same, worst = codebook.settings.patch_size, [], 0.0
    for path in files:
        pixels = read_image(path, None).pixels
        words = codebook.words_of(pixels)
        windows = sliding_window_view(pixels.astype(float), (size, size, pixels.shape[2]))
        for row, found in zip(windows, words, strict=True):
            x = row.reshape(len(row), -1)
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + codebook.floor)
            y, c = codebook.projection(x), codebook.words
            distances = np.sum(y**2, axis=1, keepdims=True) - 2 * y @ c.T + np.sum(c**2, axis=1)
            same.append(distances.argmin(axis=1) == found)
            ours = distances[np.arange(len(found)), found]
            worst = max(worst, np.max(ours - distances.min(axis=1)) / np.mean(np.sum(c**2, axis=1)))
    same = np.concatenate(same)
    print(
        f"{np.count_nonzero(~same)} of {len(same):,} patches differ from float64 "
        f"({same.mean():.5%} agree); the worst by {worst:.1e} of a word's squared length"
    )


def compare(work, files, learn_flags):
    harness.qfl("scenes", "learn", work / "images", "-o", work / "codebook", *learn_flags)
    codebook = qfl.load(work / "codebook").codebook_
    np.savez(
        work / "model.npz",
        **vars(codebook.projection),
        words=codebook.words,
        floor=codebook.floor,
        patch_size=codebook.settings.patch_size,
    )
    trial, some = files[:: 1 + len(files) // 20], np.s_[:: max(len(files) // 250, 1)]
    best = min(PEER_SETTINGS, key=lambda settings: run_peer(work, trial, settings))
    encode = "scenes", "encode", work / "codebook", "-o", work / "ours.zarr"
    harness.qfl(*encode, files[0])  # fills the kernel cache
    seconds, peer_seconds = harness.qfl_around(
        lambda: run_peer(work, files[some], best), *encode, work / "images"
    )
    ours, peer = len(files) / seconds, len(files[some]) / peer_seconds
    gap = np.abs(qfl.open_features(work / "ours.zarr").values[some] - np.load(work / "peer.npy"))
    print(f"usual pipeline {best}: {peer:.1f} images/s")
    print(f"qfl scenes encode: {seconds:.1f} s, {ours:.1f} images/s, {ours / peer:.2f}x")
    print(f"descriptors differ by at most {gap.sum(axis=1).max():.1e} in L1")
    check_words(files[:: 1 + len(files) // 12], codebook)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--every", type=int, default=1, help="take every Nth image")
    parser.add_argument("--dtype", choices=SCALES)
    arguments, learn_flags = parser.parse_known_args()
    harness.describe_machine()
    paths = as_collection(arguments.images).paths[:: arguments.every]
    with tempfile.TemporaryDirectory() as work:
        files = gather(paths, Path(work) / "images", arguments.dtype)
        compare(Path(work), files, ["--preset", "paper", *learn_flags])


if __name__ == "__main__":
    main()
