"""The same ground as another sensor, day or altitude might show it.

What differs between such views says nothing of an image's class, and needs no labels to find.
Planes are float32 (channel, y, x): principal components of the bands, the first of variance 1.
"""

import numpy as np

from qfl_dask.kernels import Array

_ZOOMS, _STRETCH, _CROPS = (-0.7, 0.3), 0.15, (0.55, 0.8)  # the first two are logarithms


def _relit(planes: Array, deviations: Array, random: np.random.Generator) -> Array:
    """With another brightness, contrast, saturation, hue and tone curve."""
    count = len(planes)
    some = planes[:, ::4, ::4]
    means = np.nansum(some, axis=(1, 2), keepdims=True) / max(int(np.isfinite(some[0]).sum()), 1)
    mixing = np.diag(np.exp(0.4 * random.normal() * (np.arange(count) > 0)))
    mixing += 0.25 * deviations[:, None] * random.normal(size=(count, count))
    mixing *= np.exp(0.35 * random.normal())
    relit = np.tensordot(mixing.astype(np.float32), planes - means, 1)
    relit[0] += np.float32(0.15 * random.normal()) * relit[0].clip(-2, 2) ** 2
    relit += means + (0.45 * deviations * random.normal(size=count))[:, None, None].astype("f4")
    return np.asarray(relit)


def _refocused(planes: Array, amount: float) -> Array:
    """Blurred by an amount up to 1, or sharpened by a negative one. The border is lost."""
    down = planes[:, :-2] + planes[:, 2:] + planes[:, 1:-1]
    blurred = down[..., :-2] + down[..., 2:] + down[..., 1:-1]
    blurred *= np.float32(amount / 9)
    return np.asarray(blurred + np.float32(1 - amount) * planes[:, 1:-1, 1:-1])


def _zoomed(planes: Array, least: int, random: np.random.Generator) -> Array:
    """Resampled to another pixel size, and a little stretched."""
    zooms = np.exp(random.uniform(*_ZOOMS) + random.uniform(-_STRETCH, _STRETCH, 2))
    for axis, zoom in zip((1, 2), zooms, strict=True):
        length = planes.shape[axis]
        places = np.linspace(0, length - 1.001, max(int(length * zoom), least), dtype=np.float32)
        before = places.astype(int)
        shares = (places % 1).reshape(-1, *[1] * (2 - axis))
        first = planes.take(before, axis)
        planes = first + shares * (planes.take(before + 1, axis) - first)
    return planes


def _cropped(planes: Array, least: int, random: np.random.Generator) -> Array:
    """A random part, of the same proportions."""
    whole = np.array(planes.shape[1:])
    size = np.clip(whole * random.uniform(*_CROPS), least, whole).astype(int)
    y, x = random.integers(whole - size + 1)
    return planes[:, y : y + size[0], x : x + size[1]]


def other_views(
    planes: Array, deviations: Array, least: int, random: np.random.Generator
) -> list[Array]:
    """Three views, of at least `least` pixels a side: relit; zoomed; and cropped and relit.

    `deviations` are those of the channels over the whole archive.
    """
    padded = np.pad(planes, [(0, 0), (1, 1), (1, 1)], "edge")
    views = [
        _relit(_refocused(padded, random.uniform(-1.5, 1)), deviations, random),
        _zoomed(planes, least, random),
        _relit(_cropped(planes, least, random), deviations, random),
    ]
    return [np.ascontiguousarray(view) for view in views]
