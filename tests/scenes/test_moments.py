import json
import warnings
from pathlib import Path

import distributed
import numpy as np
import pytest
import zarr
from PIL import Image

import qfl_dask as qfl
from qfl_dask.estimators import ridge_training
from qfl_dask.scenes import windows
from tests.support import CLASSES, texture, write_tiff

random = np.random.default_rng(0)
KINDS = np.repeat(["checks", "rows"], 6)  # rows and columns are one thing, turned
TILES = np.stack([texture(kind, random, 32, 32) for kind in KINDS])


@pytest.fixture(scope="module")
def model():
    return qfl.SceneClassifier().fit(TILES, KINDS)


@pytest.mark.parametrize("bands", [1, 2, 4, 13, 200])
def test_any_number_of_bands_on_any_scale(bands):
    mixed = (TILES @ random.uniform(0, 1e-3, (3, bands))).astype(np.float32)
    features = qfl.QuaternionMoments(n_textures=4)
    assert qfl.SceneClassifier(features).fit(mixed[::2], KINDS[::2]).score(mixed, KINDS) == 1


def test_a_store_keeps_a_kilobyte_an_image_and_loses_nothing(model, tmp_path):
    model.features_.transform_to(write_all(tmp_path), tmp_path / "f.zarr")
    expected = model.features_.transform(TILES)
    assert zarr.open_array(tmp_path / "f.zarr" / "features").dtype == np.float16
    np.testing.assert_array_equal(qfl.open_features(tmp_path / "f.zarr"), expected)
    np.testing.assert_allclose(np.linalg.norm(expected, axis=1), 1, atol=1e-3)
    assert expected.feature.values[[0, -1]].tolist() == ["component0", "coarse_sparsity"]
    assert qfl.QuaternionMoments(n_features=32).fit(TILES).transform(TILES).shape == (12, 32)


def test_a_class_is_known_in_poses_that_training_never_showed(model):
    assert model.predict(texture("columns", random, 40, 35)[None]).values.tolist() == ["rows"]


def test_workers_learn_and_encode_what_threads_do(model, cluster, tmp_path):
    expected = model.features_.transform(TILES).values
    chunked = qfl.open_images(write_all(tmp_path)).chunk(image=5, y=9, x=20)
    with distributed.Client(cluster):
        np.testing.assert_array_equal(model.features_.transform(chunked), expected)
        again = qfl.QuaternionMoments().fit(chunked).transform(chunked)
        np.testing.assert_array_equal(again, expected)


def test_chunks_and_saving_change_nothing(model, tmp_path):
    expected = model.features_.transform(TILES).values
    chunked = qfl.open_images(write_all(tmp_path)).chunk(image=5, y=9, x=20)
    qfl.QuaternionMoments().fit(chunked).save(tmp_path / "codebook")
    np.testing.assert_array_equal(qfl.load(tmp_path / "codebook").transform(chunked), expected)


def test_an_image_gets_the_same_row_alone_and_among_others(model):
    others = np.concatenate([TILES[:3].astype("f4") * np.nan, TILES]).astype("f4")
    others[:3, :20] = TILES[:3, :20]
    together = model.features_.transform(np.tile(others, (4, 1, 1, 1)))
    np.testing.assert_array_equal(together[[7, 52]], model.features_.transform(TILES[[4, 4]]))


def write_all(folder):
    for i, (kind, tile) in enumerate(zip(KINDS, TILES, strict=True)):
        write_tiff(folder / "tiles" / kind / f"{i:02}.tif", tile)
    return folder / "tiles"


def test_tiles_that_are_all_or_mostly_nodata_are_learned_from_in_silence():
    tiles = TILES.astype("f4")
    tiles[0], tiles[1:9, :, 3:] = np.nan, np.nan
    with warnings.catch_warnings(action="error"):
        features = qfl.QuaternionMoments(n_textures=2).fit(tiles)
    rows = features.transform(TILES[9:]).values
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3)


def test_what_cannot_be_described_is_named(model):
    with pytest.raises(qfl.InputError, match=r"image 0 is 9×32 pixels, .* at least 17×17"):
        model.predict(TILES[:, :9]).compute()
    with pytest.raises(qfl.InputError, match="the same at every pixel"):
        qfl.QuaternionMoments().fit(TILES * 0)


def test_each_cell_of_a_map_is_what_its_window_gets_as_an_image(model, monkeypatch):
    monkeypatch.setattr(windows, "_WINDOWS_A_SIDE", 3)
    mosaic = np.hstack([texture(kind, random, 72, 30) for kind in CLASSES])
    crops = np.lib.stride_tricks.sliding_window_view(mosaic, (38, 38, 3))[::8, ::8, 0]
    expected = model.predict_proba(crops.reshape(-1, 38, 38, 3)).values
    found = model.classify_windows(mosaic, 38, 8).probability.values
    np.testing.assert_allclose(found, expected.T.reshape(2, *crops.shape[:2]), atol=2e-3)


def test_a_table_on_disk_trains_as_one_in_memory(model, monkeypatch):
    descriptors = model.features_.transform(TILES).compute()
    expected = qfl.SceneClassifier(model.features_, C=10).fit(descriptors, KINDS)
    monkeypatch.setattr(ridge_training, "MAX_TABLE_BYTES", 0)
    found = qfl.SceneClassifier(model.features_, C=10).fit(descriptors, KINDS)
    np.testing.assert_allclose(
        *(x.decision_function(descriptors) for x in (found, expected)), atol=1e-3
    )


@pytest.mark.parametrize("flags", ["", "--words 24 --patches 3000 --passes 2"])
def test_search_ranks_the_whole_store(qfl_command, tmp_path, flags):
    write_all(tmp_path)
    Path("tiles/rows/bad.tif").write_text("not an image")
    qfl_command("scenes learn tiles/*/[01]*.tif -o codebook", flags)
    with pytest.raises(SystemExit, match="3"):
        qfl_command("scenes encode codebook tiles -o f.zarr")
    command = "scenes search f.zarr tiles/rows/07.tif --top 99 --json r.json --sheet sheet.png"
    assert "\n1.0000  tiles/rows/07.tif\n" in qfl_command(command).out
    results = json.loads(Path("r.json").read_text())["results"]
    assert [row["label"] for row in results] == KINDS[::-1].tolist()
    assert Image.open("sheet.png").width > 600
    by_name = qfl.search("f.zarr", "07.tif", top=3)
    assert by_name.file.values[0].tolist() == [row["file"] for row in results[:3]]
    in_memory = qfl.search(qfl.open_features("f.zarr").compute(), "07.tif", top=3)
    np.testing.assert_allclose(in_memory, by_name, atol=1e-6)


def test_a_flag_of_the_papers_is_refused_with_the_default(qfl_command, tmp_path):
    with pytest.raises(SystemExit, match="--words is a parameter of --preset paper"):
        qfl_command("scenes learn", write_all(tmp_path), "-o out --preset default --words 9")


def test_the_only_image_that_features_were_learned_from_is_encoded():
    image = np.random.default_rng(0).integers(256, size=(1, 24, 24, 3), dtype=np.uint8)
    row = qfl.QuaternionMoments().fit(image).transform(image).values
    assert np.linalg.norm(row) == pytest.approx(1, abs=1e-2)
