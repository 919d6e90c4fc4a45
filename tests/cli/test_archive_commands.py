import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import qfl_dask as qfl
from qfl_dask.io.outputs import ledgers
from tests.support import CLASSES, GRID, texture, write_tiff

NEW = texture("rows", np.random.default_rng(5), 30, 31)
COMMANDS = ["ingest", "scenes encode model", "predict model"]


@pytest.fixture(autouse=True)
def model(qfl_command, classifier, own_folder, monkeypatch):
    monkeypatch.setattr(ledgers, "_FEWEST_BLOCKS", 10)  # so that a job has several stages
    monkeypatch.setattr(ledgers, "_BLOCKS_A_THREAD", 1)
    classifier.save("model")


def name_for(command, stem="out"):
    return stem + (".csv" if command.startswith("predict") else ".zarr")


def contents(path):
    if path.endswith(".csv"):
        return pd.read_csv(path).to_xarray()
    return xr.open_zarr(path, consolidated=False).load()


@pytest.mark.parametrize("command", COMMANDS)
def test_an_update_does_only_what_is_new_and_equals_a_fresh_run(qfl_command, command, where):
    run = f"{command} images -o {name_for(command)} {where}"
    qfl_command(run)
    assert "already finished" in qfl_command(run).out
    write_tiff(Path("images/checks/checks3.tif"), NEW)
    with pytest.raises(SystemExit, match=r"1 of its file\(s\) have changed. Pass --update"):
        qfl_command(run)
    write_tiff(Path("images/checks/added.tif"), NEW)
    Path("images/rows/rows0.tif").unlink()
    if command == "ingest":  # its store may be the only copy
        with pytest.raises(SystemExit, match=r"has 1 image\(s\) that the input lacks"):
            qfl_command(run, "--update")
        run += " --overwrite"
    printed = qfl_command(run, "--update").out
    assert "2 were processed, and 22 were done before.\nDropped 1 " in printed
    qfl_command(command, "images -o", name_for(command, "fresh"))
    xr.testing.assert_equal(contents(name_for(command)), contents(name_for(command, "fresh")))
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize("command", COMMANDS)
def test_an_update_loses_no_row_to_a_partial_input_or_an_absent_disk(qfl_command, command):
    Path("all.csv").write_text("\n".join(["file", *map(str, sorted(Path("images").glob("*/*")))]))
    qfl_command(command, "all.csv -o", output := name_for(command))
    before = contents(output)
    with pytest.raises(SystemExit, match="Name the whole archive"):
        qfl_command(command, "images/rows --update -o", output)
    Path("images/rows").rename("offline")
    Path("all.csv").write_text(Path("all.csv").read_text() + "\noffline/rows0.tif")
    assert "1 was processed" in qfl_command(command, "all.csv --update -o", output).out
    name = "confidence" if "confidence" in before else "stamp"
    np.testing.assert_array_equal(contents(output)[name][:24], before[name])


def test_an_update_passes_down_a_chain_of_stores(qfl_command):
    chain = (
        "ingest images -o i.zarr",
        "scenes encode model i.zarr -o f.zarr",
        "predict model f.zarr -o p.csv",
    )
    for command in chain:
        qfl_command(command)
    write_tiff(Path("images/checks/added.tif"), NEW)
    for command in chain:
        assert "1 was processed" in qfl_command(command, "--update").out
    qfl_command("predict model images -o direct.csv")
    assert Path("p.csv").read_text() == Path("direct.csv").read_text()


def test_an_update_with_another_model_or_of_an_edited_table_is_refused(
    qfl_command, images, features
):
    qfl_command("predict model images -o out.csv")
    qfl.SceneClassifier(features, C=1).fit(images[::2]).save("other")
    with pytest.raises(SystemExit, match="made with another model"):
        qfl_command("predict other images -o out.csv --update")
    Path("out.csv").write_text(Path("out.csv").read_text().replace('"rows"', '"corrected"'))
    with pytest.raises(SystemExit, match=r"out.csv exists, and is not as qfl left it"):
        qfl_command("predict model images -o out.csv --update")


@pytest.mark.parametrize("command", COMMANDS)
def test_bad_files_are_listed_and_marked_and_the_rest_is_kept(qfl_command, command, capsys):
    run, cut = f"{command} images -o {name_for(command)}", Path("images/checks/checks0.tif")
    qfl_command(command, "images -o", name_for(command, "whole"))
    shutil.copytree("images", "spare")
    cut.write_bytes(cut.read_bytes()[:900])
    write_tiff(Path("images/rows/rows7.tif"), NEW[..., :2])
    for _ in "first", "again":
        with pytest.raises(SystemExit, match="3"):
            qfl_command(run)
        listed = capsys.readouterr().err
        assert "checks0.tif cannot be read" in listed
        assert "rows7.tif has 2 band" in listed
    found, whole = contents(name_for(command)), contents(name_for(command, "whole"))
    assert np.flatnonzero(found.problem.to_pandas().fillna("") != "").tolist() == [0, 23]
    name = {"ingest": "images", "scenes": "features", "predict": "confidence"}[command.split()[0]]
    np.testing.assert_array_equal(found[name][1:23], whole[name][1:23])
    assert (found.missing if name == "images" else found[name].isnull())[[0, 23]].all()

    for name in "checks/checks0.tif", "rows/rows7.tif":
        shutil.copy(f"spare/{name}", f"images/{name}")
    assert "2 were processed" in qfl_command(run, "--update").out


@pytest.mark.parametrize("command", COMMANDS[:2])
def test_missing_rows_train_nothing_and_stay_missing(qfl_command, command):
    Path("images/rows/rows7.tif").write_text("not an image")
    with pytest.raises(SystemExit, match="3"):
        qfl_command(command, "images -o store.zarr")
    flags = "--words 24 --patches 3000 --passes 2"
    assert "from 23 images" in qfl_command("scenes train store.zarr -o new", flags).out
    with pytest.raises(SystemExit, match="3"):
        qfl_command("predict new store.zarr -o out.csv")
    last = pd.read_csv("out.csv").iloc[-1]
    assert pd.isna(last.label)
    assert "rows7.tif cannot be read" in last.problem
    with pytest.raises(qfl.InputError, match="marked `missing`"):
        qfl.load("new").predict("store.zarr").compute()


def test_a_manifest_keeps_its_order_and_its_repeats(qfl_command):
    names = ["rows/rows1.tif", "checks/checks0.tif", "rows/rows1.tif"]
    Path("images/list.csv").write_text("\n".join(["File", *names]))
    qfl_command("predict model images/list.csv -o out.csv --probabilities --min-confidence 0.3")
    table = pd.read_csv("out.csv")
    assert (table.file.tolist(), table.label.tolist()) == (names, ["rows", "checks", "rows"])
    np.testing.assert_allclose(table[[f"p_{name}" for name in CLASSES]].sum(axis=1), 1, atol=1e-3)
    qfl_command("predict model images/list.csv -o doubt.csv --min-confidence 1")
    assert set(pd.read_csv("doubt.csv").label) == {"unclassified"}


def test_a_table_relabels_a_feature_store(qfl_command, images):
    qfl_command("scenes encode model images -o f.zarr")
    numbers = np.repeat([0, 300, 7], 8)
    rows = [f"{Path(file).name};{n}" for file, n in zip(images.file.values, numbers, strict=True)]
    Path("labels.csv").write_text("\r\n".join(["FILE;CLASS", *rows[::2]]), "utf-8-sig")
    assert "from 12 images" in qfl_command("scenes train f.zarr --labels labels.csv -o new").out
    np.testing.assert_array_equal(qfl.load("new").predict(images), numbers)


@pytest.mark.parametrize("name", ["out.gpkg", "out.parquet"])
@pytest.mark.parametrize("other_crs", [GRID["crs"], "EPSG:32634"])
def test_footprints_travel_through_a_store_to_the_table(qfl_command, name, other_crs):
    write_tiff(Path("tiles/a.tif"), NEW, **GRID)
    write_tiff(Path("tiles/b.tif"), NEW, **GRID | {"crs": other_crs})
    write_tiff(Path("tiles/c.tif"), NEW)
    qfl_command("scenes encode model tiles -o f.zarr")
    qfl_command("predict model f.zarr -o", name)
    table = gpd.read_file(name) if name.endswith("gpkg") else gpd.read_parquet(name)
    assert (table.label.tolist(), table.geometry.isna().tolist()) == (["rows"] * 3, [0, 0, 1])
    for row, crs in enumerate([GRID["crs"], other_crs]):
        bounds = table.to_crs(crs).geometry[row].bounds
        assert bounds == pytest.approx((500_000, 3_999_100, 500_930, 4_000_000), abs=0.01)


def test_a_grey_picture_among_colour_ones_is_colourless_rgb(qfl_command, features):
    Image.fromarray(NEW[..., 0]).save("images/rows/grey.png")
    Image.fromarray(NEW[..., [0, 0, 0]]).save("images/rows/grey_rgb.png")
    np.testing.assert_array_equal(*qfl.open_images("images")[16:18])
    np.testing.assert_array_equal(*features.transform("images")[16:18])
    assert "Wrote" in qfl_command("scenes learn images -o new --words 8 --patches 999").out
