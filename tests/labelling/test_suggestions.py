import re
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from scipy.spatial.distance import pdist
from sklearn.svm import LinearSVC

import qfl_dask as qfl
from qfl_dask.io.labels.layers import UNLABELLED
from qfl_dask.labelling import pixel_candidates
from qfl_dask.labelling.selection import Candidates, choose, reasons
from tests.support import GRID, fields, small_recipe, write_tiff


def as_cube(pixels):
    return xr.DataArray(pixels, dims=("y", "x", "band"))


@pytest.fixture(scope="module")
def model():
    cube, _, labels = fields()
    return qfl.PixelClassifier().fit(as_cube(cube), labels)


def clusters(sizes, probabilities, novelty=None):
    """Candidates in tight groups that lie far apart, and the group of each."""
    groups = np.repeat(range(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.01, (len(groups), len(sizes)))
    first, novelty = np.array(probabilities)[groups], np.array(novelty or [0.5] * len(sizes))
    table = np.eye(len(sizes))[groups] + noise
    return Candidates(np.column_stack([first, 1 - first]), table, novelty[groups]), groups


def test_picks_are_doubted_and_differ_and_common_ground_comes_first():
    candidates, groups = clusters([3000, 30, 200, 100, 1], [0.99, 0.5, 0.5, 0.5, 0.5])
    assert groups[choose(candidates, 3)].tolist() == [2, 3, 1]


def test_of_equal_doubts_that_which_is_further_from_the_labels_comes_first():
    candidates, groups = clusters([1000, 100, 100], [0.99, 0.5, 0.5], [0.1, 0.1, 0.8])
    assert groups[choose(candidates, 2)].tolist() == [2, 1]


def test_a_sure_answer_far_from_all_labels_is_doubted_and_the_reasons_say_so():
    candidates, _ = clusters([850, 50, 100], [0.99, 0.4, 0.99], [0.2, 0.2, 2])
    assert reasons(candidates, choose(candidates, 2), ["hay", "corn"]) == [
        "Unlike all the labels so far. It looks like 10% of the unlabelled images.",
        "Uncertain between corn and hay. It looks like 5% of the unlabelled images.",
    ]


def test_ground_of_no_class_is_asked_about_first(model):
    cube = fields()[0]
    cube[30:38, 5:13] = cube[30:38, 5:13] // 4 + [3000, 0] * 6
    first = qfl.suggest(model, as_cube(cube)).iloc[0]
    assert 30 <= first["row"] < 38
    assert 5 <= first["col"] < 13
    assert first["why"].startswith("Unlike all the labels")


def test_only_unlabelled_pixels_with_data_are_picked(model):
    cube, truth, _ = fields()
    cube, free = cube.astype(float), [(3, 4), (20, 21), (44, 49)]
    cube[10, 10] = np.nan
    truth[tuple(np.transpose([*free, (10, 10)]))] = 0
    table = qfl.suggest(model, as_cube(cube), labels=truth)
    assert sorted(zip(table["row"], table["col"], strict=True)) == free
    with pytest.raises(qfl.InputError, match="no pixel with data and without a label"):
        qfl.suggest(model, as_cube(cube), labels=fields()[1])


def test_picks_lie_apart_and_follow_the_seed_but_not_the_chunks(model):
    cube = as_cube(fields(300, 280)[0])
    table = qfl.suggest(model, cube)
    assert pdist(table[["row", "col"]]).min() > 8
    assert table.equals(qfl.suggest(model, cube.chunk({"y": 77, "x": 130, "band": 5})))
    assert not table.equals(qfl.suggest(model, cube, random_state=1))


def test_a_large_raster_is_sampled_and_a_lone_patch_of_data_is_found(model, monkeypatch):
    monkeypatch.setattr("qfl_dask.jobs.tiling.TILE_SIZE", 16)
    cube, tiles, lots = fields(400, 400)[0].astype("f4"), [], pixel_candidates._lots
    monkeypatch.setattr(pixel_candidates, "_lots", lambda *x: tiles.append(x[3]) or lots(*x))
    qfl.suggest(model, as_cube(cube))
    assert (len(tiles), len({tile.y for tile in tiles})) == (64, 8)
    cube[:390], cube[:, 10:] = np.nan, np.nan
    table = qfl.suggest(model, as_cube(cube), count=5)
    assert ((table["row"] >= 390) & (table["col"] < 10)).tolist() == [True] * 5


def test_tiles_give_the_picks_of_their_mosaic(model, tmp_path):
    cube, shift = fields()[0], rasterio.Affine.translation
    whole = write_tiff(tmp_path / "whole.tif", cube, **GRID)
    for left in 0, 25:
        grid = GRID | {"transform": GRID["transform"] @ shift(left, 0)}
        write_tiff(tmp_path / f"tiles/{left}.tif", cube[:, left : left + 25], **grid)
    assert qfl.suggest(model, tmp_path / "tiles").equals(qfl.suggest(model, whole))
    write_tiff(tmp_path / "tiles/other.tif", cube, **GRID | {"crs": "EPSG:32634"})
    with pytest.raises(qfl.InputError, match=r"EPSG:32633\. Give one raster"):
        qfl.suggest(model, tmp_path / "tiles")


def test_trees_are_asked_where_their_own_map_is_unsure():
    cube, _, labels = fields()
    cube = as_cube(cube + np.random.default_rng(0).normal(0, 500, cube.shape))
    trees = small_recipe().fit(cube, labels)
    table, confidence = qfl.suggest(trees, cube, count=3), trees.classify(cube)["confidence"].values
    for row, col, why in table[["row", "col", "why"]].to_numpy():
        assert confidence[row, col] <= 0.6
        assert f"({confidence[row, col]:.0%})" in why


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("suffix", [".csv", ".gpkg"])
@pytest.mark.parametrize("grid", [GRID, {}], ids=["placed", "unplaced"])
def test_a_half_filled_sheet_labels_the_pixels_that_it_names(model, tmp_path, suffix, grid):
    raster, path = write_tiff(tmp_path / "a.tif", fields()[0], **grid), tmp_path / f"next{suffix}"
    table = qfl.suggest(model, raster, path, count=6)
    sheet = gpd.read_file(path)
    assert sheet["class"].tolist() == [""] * 6
    sheet["class"] = ["3", "7", "300", "", "", ""]
    sheet.to_file(path) if suffix == ".gpkg" else sheet.to_csv(path, index=False)
    labels = qfl.open_labels(path, like=raster).values
    assert labels[table["row"], table["col"]].tolist() == [3, 7, 300, *[UNLABELLED] * 3]
    with pytest.raises(qfl.InputError, match="exists"):
        qfl.suggest(model, raster, path)
    with pytest.raises(qfl.InputError, match="input"):
        qfl.suggest(model, raster, path, labels=path, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count must be from 1"),
        ({"path": "next.shp"}, "must end in .gpkg"),
        ({"model": qfl.PixelClassifier()}, "must be a fitted classifier"),
    ],
)
def test_bad_arguments_are_named(model, options, message):
    with pytest.raises(qfl.InputError, match=message):
        qfl.suggest(**{"model": model, "inputs": as_cube(fields()[0])} | options)


def test_a_model_without_probabilities_is_refused():
    cube, _, labels = fields()
    model = qfl.PixelClassifier([qfl.Spectrum()], LinearSVC()).fit(as_cube(cube), labels)
    with pytest.raises(qfl.InputError, match="gives no probabilities"):
        qfl.suggest(model, as_cube(cube))


def test_images_and_their_store_give_the_same_unlabelled_picks(
    classifier, own_folder, qfl_command, caplog
):
    classifier.save("a.qfl")
    names = sorted(f"images/{x.parent.name}/{x.name}" for x in own_folder.glob("*/*.tif"))
    known = pd.DataFrame(
        {"file": names[:21], "class": [x.split("/")[1] for x in names[:20]] + [""]}
    )
    known.assign(note=[""] * 20 + ["cannot tell"]).to_csv("known.csv", index=False)
    (own_folder / "rows/broken.tif").write_text("no image")
    classifier.features_.transform_to("images", "features.zarr")
    printed = qfl_command("suggest a.qfl images --labels known.csv -o next.csv").out
    assert re.search(r"3 image\S+ to label. No others", printed)
    assert "broken.tif" in caplog.text
    picked = pd.read_csv("next.csv")
    assert sorted(picked["file"]) == names[21:]
    assert picked["class"].isna().all()
    stored = qfl.suggest("a.qfl", "features.zarr", "next.html", labels="known.csv")
    assert stored["file"].tolist() == picked["file"].tolist()
    shutil.rmtree(own_folder)
    with pytest.raises(qfl.InputError, match="cannot be read"):
        qfl.suggest("a.qfl", "features.zarr", "other.html", labels="known.csv")


def test_a_group_that_self_training_only_guessed_at_is_asked_about_first():
    centres = np.repeat([[1, 0, 0], [0, 1, 0], [0.6, 0.4, 0.7]], 60, axis=0)
    table = centres + np.random.default_rng(0).normal(0, 0.03, centres.shape)
    labels = np.full(180, "", object)
    labels[[0, 1, 60, 61]] = "hay", "hay", "corn", "corn"
    model = qfl.SceneClassifier().fit(table, labels)
    assert qfl.suggest(model, table, labels=labels, count=1).index[0] >= 120


def test_class_folders_are_labels_and_other_folders_are_not(classifier, own_folder):
    with pytest.raises(qfl.InputError, match=r"Every readable image .* has a label"):
        qfl.suggest(classifier, own_folder)
    new = write_tiff(own_folder / "2024/a.tif", qfl.open_images(own_folder)[0].values, **GRID)
    qfl.suggest(classifier, own_folder, own_folder.parent / "next.gpkg")
    (point,) = gpd.read_file(own_folder.parent / "next.gpkg").to_crs(GRID["crs"]).itertuples()
    assert point.file == str(new)
    middle = GRID["transform"] @ (25 / 2, 24 / 2)
    assert (point.geometry.x, point.geometry.y) == pytest.approx(middle, abs=0.01)
