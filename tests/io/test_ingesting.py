import numpy as np
import pytest
import zarr

import qfl_dask as qfl
from tests.support import GRID, write_tiff

CUBE = np.random.default_rng(0).integers(0, 999, (30, 20, 5), np.uint16)


def test_images_go_into_a_store_and_a_bad_one_is_listed(own_folder, images, tmp_path):
    (own_folder / "zzz.tif").write_text("no image")
    summary = qfl.ingest(own_folder, store := tmp_path / "images.zarr")
    assert (summary.n_rows, len(summary.problems)) == (len(images) + 1, 1)
    np.testing.assert_array_equal(qfl.open_images(store)[:-1], images)


def test_a_copy_of_a_store_keeps_its_footprints_and_is_made_once(tmp_path):
    for name in "ab":
        write_tiff(tmp_path / f"tiles/x/{name}.tif", CUBE, **GRID)
    qfl.ingest(tmp_path / "tiles", first := tmp_path / "a.zarr")
    assert [qfl.ingest(first, tmp_path / "b.zarr").n_new for _ in range(2)] == [2, None]
    footprints = [zarr.open_array(tmp_path / f"{name}.zarr/footprint")[:] for name in "ab"]
    np.testing.assert_array_equal(*footprints)


def test_a_raster_goes_in_as_a_path_or_as_a_cube(tmp_path):
    write_tiff(path := tmp_path / "cube.tif", CUBE, **GRID)
    for _ in range(2):  # the second finds it finished
        qfl.ingest(path, tmp_path / "all.zarr")
    qfl.ingest(qfl.open_raster(path, bands=[2, 4]), tmp_path / "some.zarr")
    whole, some = (qfl.open_raster(tmp_path / name) for name in ("all.zarr", "some.zarr"))
    np.testing.assert_array_equal(whole, np.moveaxis(CUBE, 2, 0))
    np.testing.assert_array_equal(some, whole[[1, 3]])
    assert some.rio.crs == GRID["crs"]
    with pytest.raises(qfl.InputError, match="`overwrite=True`"):
        qfl.ingest(whole, tmp_path / "some.zarr")
    with pytest.raises(qfl.InputError, match="also an input"):
        qfl.ingest(whole[:1], tmp_path / "all.zarr", overwrite=True)


def test_an_array_of_images_is_refused(images, tmp_path):
    with pytest.raises(qfl.InputError, match="paths of images"):
        qfl.ingest(images, tmp_path / "images.zarr")
