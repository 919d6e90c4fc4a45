import numpy as np
import pytest
from scipy import ndimage

from qfl_dask.kernels.edge_smoothing import SCALES, STRENGTHS, smoothed_scales

WHOLE = slice(0, 40), slice(0, 50)
NOISE = np.random.default_rng(0).normal(size=(2, 40, 50)).round(2)


def smoothed(planes, core=WHOLE):
    levels = np.rint(100 * planes + 32767).astype(np.uint16)
    return smoothed_scales(levels, np.full(len(planes), 0.01), STRENGTHS, core)


def unit_links(planes, axis):
    """The weight from each pixel to the next along an axis, by the formula, and 0 at the end."""
    jumps, pairs = np.zeros((2, 2, *planes.shape[1:]))
    for way, inner in enumerate((np.s_[:-1], np.s_[:, :-1])):
        jumps[way][inner] = np.linalg.norm(np.diff(planes[:8], axis=way + 1), axis=0)
        pairs[way][inner] = 1
    nearby = (ndimage.correlate(x.sum(0), np.ones((9, 9)), mode="constant") for x in (jumps, pairs))
    usual = 0.9 * next(nearby) / next(nearby)
    return np.exp(-np.clip((jumps[axis] / usual) ** 2 - 1, 0, 4)) * pairs[axis]


def plain_scales(planes):
    """Each step is a weighted mean of three pixels. A long link is its weakest unit link."""
    links, scales = [unit_links(planes, axis) for axis in (0, 1)], []
    for steps in SCALES:
        for distance in steps:
            for axis in 1, 0:
                ahead = np.min([np.roll(links[axis], -i, axis) for i in range(distance)], axis=0)
                ahead *= STRENGTHS[distance.bit_length() - 1]
                behind = np.roll(ahead, distance, axis)
                after, before = (np.roll(planes, way * distance, axis + 1) for way in (-1, 1))
                planes = (planes + ahead * after + behind * before) / (1 + ahead + behind)
        scales.append(planes)
    return np.concatenate(scales)


@pytest.mark.parametrize(
    ("shape", "core"),
    [((2, 40, 50), WHOLE), ((5, 150, 9), np.s_[60:90, 2:7]), ((9, 1, 3), np.s_[0:1, 0:3])],
)
def test_the_scales_follow_their_formula(shape, core):
    planes = np.random.default_rng(0).normal(size=shape).round(2)
    planes[:, :, shape[2] // 2 :] += 6  # an edge, which the weights must see
    expected = plain_scales(planes)[:, *core]
    np.testing.assert_allclose(smoothed(planes, core)[: len(expected)], expected, atol=1e-4)


def test_noise_fades_and_a_road_stays():
    scene = NOISE.copy()
    scene[:, :, 24:26] += 30
    fine, middle = smoothed(scene)[[0, 2]]
    assert middle[:, :15].std() < 0.3
    assert fine[:, 24:26].mean() > 28 > 2 > fine[:, [23, 26]].mean()


def test_no_scale_keeps_a_checkerboard():
    board = np.indices((1, 40, 50)).sum(axis=0) % 2 - 0.5
    assert np.abs(smoothed(board)[:3, 8:-8, 8:-8]).max() < 0.06
