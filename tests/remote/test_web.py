import logging
import os
import re
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
import xarray as xr

import qfl_dask as qfl
from qfl_dask.io.labels.image_tables import labels_from_table
from qfl_dask.locations import file_stamp
from qfl_dask.signatures import shown, unsigned
from tests.support import (
    GRID,
    S3_SETTINGS,
    contents_of,
    fields,
    ground_box,
    small_recipe,
    write_shapes,
    write_tiff,
)

CUBE, TRUTH, LABELS = fields(bands=3)


@pytest.fixture(scope="module")
def model():
    return small_recipe().fit(CUBE, LABELS)


def pixels_of(source):
    return qfl.open_raster(source).transpose("y", "x", "band").values


@pytest.mark.parametrize(
    ("text", "identity"),
    [
        ("https://h/a.tif?sv=1&se=2&skoid=3&sig=x%2F", "https://h/a.tif"),
        ("https://h/a.tif?X-Amz-Date=1&X-Amz-Signature=x", "https://h/a.tif"),
        ("https://h/a.tif?AWSAccessKeyId=k&Signature=x&Expires=1", "https://h/a.tif"),
        ("https://h/a.tif?Expires=1&Signature=x~&Key-Pair-Id=k", "https://h/a.tif"),
        ("https://me:pw@h/a.tif?api_key=x", "https://h/a.tif"),
        ("See ('ftp://me:pw@h/a.tif').", "See ('ftp://h/a.tif')."),
        ("abfs://box@account.dfs.core.windows.net/a", "abfs://box@account.dfs.core.windows.net/a"),
        ("what?sig=1.tif", "what?sig=1.tif"),
    ],
)
def test_a_url_loses_its_signature_and_login(text, identity):
    assert unsigned(text) == shown(text) == identity


def test_any_other_query_is_hidden_and_still_tells_files_apart():
    queries = ["id=3", "id=4", "key=a.tif", "key=b.tif", "se=north", "id=3&open=SESAME", "SESAME"]
    names = [unsigned(f"https://h/get?{query}") for query in queries]
    assert all(re.fullmatch(r"https://h/get\?qfl=[0-9a-f]{16}", name) for name in names)
    assert len(set(names)) == len(queries)
    assert list(map(unsigned, names)) == names
    assert unsigned("https://h/get?se=1&id=3&sig=x") == names[0]


def test_a_table_names_images_as_qfl_lists_them_or_under_any_signature(tmp_path):
    files = np.array([f"https://h/get?id={number}&sig=new" for number in range(3)], object)
    rows = f"{unsigned(files[0])},rye\nhttps://h/get?id=2&sig=old,oat\n"
    (tmp_path / "a.csv").write_text(f"file,class\n{rows}")
    assert labels_from_table(tmp_path / "a.csv", files).tolist() == ["rye", "", "oat"]


@pytest.mark.parametrize("rule", ["signed", "login", "flaky"])
@pytest.mark.parametrize("name", ["a.tif", "a b.img", "a.nc", "a.npy", "a.zarr", "a.vrt"])
def test_a_url_opens_like_the_file(url, rule, name):
    write_tiff(Path("a.tif"), CUBE, **GRID)
    write_tiff(Path("a b.img"), CUBE, driver="ENVI")
    rasterio.shutil.copy("a.tif", "a.vrt", "VRT")
    np.save("a.npy", CUBE)
    dataset = xr.Dataset({"cube": (("y", "x", "band"), CUBE)})
    dataset.to_netcdf("a.nc")
    dataset.to_zarr("a.zarr", zarr_format=2)
    np.testing.assert_array_equal(pixels_of(url(name, rule)), CUBE)


@pytest.mark.parametrize("rule", ["open", "signed"])
def test_a_world_file_beside_a_url_places_it(url, rule):
    write_tiff(Path("a.tif"), CUBE)
    Path("a.tfw").write_text("30\n0\n0\n-30\n500015\n3999985\n")
    assert qfl.open_raster(url("a.tif", rule)).rio.transform() == GRID["transform"]


@pytest.mark.parametrize("rule", ["open", "signed"])
def test_our_own_stores_open_on_a_server_that_lists_nothing(url, model, rule):
    model.save("model")
    write_tiff(Path("a.tif"), CUBE, **GRID)
    qfl.predict(url("model", rule), "a.tif", "map.zarr")
    np.testing.assert_array_equal(pixels_of(url("map.zarr", rule)), pixels_of("map.zarr"))


def test_a_file_changes_with_its_date_and_not_with_its_signature(url):
    write_tiff(Path("a.tif"), CUBE)
    first = file_stamp(url("a.tif", "signed"))
    assert file_stamp(url("a.tif", "signed", "again/SECRET%2B")) == first
    os.utime("a.tif", (1e9, 1e9))
    assert file_stamp(url("a.tif", "signed")) != first


def test_a_map_is_finished_under_a_new_signature(url, model):
    write_tiff(Path("a.tif"), CUBE, **GRID)
    assert qfl.predict(model, url("a.tif", "signed"), "maps").written
    again = qfl.predict(model, url("a.tif", "signed", "again/SECRET%2B"), "maps")
    assert again.finished == [Path("maps/a.tif")]


@pytest.mark.parametrize("rule", ["signed", "login"])
def test_nothing_shown_or_written_holds_a_secret(url, qfl_command, rule):
    write_tiff(Path("a.tif"), CUBE, **GRID)
    boxes = [ground_box(0, 0, 9, 9), ground_box(0, 14, 9, 23)]
    write_shapes("l.shp", boxes, crop=["rye", "oat"])
    raster, labels = url("a.tif", rule), f"--labels {url('l.shp', rule)} --label-field crop"
    commands = [
        f"pixels train {raster} {labels} --preset paper --radii 1 --trees 2 -o out/model",
        f"predict out/model {raster} -o out/map.zarr",
        f"pixels features out/model {raster} {labels} -o out/table.csv",
        f"assess out/map.zarr {labels} --json out/a.json --report out/a.html",
        f"info {raster} --json out/info.json",
    ]
    printed = "".join(text for command in commands for text in qfl_command(command))
    assert "SECRET" not in printed
    assert [name for name, x in contents_of(Path("out")).items() if b"SECRET" in x] == []


def test_no_error_or_log_holds_a_secret(url, caplog):
    caplog.set_level(logging.DEBUG)
    whole = write_tiff(Path("a.tif"), CUBE).read_bytes()
    Path("a.tif").write_bytes(whole[:900])
    with pytest.raises(qfl.InputError, match=r"a\.tif cannot be read: it is truncated") as error:
        pixels_of(url("a.tif", "signed"))
    assert "SECRET" not in str(error.value)
    assert [x.name for x in caplog.records if "SECRET" in x.getMessage()] == []


def test_a_refusal_and_an_outage_are_not_taken_for_a_missing_file(url):
    write_tiff(Path("a.tif"), CUBE)
    with pytest.raises(qfl.InputError, match=r"a\.tif is refused by its server \(403\)"):
        qfl.open_raster(url("a.tif", "signed", "expired"))
    with pytest.raises(qfl.InputError, match="out of reach: the server answers 503"):
        qfl.open_raster(url("a.tif", "down"))
    with pytest.raises(qfl.InputError, match=r"b\.tif does not exist"):
        qfl.open_raster(url("b.tif"))


@pytest.mark.parametrize("setting", ["GDAL's", "fsspec's"])
def test_one_setting_makes_the_requester_pay(url, web_server, monkeypatch, setting):
    import fsspec

    for name, value in S3_SETTINGS.items():
        monkeypatch.setenv(name, value)
    options = {"endpoint_url": f"http://{web_server}"}
    if setting == "GDAL's":
        monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    else:
        options["requester_pays"] = True
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    path = write_tiff(Path("a.tif"), CUBE).absolute()
    np.testing.assert_array_equal(pixels_of(f"s3://payer{path}"), CUBE)


def test_an_archive_of_signed_images_keeps_no_secret_and_is_not_redone(
    url, qfl_command, own_folder, classifier
):
    classifier.save("model")
    names = [f"images/rows/rows{number}.tif" for number in range(4)]

    def list_images(signature):
        Path("list.csv").write_text(
            "\n".join(["file", *(url(x, "signed", signature) for x in names)])
        )

    list_images("first/SECRET%2B")
    commands = [
        "predict model list.csv -o out/labels.csv",
        f"predict model {url(names[0], 'signed')} -o out/one.csv",
        "ingest list.csv -o out/images.zarr",
        "scenes encode model list.csv -o out/features.zarr",
        f"scenes search out/features.zarr {url(names[0], 'signed')} --json out/hits.json",
    ]
    assert "SECRET" not in "".join(text for command in commands for text in qfl_command(command))
    assert [name for name, x in contents_of(Path("out")).items() if b"SECRET" in x] == []
    for store in "out/images.zarr", "out/features.zarr":  # whose text is compressed
        files = xr.open_zarr(store, consolidated=False)["file"].values.tolist()
        assert files == [shown(url(name, "signed")) for name in names]
    list_images("again/SECRET%2B")
    assert qfl.predict("model", "list.csv", "out/labels.csv", update=True).finished
