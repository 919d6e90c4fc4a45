import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

import qfl_dask as qfl
from qfl_dask.demo import FILES
from tests.support import GRID, fields, ground_box, small_recipe, write_shapes, write_tiff

FLAGS = (
    "--preset paper --weights auto --radii 1,3,6 --trees 5 --rotation pca --profile reconstruction"
)
CUBE, TRUTH, LABELS = fields(270, 60)


@pytest.fixture
def scene(tmp_path):
    write_tiff(tmp_path / "cube.tif", CUBE, **GRID)
    write_tiff(tmp_path / "labels.tif", LABELS[..., None], **GRID)


def test_files_to_a_georeferenced_map(qfl_command, scene, where):
    qfl_command("ingest cube.tif -o cube.zarr", where)
    qfl_command("pixels train cube.zarr --labels labels.tif -o model", FLAGS, where)
    expected = small_recipe().fit(CUBE, LABELS).predict(CUBE)
    qfl_command("predict model cube.tif -o map.zarr", where)
    np.testing.assert_array_equal(qfl.open_raster("map.zarr")[0], expected)
    qfl_command("predict model cube.zarr -o map.tif", where)
    with rasterio.open("map.tif") as file:
        np.testing.assert_array_equal(file.read(1), expected)
        assert (file.crs, file.transform, file.nodata) == (GRID["crs"], GRID["transform"], 0)
        assert len({file.colormap(1)[number] for number in (0, 3, 7, 300)}) == 4


def test_evaluate_reports_the_papers_measures_and_baselines(qfl_command, scene, where):
    command = "pixels evaluate cube.tif --labels labels.tif --per-class 9 --repeats 2 --json r.json"
    assert "Baseline: position only" in qfl_command(command, FLAGS, where).out
    result = json.loads(Path("r.json").read_text())
    for measure in "overall_accuracy", "average_accuracy", "kappa", "mean_member_accuracy":
        assert result[measure]["mean"] > 0.95
    assert {"Spectrum", "concatenated", "parallel"} < result["baselines"].keys()
    assert result["training_pixels"] == {"3": 9, "7": 9, "300": 9}


def test_info_describes_rasters_and_pixel_models(qfl_command, scene):
    qfl_command("info cube.tif --json info.json")
    expected = {"height": 270, "width": 60, "bands": 12, "dtype": "int16", "crs": "EPSG:32633"}
    assert json.loads(Path("info.json").read_text()).items() >= expected.items()
    printed = qfl_command("pixels train cube.tif --labels labels.tif -o m --per-class 5", FLAGS)
    assert "from 15 pixels" in printed.out
    assert "classes: 3, 7, 300" in qfl_command("info m").out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pixels train cube.tif --labels cube.tif -o new", "cube.tif has 12 bands, but labels"),
        ("pixels train none.tif --labels labels.tif -o new", "none.tif does not exist"),
        ("pixels train cube.tif --labels labels.tif -o new --radii x", "Write --radii like"),
        ("pixels train cube.tif --labels labels.tif -o new --weights 1,2", "as many --weights"),
        ("predict model labels.tif -o new.tif", "labels.tif has 1 band.* trained on 12"),
        ("info cube.tif --json cube.tif --overwrite", "a name that ends in .json"),
        ("predict model cube.tif -o new.csv", "must end in .tif, .zarr or .gpkg"),
        ("predict model cube.tif -o cube.tif --overwrite", "cube.tif is also an input"),
    ],
)
def test_a_mistake_gets_a_short_message(qfl_command, scene, command, message):
    small_recipe().fit(CUBE, LABELS).save("model")
    with pytest.raises(SystemExit, match=message):
        qfl_command(command)


def test_the_demo_maps_polygons_and_its_advice_trains_on_more_labels(qfl_command, monkeypatch):
    printed = qfl_command("demo -o out").out
    written = {path.name for path in Path("out").iterdir()} - {"map.tif.aux.xml"}
    assert written == set(FILES)
    assert all(f"out/{name}" in printed for name in written)
    assert set(np.unique(qfl.open_raster("out/map.tif"))) - {255} == set(range(1, 17))
    saved = json.loads(Path("out/accuracy.json").read_text())
    assert saved["overall_accuracy"]["mean"] > max(0.72, saved["position_only"]["mean"])
    assert "Nothing was redone" in qfl_command("demo -o out").out
    assert qfl.run_demo("out")["overall_accuracy"] == saved["overall_accuracy"]

    monkeypatch.chdir("out")
    picked = qfl.suggest("model.qfl", "cube.tif", labels="polygons.gpkg", count=2)
    picked.assign(**{"class": "Oats"}).to_csv("next.csv", index=False)
    train, predict, assess = (line.partition("qfl ")[2] for line in printed.splitlines()[-3:])
    n_labelled = int((qfl.open_labels("polygons.gpkg", like=qfl.open_raster("cube.tif")) > 0).sum())
    assert f"from {n_labelled + 2:,} pixels" in qfl_command(train).out
    assert "Wrote new.tif" in qfl_command(predict).out
    assert "10,249 labelled pixels" in qfl_command(assess).out


def test_a_mistyped_class_is_pointed_out_and_another_spelling_renames_nothing(qfl_command):
    write_tiff(Path("cube.tif"), fields(bands=3)[0], **GRID)
    boxes = [ground_box(0, 0, 9, 9), ground_box(0, 14, 9, 23)]
    write_shapes("first.gpkg", boxes, **{"class": ["Water", "Woods"]})
    Path("next.csv").write_text("row,col,class\n20,1,woods\n22,3,Wods\n")
    printed = qfl_command("pixels train cube.tif --labels first.gpkg --labels next.csv -o m").out
    assert "Woods: 82" in printed
    assert "Is it Woods, mistyped?" in printed


def test_features_are_written_as_a_store_or_as_a_table_of_the_labels(qfl_command):
    cube, _, labels = fields(bands=3)
    write_tiff(Path("cube.tif"), cube, **GRID)
    write_tiff(Path("labels.tif"), labels[..., None], **GRID)
    qfl_command("pixels train cube.tif --labels labels.tif -o model --trees 2")
    expected = qfl.load("model").transform("cube.tif").compute()

    qfl_command(command := "pixels features model cube.tif -o features.zarr")
    assert "already finished" in qfl_command(command).out
    stored = xr.open_zarr("features.zarr", consolidated=False, decode_coords="all")["features"]
    np.testing.assert_array_equal(stored, expected)
    assert stored["feature"].values.tolist() == expected["feature"].values.tolist()
    assert stored.rio.crs == qfl.open_raster("features.zarr").rio.crs == GRID["crs"]

    qfl_command("pixels features model cube.tif --labels labels.tif -o table.csv")
    table = pd.read_csv("table.csv")
    np.testing.assert_array_equal(table["class"], labels[labels > 0])
    np.testing.assert_array_equal(table["x"], expected["x"][table["col"].to_numpy()])
    found = table[expected["feature"].values].to_numpy("f4")
    np.testing.assert_array_equal(found, expected.values[:, labels > 0].T)
    with pytest.raises(SystemExit, match=r"in \.csv with --labels"):
        qfl_command("pixels features model cube.tif --labels labels.tif -o other.zarr")
