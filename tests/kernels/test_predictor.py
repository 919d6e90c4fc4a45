import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qfl_dask.kernels.forest import Forest
from qfl_dask.kernels.predictor import Predictor, count_votes, member_choices
from tests.kernels.test_random_trees import grown, plain_choices


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 45))
def test_trees_vote_as_plain_ones_do_on_planes_of_any_shape(height, width, n_trees):
    random = np.random.default_rng([height, width])
    rotations = [random.integers(-2, 3, (7, 5)) * (random.random(5) < 0.7) for _ in range(n_trees)]
    table = random.integers(0, 20, (60, 5))
    trees = [grown(table @ x.T, random.integers(0, 4, 60)) for x in rotations]
    predictor = Predictor.of(Forest.of(np.zeros(5), rotations, trees))
    planes = random.integers(0, 20, (5, height, width)).astype(np.float32)
    flat = planes.reshape(5, -1)
    expected = np.array(
        [plain_choices(x, (y @ flat).T) for x, y in zip(trees, rotations, strict=True)]
    )
    np.testing.assert_array_equal(member_choices(predictor, flat), expected)
    votes = count_votes(predictor, 4, planes[:2], planes[2:].astype(np.uint16))
    np.testing.assert_array_equal(votes.reshape(4, -1), [sum(expected == x) for x in range(4)])
