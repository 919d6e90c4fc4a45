"""The first clustering of both methods: one pass of dask-ml's minibatch k-means."""

import dask.array as da
import numpy as np

from qfl_dask.jobs.progress import progress_bar
from qfl_dask.kernels import Array


def minibatch_centres(batches: da.Array, count: int, seed: int) -> Array:
    """float64 (count, columns), from a table of shuffled rows with a batch in each block."""
    # Late, because they take seconds to import and only learning needs them.
    from dask_ml.wrappers import Incremental
    from sklearn.cluster import MiniBatchKMeans

    estimator = MiniBatchKMeans(
        count,
        init="random",
        n_init=1,
        batch_size=batches.chunks[0][0],
        compute_labels=False,
        random_state=seed,
    )
    with progress_bar("Minibatch k-means"):
        fitted = Incremental(estimator, shuffle_blocks=False).fit(batches)
    return np.asarray(fitted.cluster_centers_, np.float64)
