import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import distributed
import numpy as np
import pytest
import rasterio.shutil
import xarray as xr
from sklearn.tree import DecisionTreeClassifier

import qfl_dask as qfl
from qfl_dask.io.outputs import maps
from qfl_dask.jobs import inputs
from tests.support import GRID, fields, ground_box, small_recipe, write_shapes, write_tiff

FLAGS = "--trees 9"
CUBE, TRUTH, LABELS = fields(270, 300, 3)
NAMES = ["forêt dense", "<eau>", "Urban"]


@pytest.fixture(scope="module")
def model():
    return small_recipe().fit(CUBE, np.random.default_rng(0).permuted(LABELS) * (LABELS > 0))


@pytest.fixture
def scene(qfl_command, model):
    model.save("model")
    write_tiff(Path("cube.tif"), CUBE, **GRID)


def test_band_files_and_a_shapefile_to_a_cog_with_a_legend(qfl_command):
    for band, name in enumerate(["B4", "B3", "B2"]):
        write_tiff(Path(f"L_{name}.TIF"), CUBE[..., [band]], **GRID)
    write_tiff(Path("qa.tif"), 8 * (np.mgrid[:270, :300][0, ..., None] > 260).astype("u2"), **GRID)
    boxes = [ground_box(1, x, 14, x + 11) for x in (1, 14, 27)]
    write_shapes(Path("fields.shp"), boxes, 4326, crop=NAMES)
    reading = "--stack --mask qa.tif --mask-bits 3"
    qfl_command("pixels train L_B4.TIF L_B3.TIF L_B2.TIF --labels fields.shp -o m", reading, FLAGS)
    qfl_command("predict m L_B*.TIF -o map.tif", reading)
    with rasterio.open("map.tif") as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.overviews(1)) == ("COG", [2])
        assert (file.crs, file.transform, file.nodata) == (GRID["crs"], GRID["transform"], 0)
        classes, tags = file.read(1), file.tags(1)
    assert [tags[f"CLASS_{classes[5, x]}"] for x in (5, 20, 30)] == NAMES
    assert np.array_equal(classes == 0, np.mgrid[:270, :300][0] > 260)
    categories = [x.text for x in ElementTree.parse("map.tif.aux.xml").iter("Category")]
    assert categories == [None, *sorted(NAMES), *[None] * 251, "unclassified"]
    qfl_command("predict m L_B*.TIF -o part.tif --bounds 500000 3999700 500600 4000000", reading)
    assert qfl.open_raster("part.tif").shape == (1, 10, 20)


def test_overviews_hold_only_classes_that_exist(qfl_command, scene):
    qfl_command("predict model cube.tif -o map.tif")
    with rasterio.open("map.tif", overview_level=0) as file:
        assert set(np.unique(file.read())) == {3, 7, 300}


def test_confidence_probabilities_and_doubt(qfl_command, scene, model):
    flags = "--confidence --probabilities --min-confidence 0.6"
    shares = model.predict_proba(CUBE).values
    expected = np.where(shares.max(0) < np.float32(0.6), 65535, model.predict(CUBE))
    assert 0 < np.mean(expected == 65535) < 1
    qfl_command("predict model cube.tif -o map.tif", flags)
    np.testing.assert_array_equal((found := qfl.open_raster("map.tif"))[0], expected)
    assert found.class_names == {65535: "unclassified"}
    np.testing.assert_array_equal(qfl.open_raster("map.confidence.tif")[0], shares.max(0))
    np.testing.assert_array_equal(qfl.open_raster("map.probability.tif"), shares)
    qfl_command("predict model cube.tif -o map.tif --overwrite")
    assert sorted(map(str, Path().iterdir())) == ["cube.tif", "map.tif", "model"]

    for version in "2", "3":
        qfl_command("predict model cube.tif -o map.zarr --overwrite --zarr-format", version, flags)
        options = {"decode_coords": "all", "mask_and_scale": False, "consolidated": False}
        store = xr.open_zarr("map.zarr", **options)
        np.testing.assert_array_equal(store["map"], expected)
        np.testing.assert_array_equal(qfl.open_raster("map.zarr")[0], expected)
        np.testing.assert_array_equal(store.probability, shares)
        assert store["map"].flag_values == [3, 7, 300, 65535]
        assert (store["map"].flag_meanings, store.rio.crs) == ("3 7 300 unclassified", GRID["crs"])


def test_gdal_reads_a_map_in_zarr_2(qfl_command, scene, model):
    qfl_command("predict model cube.tif -o map.zarr --zarr-format 2")
    with rasterio.open('ZARR:"map.zarr":/map') as file:
        np.testing.assert_array_equal(file.read(1), model.predict(CUBE))
        assert (file.crs, file.transform, file.nodata) == (GRID["crs"], GRID["transform"], 0)


def test_class_zero_and_nodata_zero_stay_apart(qfl_command):
    write_tiff(
        Path("cube.tif"), CUBE * (np.arange(300) > 2)[:, None].astype("i2"), nodata=0, **GRID
    )
    boxes = [ground_box(1, x, 14, x + 11) for x in (1, 14, 27)]
    write_shapes(Path("a.gpkg"), boxes, label=[0, 1, 2])
    printed = qfl_command("pixels train cube.tif --labels a.gpkg -o m", FLAGS).out
    assert "Left out: 26 pixel(s) that are nodata" in printed
    qfl_command("predict m cube.tif -o map.tif")
    mapped = qfl.open_raster("map.tif")[0]
    assert (mapped.nodata, mapped[5, [0, 5]].values.tolist()) == (255, [255, 0])


@pytest.mark.parametrize("name", ["map.tif", "map.zarr"])
def test_a_finished_command_says_so_and_another_is_refused(qfl_command, scene, name):
    command = f"predict model cube.tif -o {name}"
    qfl_command(command)
    for flags in "", "--overwrite":
        assert "already finished" in qfl_command(command, flags).out
    with pytest.raises(SystemExit, match="made with another setting"):
        qfl_command(command, "--min-confidence 0.5 --update")
    write_tiff(Path("cube.tif"), CUBE[::-1], **GRID)
    with pytest.raises(SystemExit, match=r"made from other input. Pass --update"):
        qfl_command(command)
    assert "Wrote" in qfl_command(command, "--update").out


def test_an_edited_map_is_not_taken_for_finished(qfl_command, scene):
    qfl_command("predict model cube.tif -o map.tif")
    with rasterio.open("map.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.write(np.full((1, 2, 2), 9, "u2"), window=((0, 2), (0, 2)))
    with pytest.raises(SystemExit, match=r"map.tif exists, and is not as qfl left it"):
        qfl_command("predict model cube.tif -o map.tif --update")
    assert "Wrote" in qfl_command("predict model cube.tif -o map.tif --overwrite").out


def test_a_folder_of_scenes_is_mapped_past_a_bad_one(qfl_command, scene, model, capsys):
    for name in "a", "c":
        write_tiff(Path(f"in/{name}.tif"), CUBE[:40], **GRID)
    Path("in/b.tif").write_text("not a raster")
    Path("in/notes.txt").write_text("nor this")
    with pytest.raises(SystemExit, match="3"):
        qfl_command("predict model in -o maps")
    assert "b.tif cannot be read" in capsys.readouterr().err
    assert sorted(path.name for path in Path("maps").iterdir()) == ["a.tif", "c.tif"]
    write_tiff(Path("in/b.tif"), CUBE, **GRID)
    assert qfl_command("predict model in -o maps").out.count("already finished") == 2
    np.testing.assert_array_equal(qfl.open_raster("maps/b.tif")[0], model.predict(CUBE))
    with pytest.raises(SystemExit, match="in is also an input"):
        qfl_command("predict model in -o in --overwrite")


def test_python_maps_a_folder_side_by_side_and_says_what_it_did(scene, model, cluster):
    for name in "a", "c", "d":
        write_tiff(Path(f"in/{name}.tif"), CUBE[: ord(name)], **GRID)
    Path("in/b.tif").write_text("not a raster")
    maps = [Path.cwd() / f"maps/{name}.tif" for name in "acd"]
    qfl.predict("model", "in/c.tif", maps[1])
    with distributed.Client(cluster):
        done = qfl.predict(model, qfl.open_rasters("in"), maps[0].parent)
    assert (done.written, done.finished) == ({maps[0]: (97, 300), maps[2]: (100, 300)}, [maps[1]])
    assert [problem[:2] for problem in done.problems] == ["b:"]
    np.testing.assert_array_equal(qfl.open_raster(maps[2])[0], model.predict(CUBE[:100]))


def test_python_maps_an_opened_cube(scene, model):
    cube = qfl.open_raster("cube.tif")[:, :20, :30]
    assert qfl.predict(model, cube, "a.zarr").written == {Path("a.zarr"): (20, 30)}
    assert qfl.predict(model, cube, "a.zarr").finished == [Path("a.zarr")]
    qfl.predict(model, CUBE[:20, :30], "b.tif")
    for name in "a.zarr", "b.tif":
        np.testing.assert_array_equal(qfl.open_raster(name)[0], model.predict(CUBE[:20, :30]))
    with pytest.raises(qfl.InputError, match="takes no `window`"):
        qfl.predict(model, cube, "c.tif", window=8)
    with pytest.raises(qfl.InputError, match="must be a fitted classifier"):
        qfl.predict(qfl.PixelClassifier(), cube, "c.tif")


class OwnTree(DecisionTreeClassifier):
    pass


def test_a_foreign_type_maps_only_once_it_is_trusted(qfl_command):
    write_tiff(Path("cube.tif"), CUBE[:45, :50], **GRID)
    own = qfl.PixelClassifier(ensemble=OwnTree()).fit("cube.tif", LABELS[:45, :50]).save("own")
    flag = f"--trusted {__name__}.OwnTree"
    with pytest.raises(SystemExit, match=flag):
        qfl_command("predict own cube.tif -o map.tif")
    qfl_command("predict own cube.tif -o map.tif", flag)
    np.testing.assert_array_equal(qfl.open_raster("map.tif")[0], own.predict("cube.tif"))


def test_mapping_pixels_imports_nothing_of_the_scene_method(scene):
    code = "import sys, qfl_dask as q; q.predict('model', 'cube.tif', 'a.tif'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"qfl_dask.scenes", "geopandas"} & set(modules)


def test_training_on_several_scenes_by_flags_or_manifest(qfl_command):
    for name, kept in ("a", 3), ("b", 7):
        write_tiff(Path(f"{name}.tif"), CUBE[:45], **GRID)
        labels = LABELS[:45] * np.isin(LABELS[:45], [kept, 300])
        write_tiff(Path(f"{name}_labels.tif"), labels[..., None], **GRID)
    Path("m.csv").write_text("raster,labels\na.tif,a_labels.tif\nb.tif,b_labels.tif\n")
    qfl_command(
        "pixels train a.tif b.tif --labels a_labels.tif --labels b_labels.tif -o one", FLAGS
    )
    qfl_command("pixels train m.csv -o two", FLAGS)
    assert "already finished" in qfl_command("pixels train m.csv -o one", FLAGS).out
    one, two = qfl.load("one"), qfl.load("two")
    assert one.fingerprint == two.fingerprint
    assert np.mean(one.predict(CUBE).values == TRUTH) > 0.95
    qfl_command("pixels evaluate m.csv --json r.json --split random", FLAGS)
    assert json.loads(Path("r.json").read_text())["classes"] == [3, 7, 300]


def test_compressed_strips_are_cut_into_tiles_once(qfl_command, model, where, monkeypatch):
    monkeypatch.setattr(inputs, "_ROW_OF_TILES_BYTES", 1 << 20)
    model.save("model")
    wide = np.tile(CUBE, (1, 4, 1))
    write_tiff(Path("strips.tif"), wide, compress="deflate", **GRID)
    printed = qfl_command("predict model strips.tif -o map.tif --scratch elsewhere", where)
    assert printed.err.count("Cutting strips") == 1
    np.testing.assert_array_equal(qfl.open_raster("map.tif")[0], model.predict(wide))
    assert not list(Path("elsewhere").iterdir())


def test_a_model_trained_on_scaled_integers_maps_reflectance_alike(tmp_path):
    path = write_tiff(tmp_path / "scaled.tif", CUBE, **GRID)
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = [1e-4] * 3, [-0.1] * 3
    model = small_recipe().fit(path, LABELS)
    np.testing.assert_array_equal(
        model.predict((CUBE * 1e-4 - 0.1).astype("f4")), model.predict(path)
    )


def test_a_bad_band_is_dropped_for_good(tmp_path):
    noise = np.random.default_rng(0).integers(-9999, 9999, (*TRUTH.shape, 1), "i2")
    flagged = qfl.open_raster(np.dstack([noise, CUBE])).assign_coords(good=("band", [0, 1, 1, 1]))
    small_recipe().fit(flagged, LABELS).save(tmp_path / "model")
    found = qfl.load(tmp_path / "model").predict_proba(np.dstack([-noise, CUBE]))
    np.testing.assert_array_equal(found, small_recipe().fit(CUBE, LABELS).predict_proba(CUBE))


def test_flags_that_training_needed_are_not_forgotten(qfl_command):
    write_tiff(Path("cube.tif"), np.where(np.arange(300)[:, None] < 3, np.int16(-9), CUBE)[:45])
    write_tiff(Path("labels.tif"), LABELS[:45, :, None])
    qfl_command("pixels train cube.tif --labels labels.tif -o m --nodata -9 --bands 3,2,1", FLAGS)
    with pytest.raises(SystemExit, match="trained with --bands 3,2,1"):
        qfl_command("predict m cube.tif -o map.tif")
    qfl_command("predict m cube.tif -o map.tif --bands 3,2,1")
    assert (qfl.open_raster("map.tif")[0] == 0).sum() == 3 * 45


def test_a_source_under_nested_vrts_is_an_input(qfl_command, scene):
    rasterio.shutil.copy("cube.tif", "inner.vrt", "VRT")
    Path("outer.vrt").write_text(Path("inner.vrt").read_text().replace("cube.tif", "inner.vrt"))
    with pytest.raises(SystemExit, match=r"cube.tif is also an input"):
        qfl_command("predict model outer.vrt -o cube.tif --overwrite")
    qfl_command("predict model outer.vrt -o map.tif")
    write_tiff(Path("cube.tif"), CUBE[::-1], **GRID)
    assert "Wrote" in qfl_command("predict model outer.vrt -o map.tif --overwrite").out


def test_a_raster_that_changes_during_its_job_gives_no_map(qfl_command, scene, monkeypatch):
    write_cog = maps.write_cog
    monkeypatch.setattr(maps, "write_cog", lambda *x: Path("cube.tif").touch() or write_cog(*x))
    with pytest.raises(SystemExit, match="changed meanwhile"):
        qfl_command("predict model cube.tif -o map.tif")
    assert sorted(map(str, Path().iterdir())) == ["cube.tif", "model"]


def test_only_a_maps_own_companions_go_with_it(model, tmp_path):
    result = model.classify(CUBE[:30, :40]).compute()
    qfl.write_map(result["map"], tmp_path / "a.tif")
    qfl.write_map(result["confidence"], tmp_path / "a.confidence.tif")
    qfl.write_map(result["map"] == 7, tmp_path / "a.tif", overwrite=True)
    assert qfl.open_raster(tmp_path / "a.tif").rio.nodata is None
    (tmp_path / "a.tif").unlink()
    with pytest.raises(qfl.InputError, match=r"a.confidence.tif exists"):
        qfl.write_map(result, tmp_path / "a.tif")
    qfl.write_map(result.transpose("x", "y", "class"), tmp_path / "b.tif")
    np.testing.assert_array_equal(
        qfl.open_raster(tmp_path / "b.probability.tif"), result.probability
    )
