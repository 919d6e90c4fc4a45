"""The words and the basis of a codebook, as mosaics of patches."""

import math
from typing import Any

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.kernels import Array
from qfl_dask.reports.drawings import Panel

_MOST_WORDS = 100


def _mosaic(title: str, patches: Array) -> Panel:
    """One square image of (patches, side, side, bands), each stretched about mid-grey."""
    patches = patches[:_MOST_WORDS, ..., [0, 1, 2] if patches.shape[3] >= 3 else [0, 0, 0]]
    peaks = np.abs(patches).max(axis=(1, 2, 3), keepdims=True).clip(1e-12)
    across = math.ceil(math.sqrt(len(patches)))
    margins = [(0, across**2 - len(patches)), (0, 1), (0, 1), (0, 0)]
    cells = np.pad(0.5 + 0.5 * patches / peaks, margins, constant_values=1)
    side = cells.shape[1]
    square = cells.reshape(across, across, side, side, 3).swapaxes(1, 2)
    framed = np.pad(square.reshape(across * side, -1, 3), [(1, 0), (1, 0), (0, 0)], "maximum")
    return Panel(title, np.round(255 * framed).astype(np.uint8), is_exact=True)


def _codebook_of(fitted: Any) -> Codebook:
    features = getattr(fitted, "features_", fitted)
    if not isinstance(codebook := getattr(features, "codebook_", features), Codebook):
        raise InputError(f"{fitted!r:.60} has no codebook. Give fitted features or a scene model.")
    return codebook


def word_panel(fitted: Any) -> Panel:
    """The first hundred words of a codebook, of fitted features or of a scene model."""
    return _mosaic("Words", _codebook_of(fitted).word_patches())


def basis_panels(fitted: Any) -> list[Panel]:
    """The basis of a codebook, of fitted features or of a scene model, if it keeps one."""
    if not isinstance(codebook := _codebook_of(fitted), WordCodebook):
        return []
    side, vectors = codebook.settings.patch_size, codebook.components
    if codebook.settings.basis != "qpca":
        return [_mosaic("Basis", vectors.reshape(len(vectors), side, side, -1))]
    first = vectors.reshape(len(vectors), side, side, -1, 4)[:, :, :, 0]
    return [
        _mosaic("Basis: scalar part", first[..., :1]),
        _mosaic("Basis: vector part", first[..., 1:]),
    ]
