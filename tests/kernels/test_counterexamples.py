import numpy as np

from qfl_dask.kernels.counterexamples import Counterexamples

IS_OWN = np.array([True, False])


def found_for(sizes, spectra, are_scattered=False):
    """Column 0 is a noisy spectrum, and column 1, the surroundings, gives the class away."""
    random, targets = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    table = np.column_stack([random.normal(np.take(spectra, targets)), targets]).astype("f4")
    rows = np.arange(len(table))
    regions = rows if are_scattered else 2 * targets + rows % 2
    found = Counterexamples.find(table, IS_OWN, targets, regions, np.array(sizes), random)
    by_class = np.split(rows, np.cumsum(sizes)[:-1])
    return found.added_to(table, targets, by_class, random)


def test_a_small_class_lends_its_surroundings_to_pixels_that_are_plainly_not_of_it():
    rows, targets = found_for([100, 100, 10], [0, 30, 60])
    made_up = rows[:, 1] != targets
    assert 80 < made_up.sum() <= 135
    assert set(rows[made_up, 1]) == {2}
    assert np.abs(rows[:, 0] - 30 * targets).max() < 5
    assert np.all(np.diff(targets) >= 0)


def test_classes_of_one_size_and_scattered_labels_get_none():
    assert len(found_for([100, 100, 10], [0, 30, 60], are_scattered=True)[0]) == 210
    assert len(found_for([50, 50, 50], [0, 30, 60])[0]) == 150


def test_many_small_classes_at_most_double_the_rows():
    assert 1000 < len(found_for([500, *[3] * 60], 30 * np.arange(61))[0]) <= 2 * 680
