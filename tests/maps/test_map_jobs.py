from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine
from rasterio.features import rasterize, sieve

import qfl_dask as qfl
from qfl_dask.io.outputs.overviews import halved
from qfl_dask.maps import sieving
from qfl_dask.pixels.mapping import TileMapper
from tests.maps.support import in_tiles_of, speckled, write_classes
from tests.support import CLASSES, GRID, fields, texture, write_tiff

CUBE, _, LABELS = fields(60, 270, 4)
CUBE = (CUBE + np.random.default_rng(0).normal(0, 900, CUBE.shape)).astype("i2")


@pytest.fixture(scope="module")
def model():
    return qfl.PixelClassifier().fit(CUBE, LABELS)


@pytest.fixture
def scene(qfl_command, model):
    model.save("model.qfl")
    return write_tiff(Path("cube.tif"), CUBE, **GRID)


def pixels(path):
    with rasterio.open(path) as file:
        return file.read()


def burnt(path, like):
    with rasterio.open(like) as file:
        found = gpd.read_file(path, layer=0)
        pairs = zip(found.geometry, found["class"], strict=True)
        return rasterize(pairs, file.shape, transform=file.transform)


def test_min_pixels_sieves_the_map_and_runs_the_model_once(qfl_command, scene, monkeypatch):
    qfl_command("predict model.qfl cube.tif --confidence --probabilities -o plain.tif")
    calls, call = [], TileMapper.__call__
    monkeypatch.setattr(TileMapper, "__call__", lambda *x: calls.append(1) or call(*x))
    with in_tiles_of(100):
        qfl_command(
            "predict model.qfl cube.tif --confidence --probabilities --min-pixels 30 -o a.tif"
        )
    [plain], [found] = pixels("plain.tif"), pixels("a.tif")
    assert np.any(found != plain)
    np.testing.assert_array_equal(found, sieve(plain, 30))
    for layer in "confidence", "probability":
        np.testing.assert_array_equal(pixels(f"a.{layer}.tif"), pixels(f"plain.{layer}.tif"))
    assert len(calls) == 2


def test_polygons_are_of_the_sieved_map_and_are_finished_once(qfl_command, scene, where):
    Path("legend.csv").write_text("class,code,name\n3,1,water\n7,2,wood\n300,2,wood\n")
    command = f"predict model.qfl cube.tif --legend legend.csv --nodata -9999 {where} --min-pixels"
    qfl_command(command, "9 -o map.tif")
    qfl_command(command, "9 -o map.gpkg")
    np.testing.assert_array_equal(burnt("map.gpkg", "map.tif"), pixels("map.tif")[0])
    assert {"water", "wood"} <= set(gpd.read_file("map.gpkg", layer=0)["name"])
    assert "already finished" in qfl_command(command, "9 -o map.gpkg").out
    with pytest.raises(SystemExit, match="another setting"):
        qfl_command(command, "10 -o map.gpkg")


def test_windows_are_sieved_and_outlined_by_their_cells(tmp_path, classifier):
    random, kinds = np.random.default_rng(0), np.zeros((4, 5), int)
    kinds[:, 3:], kinds[1, 1] = 1, 2
    image = np.vstack([np.hstack([texture(CLASSES[x], random) for x in row]) for row in kinds])
    write_tiff(tmp_path / "a.tif", image, **GRID)
    qfl.predict(classifier, tmp_path / "a.tif", tmp_path / "a.gpkg", window=24, min_pixels=2)
    found = gpd.read_file(tmp_path / "a.gpkg", layer=0).set_index("name")["area"]
    assert found.to_dict() == {CLASSES[0]: 12 * 720**2, CLASSES[1]: 8 * 720**2}


def test_the_map_of_a_mosaic_is_that_of_the_merged_raster(qfl_command, scene):
    for top, left in (0, 0), (0, 135), (30, 0), (30, 135):
        place = GRID | {"transform": GRID["transform"] @ Affine.translation(left, top)}
        write_tiff(Path(f"tiles/{top}-{left}.tif"), CUBE[top:, left:][:30, :135], **place)
    qfl_command("predict model.qfl cube.tif --confidence -o whole.tif")
    qfl_command("predict model.qfl tiles --confidence --mosaic -o map.tif")
    for layer in "tif", "confidence.tif":
        np.testing.assert_array_equal(pixels(f"map.{layer}"), pixels(f"whole.{layer}"))
    assert (
        "already finished"
        in qfl_command("predict model.qfl tiles --confidence --mosaic -o map.tif").out
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--confidence -o a.gpkg", "no place for the confidence"),
        ("--mosaic -o maps", "A mosaic is one map"),
        ("--min-pixels 0 -o a.tif", "--min-pixels must be from 1"),
    ],
)
def test_a_map_that_cannot_be_finished_so_is_refused(qfl_command, scene, arguments, message):
    with pytest.raises(SystemExit, match=message):
        qfl_command("predict model.qfl cube.tif", arguments)


def test_a_map_that_is_read_sieved_and_written_keeps_its_legend(qfl_command, scene):
    qfl_command("predict model.qfl cube.tif -o map.tif")
    qfl.write_map(qfl.sieve("map.tif", 5), "sieved.tif")
    with rasterio.open("map.tif") as before, rasterio.open("sieved.tif") as after:
        assert (after.profile, after.colormap(1)) == (before.profile, before.colormap(1))


def test_a_map_that_opens_with_nan_is_written_as_it_was(tmp_path):
    path = write_classes(tmp_path / "a.tif", speckled(0), nodata=2)
    qfl.write_map(qfl.open_raster(path)[0], tmp_path / "b.tif")
    with rasterio.open(tmp_path / "b.tif") as file:
        assert (file.dtypes, file.nodata) == (("uint8",), 2)
        np.testing.assert_array_equal(file.read(1), speckled(0))


def test_an_overview_has_the_commonest_class_that_is_not_nodata(tmp_path):
    classes = np.array([[1, 2, 0, 0, 0, 0, 7], [2, 3, 0, 9, 0, 0, 7], [4, 4, 5, 5, 6, 6, 8]], "u1")
    assert halved(classes, 0).tolist() == [[2, 9, 0, 7], [4, 5, 6, 8]]
    large = speckled(1, 1100, 601)
    qfl.write_map(write_classes(tmp_path / "a.tif", large), tmp_path / "b.tif")
    with rasterio.open(tmp_path / "b.tif", overview_level=1) as file:
        np.testing.assert_array_equal(file.read(1), halved(halved(large, 0), 0))
    assert sorted(x.name for x in tmp_path.iterdir()) == ["a.tif", "b.tif"]


@pytest.mark.parametrize("name", ["map.zarr", "map.gpkg"])
def test_a_job_that_stops_while_sieving_resumes_without_the_model(model, scene, monkeypatch, name):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(sieving, "_settle", stop)
        qfl.predict(model, scene, name, min_pixels=9)
    assert not Path(name).exists()
    expected = pd.Series(qfl.sieve(model.predict(scene), 9).values.ravel()).value_counts()
    monkeypatch.setattr(TileMapper, "__call__", stop)
    qfl.predict(model, scene, name, min_pixels=9)
    if name == "map.gpkg":
        found = gpd.read_file(name, layer=0).groupby("class")["area"].sum() / 30**2
    else:
        found = qfl.areas(name).set_index("code")["pixels"]
    assert found.to_dict() == expected.to_dict()


def test_windows_reach_across_the_tiles_of_a_mosaic(tmp_path, classifier):
    image = texture("rows", np.random.default_rng(0), 24, 48)
    for left, right in (0, 30), (30, 48):
        place = GRID | {"transform": GRID["transform"] @ Affine.translation(left, 0)}
        write_tiff(tmp_path / f"tiles/{left}.tif", image[:, left:right], **place)
    qfl.predict(classifier, tmp_path / "tiles", tmp_path / "a.tif", window=24, mosaic=True)
    assert pixels(tmp_path / "a.tif").tolist() == [[[CLASSES.index("rows") + 1] * 2]]
