import numpy as np
import pytest

from qfl_dask.kernels import edge_smoothing
from qfl_dask.kernels.edge_smoothing import SCALES, smoothed_scales

WHOLE = slice(0, 40), slice(0, 50)
NOISE = np.random.default_rng(0).normal(size=(2, 40, 50)).round(2)


def smoothed(planes, core=WHOLE):
    levels = np.rint(100 * planes + 32767).astype(np.uint16)
    return smoothed_scales(levels, np.full(len(planes), 0.01), core)


@pytest.mark.parametrize(
    ("shape", "core"),
    [((2, 40, 50), WHOLE), ((5, 150, 9), np.s_[60:90, 2:7]), ((9, 1, 3), np.s_[0:1, 0:3])],
)
def test_each_step_is_a_weighted_mean_of_three_pixels(monkeypatch, shape, core):
    found, links = [], edge_smoothing._links
    monkeypatch.setattr(edge_smoothing, "_links", lambda *x: found.append(links(*x)) or found[0])
    planes = np.random.default_rng(0).normal(size=shape).round(2)
    scales = smoothed(planes, core)
    for scale, steps in enumerate(SCALES):
        for distance in steps:
            for axis in 1, 0:
                ahead = found[0][distance][axis]
                behind = np.roll(ahead, distance, axis)
                others = (np.roll(planes, way * distance, axis + 1) for way in (-1, 1))
                planes = (planes + ahead * next(others) + behind * next(others)) / (
                    1 + ahead + behind
                )
        np.testing.assert_allclose(
            np.split(scales, len(planes) * np.r_[1:4])[scale], planes[:, *core], atol=1e-5
        )


def test_noise_fades_and_a_road_stays():
    scene = NOISE.copy()
    scene[:, :, 24:26] += 30
    fine, middle = smoothed(scene)[[0, 2]]
    assert middle[:, :15].std() < 0.3
    assert fine[:, 24:26].mean() > 28 > 2 > fine[:, [23, 26]].mean()
