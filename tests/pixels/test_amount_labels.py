import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from affine import Affine

import qfl_dask as qfl
from qfl_dask import InputError
from qfl_dask.io.rasters.grids import Grid


def placed(values, size=10):
    """A raster whose top left corner is at (0, 40)."""
    array = xr.DataArray(values, dims=("band", "y", "x")[-np.ndim(values) :])
    return Grid("EPSG:32633", Affine(size, 0, 0, 0, -size, 40), *array.shape[-2:]).attach(array)


CUBE = placed(np.random.default_rng(0).random((3, 4, 4)))


def shapes(geometries, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(geometries), crs=32633)


def opened(source, **options):
    return qfl.open_amounts(source, like=CUBE, **options).values


def test_zero_is_an_amount_and_a_marker_is_not():
    amounts = np.arange(16, dtype=np.int16).reshape(4, 4)
    np.testing.assert_array_equal(opened(amounts), amounts)
    np.testing.assert_array_equal(opened(amounts, unlabelled=15)[3], [12, 13, 14, np.nan])


def test_a_finer_raster_is_averaged():
    fine = np.random.default_rng(1).random((8, 8))
    np.testing.assert_allclose(opened(placed(fine, 5)), fine.reshape(4, 2, 4, 2).mean(axis=(1, 3)))


def test_points_in_one_pixel_give_their_mean():
    points = shapes(shapely.points([(1, 39), (8, 32), (15, 35)]), id=[1, 2, 3], agb=[1, 2.5, -0.0])
    np.testing.assert_array_equal(opened(points)[0], [1.75, 0, np.nan, np.nan])


def test_polygons_that_disagree_leave_a_pixel_unknown():
    stands = shapes([shapely.box(0, 30, 20, 40), shapely.box(10, 30, 30, 40)], height=[7.5, 9])
    np.testing.assert_array_equal(opened(stands)[0], [7.5, np.nan, 9, np.nan])


def test_sources_add_up():
    first, second = (shapes([shapely.Point(x, 35)], a=[x / 10], b=[x]) for x in (5, 25))
    found = opened([first, second], field="b, a")[:, 0]
    np.testing.assert_array_equal(found, [[5, np.nan, 25, np.nan], [0.5, np.nan, 2.5, np.nan]])


def test_a_table_may_have_decimal_commas_and_blanks(tmp_path):
    (file := tmp_path / "plots.csv").write_text("row;col;cover\n0;0;0,25\n0;1;NA\n0;2;1\n")
    np.testing.assert_array_equal(opened(file)[0], [0.25, np.nan, 1, np.nan])
    file.write_text("row;col;cover\n0;0;0,25\n0;1;12 m\n0;2;1\n")
    with pytest.raises(InputError, match="'12 m' for cover"):
        opened(file)


@pytest.mark.parametrize("cells", [["950", "1,250"], ["9,5", "1.250"]])
def test_a_mark_that_may_part_thousands_is_refused(cells):
    with pytest.raises(InputError, match="thousands separator"):
        opened(pd.DataFrame({"row": 0, "col": [0, 1], "amount": cells}))


def test_columns_that_sum_to_a_whole_are_all_taken_and_others_must_be_named():
    table = pd.DataFrame({"row": [0, 1], "col": [0, 0], "tree": [30, 80], "grass": [70, 20]})
    assert qfl.open_amounts(table, like=CUBE)["quantity"].values.tolist() == ["tree", "grass"]
    with pytest.raises(InputError, match="numbers in tree, grass"):
        opened(table.assign(grass=[1, 2]))


def test_class_polygons_give_the_share_of_each_class():
    boxes = shapely.box(0, 30, 12.5, 40), shapely.box(12.5, 30, 25, 40)
    found = qfl.open_amounts(shapes(boxes, cover=["roof", "tree"]), like=CUBE)
    assert found["quantity"].values.tolist() == ["roof", "tree"]
    expected = [[1, 0.25, np.nan, np.nan], [0, 0.75, np.nan, np.nan]]
    np.testing.assert_array_equal(found.values[:, 0], expected)


@pytest.mark.parametrize("is_placed", [True, False])
def test_a_finer_raster_of_classes_gives_exact_shares(is_placed, caplog):
    classes = np.random.default_rng(2).integers(1, 4, (12, 12))
    fine, cube = (placed(classes, 10 / 3), CUBE) if is_placed else (classes, CUBE.values)
    expected = [(classes == x).reshape(4, 3, 4, 3).mean(axis=(1, 3)) for x in (1, 2, 3)]
    np.testing.assert_allclose(qfl.open_amounts(fine, like=cube), expected)
    assert "taken as classes" in caplog.text


def test_a_finer_raster_of_few_numbers_can_be_averaged_instead():
    heights = placed(np.tile([[1, 2], [3, 6]], (4, 4)), 5)
    np.testing.assert_array_equal(opened(heights, fractions=False), np.full((4, 4), 3))


def test_points_of_classes_give_no_fractions():
    with pytest.raises(InputError, match="not from points"):
        opened(shapes(shapely.points([(5, 5), (15, 5)]), cover=["roof", "tree"]))


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("values", [[0.25, 0.5, 0.25, 1], [12.3, 45.6, 8.1, 130.9, 77.4, 0]])
def test_amounts_that_are_read_as_classes_get_a_hint(values, as_text):
    table = pd.DataFrame({"row": 0, "col": np.arange(len(values)) % 4, "label": values})
    with pytest.raises(InputError, match="`quantity=True`"):
        qfl.open_labels(table.astype(str) if as_text else table, like=CUBE)


def test_a_raster_of_amounts_that_is_read_as_classes_gets_a_hint():
    with pytest.raises(InputError, match="`quantity=True`"):
        qfl.PixelClassifier().fit(CUBE, CUBE[0])


def test_decimal_codes_are_classes():
    table = pd.DataFrame({"row": [0, 0, 0, 0, 1], "col": [0, 1, 2, 3, 0]})
    labels = qfl.open_labels(table.assign(label=[1.1, 1.2, 2.1, 3.1, 3.2]), like=CUBE)
    assert list(labels.attrs["class_names"].values()) == ["1.1", "1.2", "2.1", "3.1", "3.2"]
