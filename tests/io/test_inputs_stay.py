"""No output replaces an input, whatever its kind, and even with `overwrite`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil

import qfl_dask as qfl
from tests.support import (
    GRID,
    contents_of,
    fields,
    ground_box,
    small_recipe,
    write_shapes,
    write_tiff,
)

CUBE, TRUTH, LABELS = fields(bands=3)


@pytest.fixture(scope="module")
def made(tmp_path_factory, folder, classifier):
    root = tmp_path_factory.mktemp("inputs")
    for name in "cube.tif", "a.confidence.tif":
        write_tiff(root / name, CUBE, **GRID)
    rasterio.shutil.copy(root / "cube.tif", root / "cube.vrt", "VRT")
    write_tiff(root / "labels.tif", LABELS[..., None], nodata=0, **GRID)
    write_tiff(root / "mask.tif", np.zeros_like(LABELS)[..., None], **GRID)
    boxes = [ground_box(0, 0, 9, 9), ground_box(0, 14, 9, 23)]
    write_shapes(root / "fields.geojson", boxes, **{"class": [3, 7]}).rename(root / "fields.json")
    (root / "points.csv").write_text("x,y,class\n500045,3999955,3\n500495,3999955,7\n")
    (root / "list.csv").write_text("raster,mask\ncube.tif,mask.tif\n")
    small_recipe().fit(CUBE, LABELS).save(root / "pixels")
    qfl.predict(root / "pixels", root / "cube.tif", root / "map.tif")
    classifier.save(root / "scenes")
    shutil.copytree(folder, root / "images")
    for name in "q.png", "images/rows/r.png":
        rasterio.shutil.copy(root / "images/rows/rows0.tif", root / name, "PNG")
    (root / "images.csv").write_text("file\nq.png\n")
    classifier.features_.transform_to(root / "images", root / "f.zarr")
    return root


@pytest.fixture
def here(made, tmp_path, qfl_command):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True, symlinks=True)
    Path("link.tif").symlink_to("cube.tif")
    before = contents_of(tmp_path)
    yield
    assert contents_of(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "predict pixels cube.tif -o link.tif",
        "predict pixels cube.vrt -o cube.tif",
        "predict pixels cube.tif --mask mask.tif --mask-values 1 -o mask.tif",
        "predict pixels list.csv --mask-values 1 -o mask.tif",
        "predict pixels a.confidence.tif --confidence -o a.tif",
        "predict pixels cube.tif -o .",
        "predict scenes images.csv -o images.csv",
        "pixels features pixels cube.tif --labels points.csv -o points.csv",
        "assess map.tif --labels fields.json --json fields.json",
        "info q.png --picture q.png",
        "scenes search f.zarr q.png --sheet q.png",
        "scenes train images --codebook scenes -o scenes",
        "suggest pixels cube.tif --labels points.csv -o points.csv",
    ],
)
def test_a_command_refuses_to_replace_its_input(qfl_command, here, command):
    with pytest.raises(SystemExit, match="is also an input, so it stays"):
        qfl_command(command, "--overwrite")


def test_a_sheet_does_not_replace_an_image_of_the_archive(qfl_command, made):
    with pytest.raises(SystemExit, match="is also an input, so it stays"):
        qfl_command(
            "scenes search",
            made / "f.zarr",
            made / "q.png",
            "--overwrite --sheet",
            made / "images/rows/r.png",
        )


def test_a_lazy_result_remembers_the_files_behind_it(here):
    cube = qfl.open_raster("cube.vrt", mask="mask.tif", mask_values=[1])
    classes = qfl.load("pixels").predict(cube * 1)
    for path in "cube.tif", "mask.tif":
        with pytest.raises(qfl.InputError, match=f"{path} is also an input"):
            qfl.write_map(classes, path, overwrite=True)


def test_an_output_that_was_looked_at_earlier_is_still_replaced(made, tmp_path):
    path = shutil.copy(made / "map.tif", tmp_path)
    earlier = qfl.open_raster(path)
    assert qfl.predict(
        made / "pixels", made / "cube.tif", path, min_confidence=0.9, overwrite=True
    ).written
    assert earlier.shape == (1, *TRUTH.shape)
