import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import morphology

from qfl_dask.jobs.tiling import Tiling
from qfl_dask.kernels.morphology import TOP
from qfl_dask.kernels.morphology.profiles import profile, rims
from qfl_dask.kernels.morphology.reconstruction import FloodedGroup


def scikit_image_profile(plane, radii, by_reconstruction):
    """Nodata lies outside the image: no disk sees it, and no flood crosses it."""
    valid, features = plane > 0, [plane]
    for image, back in (plane, np.asarray), (~plane * valid, np.invert):
        for disk in map(morphology.disk, radii):
            eroded = morphology.erosion(np.where(valid, image, TOP), disk, mode="ignore") * valid
            if by_reconstruction:
                features.append(back(morphology.reconstruction(eroded, image).astype(np.uint16)))
            else:
                features.append(back(morphology.dilation(eroded, disk, mode="ignore")))
    return np.stack(features)


def tiled_profile(plane, radii, by_reconstruction, size):
    tiling, halo = Tiling(*plane.shape, size), radii[-1] * (1 if by_reconstruction else 2)
    tiles = list(tiling)
    windows = [
        (plane[None, *(slice(max(a, 0), b) for a, b in tile.grown(halo))], radii, tile.core(halo))
        for tile in tiles
    ]
    ways = zip(*(rims(*window) for window in windows), strict=True)
    settled = zip(*(FloodedGroup(way, tiling.n_columns).settle(None) for way in ways), strict=True)
    result = np.empty((2 * len(radii) + 1, *plane.shape), np.uint16)
    for tile, window, borders in zip(tiles, windows, settled, strict=True):
        result[:, slice(*tile.y), slice(*tile.x)] = profile(
            *window, by_reconstruction, False, borders
        )
    return result


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10_000),
    n_levels=st.sampled_from([2, 5, 300, TOP - 1]),
    blur=st.sampled_from([0, 1, 3]),
    holes=st.sampled_from([0, 0, 0.3]),
    radii=st.lists(st.integers(1, 7), min_size=1, max_size=3, unique=True).map(sorted),
    by_reconstruction=st.booleans(),
    size=st.integers(3, 50),
)
def test_profile_is_scikit_images_for_any_tiling(
    seed, n_levels, blur, holes, radii, by_reconstruction, size
):
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.random(random.integers(2, 45, 2)), blur)
    plane = (1 + (field - field.min()) / np.ptp(field) * (n_levels - 1)).round().astype(np.uint16)
    valid = random.random(plane.shape) >= holes
    expected = scikit_image_profile(plane * valid, radii, by_reconstruction)
    found = tiled_profile(plane * valid, radii, by_reconstruction, size)
    np.testing.assert_array_equal(found[:, valid], expected[:, valid])


@pytest.mark.parametrize("by_reconstruction", [False, True])
def test_more_radii_and_pixels_than_a_vector_holds(by_reconstruction):
    field = ndimage.gaussian_filter(np.random.default_rng(0).random((24, 150)), 2)
    plane, radii = (field * 60_000).astype(np.uint16), list(range(1, 35))
    found = tiled_profile(plane, radii, by_reconstruction, 140)
    expected = scikit_image_profile(plane, [2, 33], by_reconstruction)
    np.testing.assert_array_equal(found[[0, 2, 33, 36, 67]], expected)


def test_reconstruction_follows_a_thread_through_every_tile():
    plane = np.ones((41, 40), np.uint16)
    plane[:7, :7] = plane[8::2] = plane[7::4, 0] = plane[9::4, -1] = 9
    np.testing.assert_array_equal(tiled_profile(plane, [3], True, size=4)[1], plane)
    plane[7, 0] = 1
    assert (tiled_profile(plane, [3], True, size=4)[1, 8:] == 1).all()


def test_the_differential_profile_is_the_size_of_each_step():
    field = ndimage.gaussian_filter(np.random.default_rng(1).random((30, 40)), 1.5)
    plane, radii = (field * 60_000).astype(np.uint16), [1, 2, 5]
    levels = scikit_image_profile(plane, radii, by_reconstruction=True).astype(int)
    expected = [plane, *-np.diff(levels[:4], axis=0), *np.diff(levels[[0, 4, 5, 6]], axis=0)]
    found = profile(plane[None], radii, np.s_[0:30, 0:40], True, differential=True)
    np.testing.assert_array_equal(found, expected)
