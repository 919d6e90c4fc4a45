import numpy as np

from qfl_dask.kernels import edge_smoothing
from qfl_dask.kernels.discriminants import regions_of
from qfl_dask.kernels.edge_smoothing import SCALES, smoothed_scales

WHOLE = slice(0, 40), slice(0, 50)
VALID = np.ones((40, 50), bool)
NOISE = np.random.default_rng(0).normal(size=(2, 40, 50)).astype(np.float32)


def test_each_step_is_a_weighted_mean_of_three_pixels(monkeypatch):
    found, links = [], edge_smoothing._links
    monkeypatch.setattr(edge_smoothing, "_links", lambda *x: found.append(links(*x)) or found[0])
    scales, planes = smoothed_scales(NOISE, VALID, WHOLE), NOISE.astype(float)
    for scale, steps in enumerate(SCALES):
        for distance in steps:
            for axis in 1, 0:
                ahead = found[0][distance][axis]
                behind = np.roll(ahead, distance, axis)
                others = (np.roll(planes, way * distance, axis + 1) for way in (-1, 1))
                planes = (planes + ahead * next(others) + behind * next(others)) / (
                    1 + ahead + behind
                )
        np.testing.assert_allclose(scales[2 * scale :][:2], planes, atol=1e-5)


def test_noise_fades_and_a_road_stays():
    scene = NOISE.copy()
    scene[:, :, 24:26] += 30
    fine, middle = smoothed_scales(scene, VALID, WHOLE)[[0, 2]]
    assert middle[:, :15].std() < 0.3
    assert fine[:, 24:26].mean() > 28 > 2 > fine[:, [23, 26]].mean()


def test_regions_join_by_touch_or_by_shape_and_never_across_classes():
    positions = np.array([[0, 0], [1, 1], [1, 2], [5, 0], [9, 9], [0, 9], [1, 0]])
    regions = regions_of(
        positions, np.array([0, 0, 1, 0, 0, 0, 1]), np.array([0, 0, 0, 7, 7, 0, 0])
    )
    assert regions.tolist() == [0, 0, 1, 2, 2, 3, 4]
