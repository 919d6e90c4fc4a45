import numpy as np
import pytest

from qfl_dask.kernels.morphology.levels import project_levels


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (30, 21)])
def test_levels_are_the_components_clipped_with_zero_for_nodata(shape):
    random = np.random.default_rng(0)
    block, valid = random.integers(0, 4000, (9, *shape), np.int16), random.random(shape) < 0.8
    centre, axes = random.normal(2000, 9, 9), random.normal(0, 5, (7, 9))
    plain = np.tensordot(axes, block - centre[:, None, None], 1) + 32767.5
    found = project_levels(block, valid, centre, axes)
    np.testing.assert_allclose(found, plain.clip(1, 65534) * valid, atol=1.1)
