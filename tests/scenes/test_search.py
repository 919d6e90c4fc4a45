import json
from pathlib import Path

import distributed
import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
import zarr
from affine import Affine

import qfl_dask as qfl
from qfl_dask.scenes import codes, ranking, search
from tests.support import texture, write_tiff

random = np.random.default_rng(0)
KINDS = np.arange(600) % 6
TABLE = (random.normal(size=(6, 24))[KINDS] + random.normal(0, 0.5, (600, 24))).astype(np.float32)
FILES = np.array([f"tiles/{kind}/{row}.tif" for row, kind in enumerate(KINDS)], object)


def write_store(path, table=TABLE):
    array = xr.DataArray(table, {"file": ("image", FILES)}, ("image", "feature"))
    encoding = {"x": {"chunks": (70, 24)}, "file": {"chunks": (50,)}}
    array.to_dataset(name="x").to_zarr(path, mode="w", consolidated=False, encoding=encoding)
    return path


def precision(rows, kinds):
    return np.mean(kinds[rows] == kinds[:, None])


@pytest.fixture
def scanning(monkeypatch):
    """600 rows count as a large archive, which is scanned in several blocks."""
    monkeypatch.setattr(ranking, "N_CANDIDATES", 150)
    monkeypatch.setattr(ranking, "MOST_IN_ONE_GRAPH", 150)
    monkeypatch.setattr(codes, "_MOST_ROWS", 64)


def test_neighbourhoods_rank_better_than_cosines():
    noisy = random.normal(size=(6, 64))[KINDS] + random.normal(0, 2, (600, 64))
    assert precision(qfl.search(noisy, noisy, 100, diffusion=False).row.values, KINDS) < 0.7
    assert precision(qfl.search(noisy, noisy, 100).row.values, KINDS) > 0.85


def test_an_image_finds_itself_first_whatever_else_is_asked():
    found = qfl.search(TABLE, TABLE, 600)
    np.testing.assert_array_equal(found.row[:, 0], np.arange(600))
    np.testing.assert_allclose(found[:, 0], 1, atol=1e-4)
    assert (np.diff(found.values) <= 0).all()
    np.testing.assert_allclose(qfl.search(TABLE, TABLE[7], 600)[0], found[7], atol=1e-4)


def test_a_scan_finds_the_greatest_cosines(scanning):
    centred = TABLE - TABLE.mean(axis=0)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    found = qfl.search(TABLE, TABLE[:7], 5, diffusion=False)
    np.testing.assert_array_equal(found.row, np.argsort(-units[:7] @ units.T)[:, :5])
    np.testing.assert_allclose(found, np.sort(units[:7] @ units.T)[:, :-6:-1], atol=1e-4)


def test_a_store_that_is_read_by_chunks_gives_the_hits_of_its_table(
    scanning, monkeypatch, tmp_path
):
    expected = qfl.search(TABLE, TABLE[:3] + 0.01, 40)
    for module in codes, search:
        monkeypatch.setattr(module, "SMALL_BYTES", 0)
    found = qfl.search(write_store(tmp_path / "e.zarr"), TABLE[:3] + 0.01, 40, keep=False)
    np.testing.assert_array_equal(found.row, expected.row)


def test_chunks_and_workers_change_no_hit(scanning, cluster, tmp_path):
    expected = qfl.search(TABLE, TABLE[:3] + 0.01, 40)
    assert expected.row[:, 0].values.tolist() == [0, 1, 2]
    assert (KINDS[expected.row] == KINDS[:3, None]).all()
    with distributed.Client(cluster):
        found = qfl.search(write_store(tmp_path / "e.zarr"), TABLE[:3] + 0.01, 40)
    np.testing.assert_array_equal(found.row, expected.row)


@pytest.mark.parametrize("is_large", [False, True])
def test_examples_make_one_query(request, is_large):
    if is_large:
        request.getfixturevalue("scanning")
    found = qfl.search(TABLE, TABLE[[0, 1]], 140, together=True)
    assert found.shape == (1, 140)
    assert set(KINDS[found.row[0]]) == {0, 1}


def test_a_counter_example_pushes_its_kind_down_and_is_no_hit():
    between = (TABLE[KINDS == 0].mean(axis=0) + TABLE[KINDS == 1].mean(axis=0)) / 2
    for unwanted in 0, 1:
        found = qfl.search(TABLE, between, 600, unlike=TABLE[[unwanted, unwanted + 6]])
        assert set(KINDS[found.row[0, :80]]) == {1 - unwanted}
        assert set(range(600)) - set(found.row.values[0]) == {unwanted, unwanted + 6}


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("0.tif", {"unlike": "0/0.tif"}, "both an example and a counter-example"),
        ("0.tif", {"unlike": "1.tif", "together": False}, "belong to one query"),
        (["0.tif", "nowhere.tif"], {}, "It has no nowhere.tif"),
        ("9.tif", {}, "9.tif could not be encoded"),
        ("0.tif", {"path": "hits.txt"}, "must end in .csv"),
        (TABLE[:1, :5], {}, "rows of 24 features"),
    ],
)
def test_a_bad_query_is_refused(tmp_path, query, options, message):
    store = write_store(tmp_path / "e.zarr", np.where(np.arange(600)[:, None] == 9, np.nan, TABLE))
    with pytest.raises(qfl.InputError, match=message):
        qfl.search(store, query, **options)


@pytest.mark.parametrize("table", [np.ones((1, 4)), np.ones((30, 4)), np.eye(3), np.eye(2, 2000)])
def test_the_least_archives_can_be_searched(table):
    found = qfl.search(table, table[0])
    assert found.row[0, 0] == 0
    assert np.isfinite(found).all()


@pytest.mark.parametrize("is_held", [False, True])
def test_a_name_may_lack_its_folders_and_its_suffix(tmp_path, monkeypatch, is_held):
    for module in () if is_held else (codes, search):
        monkeypatch.setattr(module, "SMALL_BYTES", 0)
    names = ["tiles/1/7.tif", "300.tif", "3/9", "7"]
    found = qfl.search(write_store(tmp_path / "e.zarr"), names, 1, keep=is_held)
    assert found.row.values.ravel().tolist() == [7, 300, 9, 7]


def test_only_the_names_of_hits_are_read(tmp_path):
    store = write_store(tmp_path / "e.zarr")
    for chunk in set(range(12)) - {3}:
        (store / "file" / "c" / str(chunk)).write_text("damaged")
    assert qfl.search(store, TABLE[160], 1).file.item() == FILES[160]
    with pytest.raises(qfl.InputError, match="damaged"):
        qfl.search(store, TABLE[0], 1)


def test_a_store_is_held_until_it_changes(tmp_path, monkeypatch):
    store, reads = write_store(tmp_path / "e.zarr"), []
    read = codes.Codes.of
    monkeypatch.setattr(codes.Codes, "of", lambda *given: reads.append(1) or read(*given))
    assert [qfl.search(store, TABLE[row], 1).row.item() for row in (4, 5)] == [4, 5]
    assert len(reads) == 1
    zarr.open_array(store / "x")[:] = TABLE[::-1]
    assert qfl.search(store, TABLE[4], 1).row.item() == 595
    qfl.search(store, TABLE[4], keep=False)
    assert not search._kept


def test_the_command_writes_hits_with_their_footprints(qfl_command):
    for row in range(12):
        kind = ("checks", "rows")[row % 2]
        place = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500_000 + 320 * row, 0, -10, 320)}
        write_tiff(Path(f"tiles/{kind}/{row}.tif"), texture(kind, random, 32, 32), **place)
    qfl_command("scenes learn tiles -o codebook")
    qfl_command("scenes encode codebook tiles -o f.zarr")
    command = "scenes search f.zarr 1.tif tiles/rows/3.tif --unlike 0.tif --unlike 2.tif --top 6"
    qfl_command(command, "-o hits.csv --json hits.json --sheet hits.png")
    hits = pd.read_csv("hits.csv")
    assert hits.label.tolist() == ["rows"] * 6
    assert hits["rank"].tolist() == [1, 2, 3, 4, 5, 6]
    assert len(json.loads(Path("hits.json").read_text())["unlike"]) == 2
    lefts = [500_000 + 320 * int(Path(file).stem) for file in hits.file]
    outlines = geopandas.GeoSeries(shapely.from_wkt(hits.WKT), crs=4326).to_crs(32633)
    np.testing.assert_allclose(outlines.bounds.minx, lefts, atol=0.1)
    for name, read in ("h.gpkg", geopandas.read_file), ("h.parquet", geopandas.read_parquet):
        qfl_command(command, "-o", name)
        assert read(name).bounds.minx.tolist() == lefts
    some = qfl.open_features("f.zarr")[::-1][:5]
    qfl.search(some, some[:2], 1, path="some.gpkg")
    written = geopandas.read_file("some.gpkg")
    assert written.bounds.minx.tolist() == [500_000 + 320 * int(Path(x).stem) for x in written.file]
    with pytest.raises(qfl.InputError, match=r"77 is neither a file nor a name in f\.zarr"):
        qfl.search("f.zarr", "77")
    with pytest.raises(SystemExit, match="--overwrite"):
        qfl_command(command, "-o hits.csv")
