from pathlib import Path

import numpy as np
import pytest

import qfl_dask as qfl
from qfl_dask.io.gdal import read_with
from tests.support import GRID, fields, ground_box, small_recipe, write_shapes, write_tiff

CUBE, TRUTH, LABELS = fields(bands=3)
HDF4 = b"\x0e\x03\x13\x01" + bytes(500)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tif", None, "does not exist"),
        ("a.hdf", HDF4, "is HDF4.*gdal_translate"),
        ("a.h5", HDF4, "is HDF4.*gdal_translate"),
        ("a.ecw", b"e\x02\x01\x02" * 200, "not .*(a raster|format)"),
        ("a.tif", b"", "truncated or damaged"),
        ("a.tif", b"II*\0\x08\0\0\0\x10", "truncated or damaged"),
    ],
)
def test_the_cause_is_named_and_nothing_is_to_be_removed(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(qfl.InputError, match=cause) as error:
        qfl.open_raster(tmp_path / name).compute()
    said = str(error.value).replace(str(tmp_path), "")
    assert "remove" not in said
    assert ("damaged" in said) == ("damaged" in cause)


def test_a_file_that_vanishes_is_not_called_damaged(tmp_path):
    with pytest.raises(qfl.InputError, match=r"gone\.tif does not exist\.$"):
        read_with(str(tmp_path / "gone.tif"), print)


def test_a_path_may_have_an_exclamation_mark(tmp_path):
    root = Path(tmp_path, "new!", "a!b")
    cube = write_tiff(tmp_path / "cube.tif", CUBE, **GRID)
    boxes = [ground_box(0, 0, 15, 13), ground_box(0, 13, 15, 26), ground_box(0, 26, 15, 39)]
    labels = write_shapes(tmp_path / "l.gpkg", boxes, **{"class": [3, 7, 300]})
    root.mkdir(parents=True)
    model = small_recipe().fit(cube.rename(root / "c!.tif"), labels.rename(root / "l!.gpkg"))
    for name in "m!.tif", "m!.zarr":
        qfl.predict(model, root / "c!.tif", root / name, max_novelty=np.inf)
        assert (qfl.open_raster(root / name)[0].values == TRUTH).mean() > 0.8
