import json

import pytest

import qfl_dask as qfl
from tests.support import GRID, fields, write_tiff


def test_info_describes_saves_and_draws_a_raster(tmp_path):
    path = write_tiff(tmp_path / "cube.tif", fields()[0], **GRID)
    files = {"json_file": tmp_path / "a.json", "picture": tmp_path / "a.png"}
    found = qfl.info(path, bands=[1, 2], **files)
    assert (found["kind"], found["bands"], found["crs"]) == ("raster", 2, GRID["crs"])
    assert json.loads(files["json_file"].read_text()) == found
    assert files["picture"].read_bytes().startswith(b"\x89PNG")
    with pytest.raises(qfl.InputError, match="exists"):
        qfl.info(path, **files)
    assert qfl.info([path, path], stack=True, overwrite=True, **files)["bands"] == 24


def test_info_describes_a_model_by_its_summary(classifier, tmp_path):
    classifier.save(tmp_path / "a.qfl")
    found = qfl.info(tmp_path / "a.qfl")
    assert (found["kind"], found["classes"]) == ("scene model", classifier.summary()["classes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data_set": "pavia"}, "data_set must be one of"),
        ({"data_set": "salinas"}, "Name the folder"),
        ({"data_set": "indian-pines", "only": "figures"}, "only must be one of"),
        ({"data_set": "indian-pines", "repeats": 0}, "repeats must be from 1"),
        ({"data_set": "indian-pines", "n_words": 9}, "`n_words` and `n_patches` are for images"),
        ({"data_set": "stl10", "folder": ".", "profile": "plain"}, "`profile` is for cubes"),
    ],
)
def test_an_experiment_refuses_options_that_are_not_its_own(arguments, message):
    with pytest.raises(qfl.InputError, match=message):
        qfl.reproduce_paper(**arguments)
