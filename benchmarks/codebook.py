"""Our k-means against faiss's 25 iterations on all million patches.

python benchmarks/codebook.py IMAGES [--passes N...] [--avx2]
"""

import argparse
import itertools

import harness  # isort: split

import dask.array as da
import faiss
import numpy as np

import qfl_dask as qfl
from qfl_dask.features.quaternion.sampling import sample_patches
from qfl_dask.features.quaternion.word_learning import learn_projection, learn_words
from qfl_dask.io.images.opening import as_collection
from qfl_dask.jobs.threads import one_blas_thread

HELD_OUT = 200_000


def inertia(points, words):
    index = faiss.IndexFlatL2(words.shape[1])
    index.add(words.astype(np.float32))
    return index.search(points, 1)[0].mean(dtype=np.float64)


def tune_faiss(points, n_words):
    """Leave faiss with the BLAS block sizes that suit this machine best."""

    def seconds(blocks):
        faiss.cvar.distance_compute_blas_query_bs = blocks[0]
        faiss.cvar.distance_compute_blas_database_bs = blocks[1]
        return harness.timed(inertia, points, points[:n_words])[1]

    seconds(min(itertools.product((256, 1024, 4096), (512, 1024, 2048)), key=seconds))


def faiss_words(points, n_words):
    kmeans = faiss.Kmeans(points.shape[1], n_words, niter=25, max_points_per_centroid=len(points))
    kmeans.train(points)
    return kmeans.centroids


def main():
    settings = qfl.QuaternionFeatures().checked_params()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--passes", type=int, nargs="+", default=[settings.n_passes])
    arguments = parser.parse_args()
    harness.describe_machine()

    larger = qfl.QuaternionFeatures(n_patches=settings.n_patches + HELD_OUT).checked_params()
    sample = sample_patches(as_collection(arguments.images), larger)
    patches = da.from_array(sample.patches[:-HELD_OUT].compute(), sample.patches.chunksize)
    _, projection = learn_projection(patches, sample.bands, settings)
    held_out = projection(sample.patches[-HELD_OUT:].compute())

    small = qfl.QuaternionFeatures(2, n_passes=1).checked_params()
    learn_words(patches[:100], projection, small)  # fills the kernel cache

    tune_faiss(held_out, settings.n_words)
    words, peer_seconds = harness.timed(
        faiss_words, projection(patches.compute()), settings.n_words
    )
    peer_inertia = inertia(held_out, words)
    print(f"faiss, 25 iterations: {peer_seconds:.1f} s, held-out inertia {peer_inertia:.4f}")
    for n_passes in arguments.passes:  # the first also pays for importing dask-ml
        chosen = qfl.QuaternionFeatures(n_passes=n_passes).checked_params()
        (words, _), seconds = harness.timed(
            one_blas_thread(learn_words), patches, projection, chosen
        )
        excess = inertia(held_out, words) / peer_inertia - 1
        print(
            f"qfl, {n_passes} passes: {seconds:.1f} s, {seconds / peer_seconds:.2f} of that time, "
            f"inertia {excess:+.2%}"
        )


if __name__ == "__main__":
    main()
