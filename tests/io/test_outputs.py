import csv

import numpy as np
import pytest

import qfl_dask as qfl
from qfl_dask import InputError
from qfl_dask.io.outputs.staging import staged
from qfl_dask.io.rasters.opening import identity_of
from qfl_dask.io.stores import new_store, read_record
from qfl_dask.io.tables import write_csv
from tests.support import write_tiff


def write(path, kind="codebook", overwrite=False, fail=False, **notes):
    with staged(path, kind, overwrite) as target, new_store(target, kind) as (_, record):
        record |= notes
        if fail:
            raise KeyboardInterrupt


def test_an_output_is_replaced_only_on_request_and_only_when_whole(tmp_path):
    path = tmp_path / "out"
    write(path, note="first")
    with pytest.raises(InputError, match="`overwrite=True`"):
        write(path, note="second")
    with pytest.raises(KeyboardInterrupt):
        write(path, overwrite=True, fail=True, note="third")
    assert read_record(path, "codebook")["note"] == "first"
    write(path, overwrite=True, note="fourth")
    assert read_record(path, "codebook")["note"] == "fourth"
    assert list(tmp_path.iterdir()) == [path]


def test_overwrite_spares_what_is_not_the_same_kind_of_output(tmp_path):
    write(tmp_path / "store", "images")
    (tmp_path / "photo.tif").write_text("mine")
    for path in tmp_path, tmp_path / "store", tmp_path / "photo.tif":
        with pytest.raises(InputError, match="is not a qfl codebook store, so it stays"):
            write(path, overwrite=True)
    with pytest.raises(InputError, match="is not a file"), staged(tmp_path / "store", None, True):
        pass


def test_nothing_is_written_inside_a_store(tmp_path):
    write(tmp_path / "store")
    with pytest.raises(InputError, match="lies inside the store"):
        write(tmp_path / "store" / "inner")


def test_an_unfinished_store_does_not_open(tmp_path):
    with new_store(tmp_path / "out", "features"), pytest.raises(InputError, match="never finished"):
        read_record(tmp_path / "out", "features")


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "a.csv", [{"name": ["=1+1", "@x", "a;=2", "forêt"], "id": [-1, 2, 3, 4]}])
    text = (tmp_path / "a.csv").read_text("utf-8")
    rows = list(csv.reader(text.splitlines()))
    assert rows == [["name", "id"], ["'=1+1", "-1"], ["'@x", "2"], ["a;=2", "3"], ["forêt", "4"]]
    assert '"a;=2"' in text


def test_a_geotiff_has_the_identity_that_maps_of_release_0_1_record(tmp_path, monkeypatch):
    monkeypatch.setattr("qfl_dask.io.rasters.gdal_rasters.file_stamp", lambda path: 1)
    path = write_tiff(tmp_path / "a.tif", np.ones((40, 40, 4), "u2"))
    assert identity_of(qfl.open_raster(path)) == "a4e505f30ab32a2cb48741dc45317239"
