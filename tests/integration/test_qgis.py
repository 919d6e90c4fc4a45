"""The outputs in QGIS itself, off screen: their colours, names, nodata and place."""

import json
import os
import subprocess
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest

import qfl_dask as qfl
from tests.integration.support import run
from tests.support import GRID, ground_box, write_shapes, write_tiff

pytestmark = pytest.mark.integration

PYTHON = "/usr/bin/python3"
LEGEND = {0: ["water", "#0000ff"], 20: ["forêt <old> & new", "#008000"], 30: ["sand", "#ffcc00"]}


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Its scene has stripes of water, wood and sand, ten pixels wide; nodata; and a speck."""
    asked = [PYTHON, "-I", "-c", "import qgis.core"]
    if not Path(PYTHON).exists() or subprocess.run(asked, capture_output=True).returncode:
        pytest.skip("python3-qgis is not installed")
    monkeypatch.setenv("HOME", str(tmp_path))
    classes = np.arange(30)[None].repeat(20, 0) // 10
    classes[12, 15] = 0
    cube = np.eye(3)[classes] * 1000 + np.random.default_rng(0).normal(500, 20, (20, 30, 3))
    cube[17:, :4] = -1
    write_tiff(tmp_path / "cube.tif", cube.astype("i2"), nodata=-1, **GRID)
    boxes = [ground_box(y, x, y + 3, x + 10) for y in (0, 4) for x in (0, 10, 20)]
    write_shapes(tmp_path / "labels.gpkg", boxes, label=["water", "wood", "sand"] * 2)
    rows = zip(["water", "wood", "sand"], LEGEND.items(), strict=True)
    lines = [f"{label},{code},{name},{colour}\n" for label, (code, (name, colour)) in rows]
    Path("legend.csv").write_text("".join(["class,code,name,colour\n", *lines]), "utf-8")
    return qfl.PixelClassifier([qfl.Spectrum()]).fit("cube.tif", "labels.gpkg")


def in_qgis(path, pixels):
    """What QGIS shows of a file, and at the centres of these rows and columns."""
    centres = [ground_box(y, x, y + 1, x + 1).centroid for y, x in pixels]
    places = [f"{at.x},{at.y}" for at in gpd.GeoSeries(centres, crs=GRID["crs"]).to_crs(4326)]
    settings = {name: os.environ[name] for name in ("HOME", "PATH")}
    settings |= {"QT_QPA_PLATFORM": "offscreen", "PROJ_NETWORK": "OFF"}
    return json.loads(
        run(PYTHON, Path(__file__).with_name("qgis_view.py"), path, *places, env=settings)
    )


@pytest.mark.parametrize("name", ["map.tif", "map.gpkg"])
def test_a_map_opens_with_its_colours_names_nodata_and_place(model, name):
    qfl.predict(model, "cube.tif", name, legend="legend.csv", min_pixels=4)
    water, wood, sand = (colour for _, colour in LEGEND.values())
    expected = {(0, 0): water, (9, 9): water, (9, 10): wood, (12, 15): wood, (19, 29): sand}
    expected |= {(16, 3): water, (17, 3): None, (-1, 0): None, (19, 30): None}
    found = in_qgis(name, expected)
    assert found["crs"] == GRID["crs"]
    assert {code: found["legend"][str(code)] for code in LEGEND} == LEGEND
    assert found["colours"] == list(expected.values())


def test_a_sample_and_mistakes_open_as_points_in_their_place(model, tmp_path):
    qfl.predict(model, "cube.tif", "map.tif")
    points = qfl.sample("map.tif", "sample.gpkg", count=8)
    write_shapes(tmp_path / "check.gpkg", [ground_box(8, 2, 9, 3).centroid], label=["sand"])
    qfl.assess("map.tif", "check.gpkg", mistakes="wrong.gpkg")
    for name, pixel in ("sample.gpkg", points.loc[0, ["row", "col"]]), ("wrong.gpkg", (8, 2)):
        drawn, beside = in_qgis(name, [pixel, (-2, -2)])["colours"]
        assert drawn
        assert not beside
