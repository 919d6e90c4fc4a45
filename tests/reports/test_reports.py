import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr

import qfl_dask as qfl
from qfl_dask.reports import views
from tests.support import GRID, fields, ground_box, small_recipe, write_shapes, write_tiff

CUBE, TRUTH, LABELS = fields()
EVALUATE = "pixels evaluate cube.tif --labels labels.tif --trees 3 --per-class 4 --repeats 1"


@pytest.fixture
def scene(tmp_path):
    labels = LABELS.copy()
    labels[1:8, 2] = 300  # in a field of class 3
    write_tiff(tmp_path / "cube.tif", CUBE, **GRID)
    write_tiff(tmp_path / "labels.tif", labels[..., None], **GRID)


def test_a_pixel_report_has_the_map_and_finds_the_wrong_labels(qfl_command, scene, where):
    qfl_command(EVALUATE, "--report r.html --json r.json", where)
    page, result = Path("r.html").read_text("utf-8"), json.loads(Path("r.json").read_text())
    for title in "Map", "Confidence", "Confusion matrix", "The most confident mistakes":
        assert f"<h2>{title}</h2>\n<figure><div" in page
    assert f"{result['overall_accuracy']['mean']:.1%}" in page
    assert str(Path.cwd()) not in page
    [planted] = [x for x in result["mistakes"] if (x["truth"], x["predicted"]) == (300, 3)]
    assert (planted["scene"], planted["column"]) == (0, 2)


def test_only_the_files_that_are_missing_are_made(qfl_command, scene):
    qfl_command(EVALUATE, "--report r.html")
    assert "already finished" in qfl_command(EVALUATE, "--report r.html").out
    assert "Accuracy" in qfl_command(EVALUATE, "--report r.html --json r.json").out
    assert "already finished" in qfl_command(EVALUATE, "--report r.html --json r.json").out
    with pytest.raises(SystemExit, match="exists, and was made with another setting"):
        qfl_command(EVALUATE, "--report r.html --json new.json --seed 1")
    assert not Path("new.json").exists()
    with pytest.raises(SystemExit, match=r"ends in \.html"):
        qfl_command(EVALUATE, "--report cube.tif --overwrite")


def test_a_maps_picture_has_the_colours_of_its_geotiff(tmp_path):
    mapped = small_recipe().fit(CUBE, LABELS).predict(CUBE)
    qfl.write_map(mapped, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as file:
        palette, numbers = file.colormap(1), file.read(1)
    expected = np.array([palette[x][:3] for x in numbers.ravel()]).reshape(*numbers.shape, 3)
    for source in mapped, tmp_path / "map.tif":
        picture = qfl.pictures.maps(source, CUBE, LABELS)
        np.testing.assert_allclose(picture.axes[1].images[0].get_array(), expected)
        assert (picture.axes[2].images[0].get_array()[LABELS == 0] == 255).all()
        assert [text.get_text() for text in picture.legends[0].texts] == ["3", "7", "300"]


def test_assess_and_info_draw_maps_and_codebooks(qfl_command, scene, classifier):
    write_tiff(Path("map.tif"), TRUTH[..., None], **GRID)
    qfl_command("assess map.tif --labels labels.tif --report r.html")
    assert "<h2>Areas</h2>" in Path("r.html").read_text("utf-8")
    classifier.save("model")
    for name in "model", "cube.tif", "map.tif":
        qfl_command(f"info {name} --picture {name}.png")
        assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_basis_is_drawn_in_its_two_parts(features):
    scalar, vector = (axes.images[0].get_array() for axes in qfl.pictures.basis(features).axes)
    first = features.codebook_.components[0].reshape(5, 5, 4)
    for shown, part in (scalar, first[..., [0, 0, 0]]), (vector, first[..., 1:]):
        np.testing.assert_allclose(
            shown[1:6, 1:6] / 255, 0.5 + 0.5 * part / np.abs(part).max(), atol=0.002
        )
    with pytest.raises(qfl.InputError, match="has no codebook"):
        qfl.pictures.words(qfl.QuaternionFeatures())


def test_true_colour_is_found_by_wavelength_and_nodata_is_white():
    wavelengths = {"wavelength": ("band", [443, 490, 560, 665, 842.0])}
    cube = xr.DataArray(np.moveaxis(CUBE[..., :5], 2, 0).copy(), wavelengths, ("band", "y", "x"))
    assert views.shown_bands(cube) == [3, 2, 1]
    cube[:, 0, 0] = cube.attrs["nodata"] = -9999
    assert (views.colour_view(cube.chunk())[0, 0] == 255).all()
    assert (views.chips(cube.chunk(), np.array([[0, 0]]), 15)[0][:16, :16] == 255).all()


def test_fitted_models_show_a_summary_in_which_names_stay_text(images, features):
    names = np.char.add("<i>", images.label.values.astype(str))
    shown = qfl.SceneClassifier(features).fit(images, names)._repr_mimebundle_()["text/html"]
    assert "&lt;i&gt;checks" in shown
    assert "<i>" not in shown
    assert "3, 7, 300" in small_recipe().fit(CUBE, LABELS)._repr_html_()
    assert "not fitted" in qfl.PixelClassifier()._repr_html_()


def test_labels_are_drawn_by_name_and_points_stay_visible(tmp_path):
    mapped = qfl.open_raster(
        write_tiff(tmp_path / "m.tif", np.full((1100, 50, 1), 2, "u1"), **GRID)
    )
    mapped.attrs["class_names"] = {1: "crop", 2: "forest"}
    points = [ground_box(y, 5, y + 1, 6).centroid for y in (101, 701)]
    truth = write_shapes(tmp_path / "p.gpkg", points, label=["forest", "water"])
    picture = qfl.pictures.maps(mapped, truth=truth)
    assert [x.get_text() for x in picture.legends[0].texts] == ["crop", "forest", "water"]
    shown, labels = (axes.images[0].get_array() for axes in picture.axes)
    assert (labels[50, 2] == shown[50, 2]).all()
    assert (labels[350, 2] != shown[350, 2]).any()


def test_points_that_are_masked_or_cut_off_are_not_assessed(tmp_path):
    mapped = qfl.open_raster(write_tiff(tmp_path / "m.tif", TRUTH[..., None], **GRID))
    points = [ground_box(y, 5, y + 1, 6).centroid for y in (1, 1, 20, 40)]
    truth = qfl.open_labels(
        write_shapes(tmp_path / "p.gpkg", points, label=[3, 3, 7, 3]), like=mapped
    )
    assert qfl.assess(mapped, truth)["n_labelled"] == 4
    assert qfl.assess(mapped, truth.where(truth != 3, truth.nodata))["n_labelled"] == 1
    assert qfl.assess(mapped[:, 10:], truth[10:])["n_labelled"] == 2
