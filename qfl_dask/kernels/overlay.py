"""Whether one small grey picture lies over another, once it is flipped, turned, moved or zoomed."""

import numpy as np
from scipy import fft, ndimage

from qfl_dask.kernels import Array

SIDE = 64  # of a miniature

_MOST_SHIFT = 8  # pixels of a miniature
_ZOOMS = 0.95, 0.9  # the share of a side that a cropped copy keeps
_FINE, _COARSE = 0.8, 3  # the detail that counts is between these blurs, in pixels

_SHIFTS, _STEPS = np.arange(2 * _MOST_SHIFT + 1)[:, None], np.arange(SIDE)
_WINDOWS = ((_STEPS >= _SHIFTS) & (_STEPS < _SHIFTS + SIDE - 2 * _MOST_SHIFT)).astype(np.float32)
_WAVES = (np.exp(2j * np.pi * _SHIFTS * _STEPS / SIDE) / SIDE).astype(np.complex64)
# A real transform keeps half the columns, and each but the ends stands for its mirror image too.
_HALF_WAVES = _WAVES[:, : SIDE // 2 + 1].T * np.array([[1], *[[2]] * (SIDE // 2 - 1), [1]], "f4")


def _resized(plane: Array, share: float = 1) -> Array:
    """The middle `share` of each side, on SIDE × SIDE pixels."""
    from PIL import Image

    (height, width), margin = plane.shape, (1 - share) / 2
    box = width * margin, height * margin, width * (1 - margin), height * (1 - margin)
    return np.asarray(Image.fromarray(plane).resize((SIDE, SIDE), Image.Resampling.BICUBIC, box))


def miniature(pixels: Array) -> Array:
    """The detail of a (y, x, band) image, in grey and on SIDE × SIDE pixels. NaN is blank."""
    grey = pixels.astype(np.float32) @ np.full(pixels.shape[2], 1 / pixels.shape[2], np.float32)
    is_known = np.isfinite(grey)
    level = grey[is_known].mean() if is_known.any() else 0
    small = _resized(np.where(is_known, grey - level, np.float32(0)))
    detail = ndimage.gaussian_filter(small, _FINE) - ndimage.gaussian_filter(small, _COARSE)
    # The root keeps one strong edge or road, which many images share, from deciding alone.
    return np.asarray(np.sign(detail) * np.sqrt(np.abs(detail)))


def _at_shifts(spectra: Array) -> Array:
    """The corner of `irfft2(spectra)` that holds the allowed shifts. The rest is not computed."""
    return np.asarray(((_WAVES @ spectra) @ _HALF_WAVES).real)


def _best_correlation(inner: Array, outers: Array) -> float:
    """Of the middle of one miniature, with any window of its size in any of some others."""
    middle = np.s_[_MOST_SHIFT:-_MOST_SHIFT, _MOST_SHIFT:-_MOST_SHIFT]
    template = inner[middle] - inner[middle].mean()
    poses = np.stack([np.rot90(x, turns) for x in (template, template.T) for turns in range(4)])
    products = _at_shifts(fft.rfft2(outers)[:, None] * fft.rfft2(poses, (SIDE, SIDE)).conj())
    energies = _WINDOWS @ outers**2 @ _WINDOWS.T
    lengths = np.sqrt(energies * np.sum(template**2))
    return float((products / lengths[:, None].clip(1e-30)).max())


def overlay_score(first: Array, second: Array) -> float:
    """The greatest correlation between two miniatures: near 1 for copies of one picture."""
    return max(
        _best_correlation(a, np.stack([b, *(_resized(b, share) for share in _ZOOMS)]))
        for a, b in ((first, second), (second, first))
    )
