import numpy as np
import pytest

import qfl_dask as qfl
from qfl_dask.io.labels.opening import as_examples
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

CUBE = fields(bands=3)[0]
BOXES = [ground_box(1, 1, 10, 8), ground_box(1, 15, 10, 22)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiff(tmp_path / "rasters/a.tif", CUBE, **GRID)
    write_tiff(tmp_path / "rasters/b.tif", CUBE + 1, **GRID)
    write_tiff(tmp_path / "cloud.tif", np.eye(45, 50, dtype="u1")[..., None], **GRID)
    write_shapes(tmp_path / "a.gpkg", BOXES, crop=[1, 2], other=[5, 6])
    write_shapes(tmp_path / "b.gpkg", BOXES, crop=[3, 4], other=[7, 8])
    rows = "raster,mask,labels\nrasters/a.tif,cloud.tif,a.gpkg\nrasters/b.tif,,b.gpkg\n"
    (tmp_path / "list.csv").write_text(rows)


pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("source", ["rasters", "rasters/*.tif", ["rasters/a.tif", "rasters/b.tif"]])
def test_each_raster_is_read_in_the_same_way(source):
    first, second = qfl.open_rasters(source, bands=[3], scale=2)
    np.testing.assert_array_equal(first[0], 2 * CUBE[..., 2])
    np.testing.assert_array_equal(second[0], 2 * CUBE[..., 2] + 2)


def test_a_manifest_masks_only_the_rasters_that_have_a_mask():
    rasters = qfl.open_rasters("list.csv", mask_values=[1])
    assert [int(cube[0].isnull().sum()) for cube in rasters] == [45, 0]


def test_labels_come_from_the_manifest_unless_others_are_given():
    def classes(*arguments, **options):
        return [labels.attrs["classes"] for _, labels in as_examples(*arguments, **options)]

    rasters = qfl.open_rasters("list.csv", mask_values=[1], label_options={"field": "crop"})
    assert classes(rasters, field=None) == [[1, 2], [3, 4]]
    assert classes(rasters, field="other") == [[5, 6], [7, 8]]
    assert classes(rasters, "b.gpkg") == [[3, 4], [3, 4]]
    assert classes("rasters", ["b.gpkg", "a.gpkg"], field="crop") == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qfl.open_rasters([]), "at least one"),
        (lambda: qfl.open_rasters("rasters").only(), "2 scenes, and one is needed"),
        (lambda: qfl.open_rasters("rasters", stack=True), "is a folder"),
        (lambda: qfl.open_rasters("rasters", mask_bits=[1]), "need a mask"),
        (lambda: qfl.open_rasters("list.csv", labels="a.gpkg"), "leave out `labels`"),
        (lambda: qfl.open_rasters("rasters", mask=CUBE), "Paths of files are needed"),
        (lambda: as_examples("rasters"), r"a\.tif has no labels"),
    ],
)
def test_a_list_that_does_not_add_up_is_refused(call, message):
    with pytest.raises(qfl.InputError, match=message):
        call()


def test_a_glob_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "rasters"))
    assert len(qfl.open_rasters("~/*.tif")) == 2


def test_a_map_never_replaces_an_input_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "rasters"))
    rasters = qfl.open_rasters("~/a.tif", labels="a.gpkg", label_options={"field": "crop"})
    model = qfl.PixelClassifier().fit(rasters)
    with pytest.raises(qfl.InputError, match="is also an input"):
        qfl.predict(model, rasters, "~/a.tif", overwrite=True)


def test_an_empty_list_of_bands_is_refused():
    with pytest.raises(qfl.InputError, match="at least one raster"):
        qfl.open_raster([])
