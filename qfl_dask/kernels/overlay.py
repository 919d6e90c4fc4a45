"""Whether one small grey picture lies over another, once it is flipped, turned, moved or zoomed."""

import functools

import numpy as np
from scipy import fft, ndimage

from qfl_dask.kernels import Array

SIDE = 64  # of a miniature

_MOST_SHIFT = 8  # pixels of a miniature
_ZOOMS = 1, 0.95, 0.9  # the share of a side that a cropped copy keeps
_FINE, _COARSE = 0.8, 3  # the detail that counts is between these blurs, in pixels

# On so few pixels, a product with a matrix is several times as fast as a filter.
_IDENTITY = np.eye(SIDE, dtype=np.float32)
_BLURS = np.array([ndimage.gaussian_filter1d(_IDENTITY, x, axis=0) for x in (_FINE, _COARSE)])

_SHIFTS, _STEPS = np.arange(2 * _MOST_SHIFT + 1)[:, None], np.arange(SIDE)
_WINDOWS = ((_STEPS >= _SHIFTS) & (_STEPS < _SHIFTS + SIDE - 2 * _MOST_SHIFT)).astype(np.float32)
_WAVES = (np.exp(2j * np.pi * _SHIFTS * _STEPS / SIDE) / SIDE).astype(np.complex64)
# A real transform keeps half the columns, and each but the ends stands for its mirror image too.
_HALF_WAVES = _WAVES[:, : SIDE // 2 + 1].T * np.array([[1], *[[2]] * (SIDE // 2 - 1), [1]], "f4")


@functools.cache
def _zooms() -> Array:
    """(zooms, SIDE, SIDE): matrices that stretch the middle of an axis over all of it."""
    from PIL import Image

    identity, margins = Image.fromarray(_IDENTITY), [SIDE * (1 - share) / 2 for share in _ZOOMS]
    boxes = ((0, margin, SIDE, SIDE - margin) for margin in margins)
    return np.array([identity.resize((SIDE, SIDE), Image.Resampling.BICUBIC, x) for x in boxes])


def _resized(plane: Array) -> Array:
    from PIL import Image

    if plane.shape == (SIDE, SIDE):
        return plane
    return np.asarray(Image.fromarray(plane).resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def miniature(pixels: Array) -> Array:
    """The detail of a (y, x, band) image, in grey and on SIDE × SIDE pixels. NaN is blank."""
    grey = pixels.astype(np.float32) @ np.full(pixels.shape[2], 1 / pixels.shape[2], np.float32)
    is_known = np.isfinite(grey)
    level = grey[is_known].mean() if is_known.any() else 0
    small = _resized(np.where(is_known, grey - level, np.float32(0)))
    detail = np.subtract(*(_BLURS @ small @ _BLURS.mT))
    # The root keeps one strong edge or road, which many images share, from deciding alone.
    return np.asarray(np.sign(detail) * np.sqrt(np.abs(detail)))


def _at_shifts(spectra: Array) -> Array:
    """The corner of `irfft2(spectra)` that holds the allowed shifts. The rest is not computed."""
    return np.asarray(((_WAVES @ spectra) @ _HALF_WAVES).real)


def _best_correlation(inner: Array, outers: Array) -> float:
    """Of the middle of one miniature, with any window of its size in any of some others."""
    middle = np.s_[_MOST_SHIFT:-_MOST_SHIFT, _MOST_SHIFT:-_MOST_SHIFT]
    template = inner[middle] - inner[middle].mean()
    poses = np.array(
        [x[::i, ::j] for x in (template, template.T) for i in (1, -1) for j in (1, -1)]
    )
    products = _at_shifts(fft.rfft2(outers)[:, None] * fft.rfft2(poses, (SIDE, SIDE)).conj())
    energies = _WINDOWS @ outers**2 @ _WINDOWS.T
    lengths = np.sqrt(energies * np.sum(template**2))
    return float((products / lengths[:, None].clip(1e-30)).max())


def overlay_score(first: Array, second: Array) -> float:
    """The greatest correlation between two miniatures: near 1 for copies of one picture."""
    return max(
        _best_correlation(a, _zooms() @ b @ _zooms().mT)
        for a, b in ((first, second), (second, first))
    )
