"""Descriptors of some of an archive's images, past any that cannot be read."""

from typing import NamedTuple

import numpy as np

from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.features.quaternion.stores import encoding_work
from qfl_dask.io.outputs.archives import BULK
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.kernels import Array
from qfl_dask.scenes.descriptors import Descriptors, ImageRows, require_suitable


class Readable(NamedTuple):
    rows: Array  # in the archive
    table: Array  # (rows, features)
    problems: list[str]  # of each image that could not be read


def describe_readable(images: ImageRows, encoder: Encoder, rows: Array) -> Readable:
    """Those of the ascending `rows` that have descriptors, in memory."""
    require_suitable(images, encoder)
    if not len(rows):
        return Readable(rows, np.empty((0, encoder.n_features), np.float32), [])
    if isinstance(images, Descriptors):
        table = np.vstack(list(row_batches(images.take(rows).array.data, "Reading features")))
        is_read = np.isfinite(table).all(axis=1)
        return Readable(rows[is_read], table[is_read], [])
    parts = encoding_work(images, encoder).for_rows(rows)
    blocks = compute_blocks(parts.blocks, "Encoding")
    table, problems = (np.concatenate([x[name] for x in blocks]) for name in (BULK, "problem"))
    is_read = problems == ""
    return Readable(rows[is_read], table[is_read], problems[~is_read].tolist())


def unlabelled_sample(n_images: int, labelled: Array, seed: int) -> Array:
    """The ascending rows of up to 4,096 images from all over an archive, other than `labelled`."""
    others = np.delete(np.arange(n_images), labelled)
    return np.asarray(others[sampled_images(len(others), seed)])
