"""Google Cloud and Azure, as far as they can be checked without their services."""

import fsspec
import numpy as np
import pytest

from qfl_dask.io.gdal import read_with
from qfl_dask.io.gdal_access import access_options, gdal_name
from qfl_dask.locations import locate, remove
from tests.support import fields, write_tiff

AZURE = "abfs://box@acc.dfs.core.windows.net/a/b.tif"


@pytest.fixture
def azure(monkeypatch):
    pytest.importorskip("adlfs")
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    monkeypatch.setitem(fsspec.config.conf, "abfs", {"sas_token": "?sig=dummy"})


def test_an_azure_url_keeps_its_account_and_gdal_gets_its_token(azure):
    assert str(locate(AZURE).with_name("c.tif")) == AZURE.replace("b.tif", "c.tif")
    assert gdal_name(AZURE) == "/vsiaz/box/a/b.tif"
    options = access_options(AZURE)
    assert options["AZURE_STORAGE_ACCOUNT"] == "acc"
    assert options["AZURE_STORAGE_SAS_TOKEN"] == "sig=dummy"


def test_a_file_on_azure_is_removed(azure, monkeypatch):
    url, removed = locate(AZURE), []
    monkeypatch.setattr(url.fs, "find", lambda path, detail: [path])  # as adlfs answers for a file
    monkeypatch.setattr(url.fs, "rm_file", removed.append)
    remove(url)
    assert removed == ["box/a/b.tif"]


def test_gdal_reads_google_cloud_with_the_token_of_gcsfs(url, web_server, tmp_path, monkeypatch):
    for name in "GCSFS_NO_TELEMETRY", "NO_GCE_CHECK":  # each would ask the metadata address
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    pytest.importorskip("gcsfs")
    from google.oauth2.credentials import Credentials

    for protocol in "gs", "gcs":
        options = {"endpoint_url": f"http://{web_server}", "token": Credentials("SECRET")}
        monkeypatch.setitem(fsspec.config.conf, protocol, options)
    monkeypatch.setattr("qfl_dask.io.gdal_access._has_sidecars", lambda url: False)
    cube = fields(bands=1)[0]
    path = f"gs://bearer{write_tiff(tmp_path / 'a.tif', cube)}"
    np.testing.assert_array_equal(read_with(path, lambda dataset: dataset.read(1)), cube[..., 0])
    assert "GDAL_HTTP_HEADERS" not in access_options("gs://bearer/a.vrt")
