import uuid
from contextlib import nullcontext
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import qfl_dask as qfl
from qfl_dask.io.outputs import publishing
from qfl_dask.jobs.progress import reporting_to
from qfl_dask.locations import files_under, locate, names_in, remove
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

pytestmark = pytest.mark.integration


@pytest.fixture
def bucket(s3_server, here):
    """A prefix that holds the inputs."""
    url = f"s3://bucket/{uuid.uuid4().hex}"
    locate(url).fs.put(f"{Path.cwd()}/", locate(url).path, recursive=True)
    yield url
    s3_server.write_text("0")


def test_a_map_from_bucket_to_bucket_with_failing_requests(bucket, s3_server, qfl_command):
    expected = qfl.load("pixels").predict("cube.tif")
    s3_server.write_text("23")
    for name in "map.tif", "map.zarr":
        command = f"predict {bucket}/pixels {bucket}/cube.tif -o {bucket}/out/{name}"
        qfl_command(command)
        np.testing.assert_array_equal(qfl.open_raster(f"{bucket}/out/{name}")[0], expected)
        assert "already finished" in qfl_command(command).out
    assert {"GET", "HEAD", "PUT"} <= set(s3_server.with_name("failed").read_text().split())
    assert not any(name.startswith(".") for name in names_in(locate(f"{bucket}/out")))


def test_an_archive_in_a_bucket_with_failing_requests(bucket, s3_server, qfl_command, features):
    s3_server.write_text("41")
    encode = f"scenes encode {bucket}/scenes {bucket}/images -o {bucket}/f.zarr"
    qfl_command(encode)
    stored, expected = qfl.open_features(f"{bucket}/f.zarr"), features.transform("images")
    np.testing.assert_array_equal(stored, expected)
    assert stored.label.values.tolist() == expected.label.values.tolist()
    s3_server.write_text("0")
    locate(f"{bucket}/images/rows/new.tif").write_bytes(Path("images/rows/rows0.tif").read_bytes())
    assert "1 was processed" in qfl_command(encode, "--update").out
    qfl_command(f"scenes train {bucket}/f.zarr -o {bucket}/model")
    qfl_command(f"predict {bucket}/model {bucket}/images/rows/*.tif -o {bucket}/out.csv")
    with locate(f"{bucket}/out.csv").open() as file:
        assert pd.read_csv(file).label.tolist() == ["rows"] * 9


def test_worker_processes_need_only_the_bucket(bucket, doomed):
    flags = f"--scratch {bucket}/scratch --processes --workers 2"
    assert doomed(f"predict pixels {bucket}/cube.tif -o map.tif {flags}").returncode == 0
    expected = qfl.load("pixels").predict("cube.tif")
    np.testing.assert_array_equal(qfl.open_raster("map.tif")[0], expected)
    assert not files_under(locate(f"{bucket}/scratch"))


def test_a_store_half_copied_into_place_is_unfinished_and_then_resumed(
    bucket, qfl_command, monkeypatch
):
    qfl_command(f"predict other cube.tif -o {bucket}/map.zarr")
    command = f"predict pixels cube.tif -o {bucket}/map.zarr"

    def fail(*_):
        raise OSError("the connection is lost")

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "copy_file", fail)
        with pytest.raises(SystemExit, match="connection is lost"):
            qfl_command(command, "--overwrite")
    with pytest.raises(qfl.InputError, match="never finished"):
        qfl.open_raster(f"{bucket}/map.zarr")
    remove(locate(f"{bucket}/.map.zarr.partial"))  # which never has the only copy
    assert "already finished" in qfl_command(command).out
    expected = qfl.load("pixels").predict("cube.tif")
    np.testing.assert_array_equal(qfl.open_raster(f"{bucket}/map.zarr")[0], expected)
    with pytest.raises(SystemExit, match="is not a qfl images store, so it stays"):
        qfl_command(f"ingest images -o {bucket}/images --overwrite")


def test_an_interrupted_store_in_a_bucket_keeps_its_blocks(s3_server, here):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    path, counts = locate(f"s3://bucket/{uuid.uuid4().hex}/cube.zarr"), []
    with (
        pytest.raises(KeyboardInterrupt),
        reporting_to(lambda title: nullcontext(stop)),
        dask.config.set(scheduler="synchronous"),
    ):
        qfl.ingest("cube.tif", path)
    with reporting_to(lambda title: nullcontext(lambda done, total: counts.append(done))):
        qfl.ingest("cube.tif", path)
    assert counts == [4, 5, 6, 7, 8, 9]
    np.testing.assert_array_equal(qfl.open_raster(path), qfl.open_raster("cube.tif"))
    assert names_in(path.parent) == ["cube.zarr"]


@pytest.mark.parametrize("protocol", ["s3", "memory"])
def test_files_with_sidecars_and_containers(s3_server, tmp_path, protocol):
    cube, url = fields(20, 30, 4)[0], f"{protocol}://bucket/{uuid.uuid4().hex}"
    write_tiff(tmp_path / "a.img", cube, driver="ENVI", **GRID)
    write_tiff(tmp_path / "b.tif", cube, **GRID)
    np.save(tmp_path / "c.npy", cube)
    dataset = xr.Dataset({"cube": (("y", "x", "band"), cube)})
    dataset.to_netcdf(tmp_path / "d.nc")
    dataset.to_zarr(tmp_path / "e.zarr", consolidated=False)
    write_shapes(tmp_path / "f.shp", [ground_box(0, 0, 2, 3)], label=[5])
    locate(url).fs.put(f"{tmp_path}/", locate(url).path, recursive=True)
    for name in "a.img", "a.hdr", "b.tif", "c.npy", "d.nc", "e.zarr":
        np.testing.assert_array_equal(qfl.open_raster(f"{url}/{name}"), np.moveaxis(cube, 2, 0))
    assert (qfl.open_labels(f"{url}/f.shp", like=f"{url}/b.tif") == 5).sum() == 6
    locate(f"{url}/b.tif").write_bytes(
        write_tiff(tmp_path / "b.tif", cube + 1, **GRID).read_bytes()
    )
    np.testing.assert_array_equal(qfl.open_raster(f"{url}/b.tif"), np.moveaxis(cube + 1, 2, 0))


def test_brackets_in_a_name_are_no_pattern(bucket, qfl_command):
    for name in "m1", "m[1]":
        qfl_command(f"predict other cube.tif -o {bucket}/out/{name}.zarr --confidence")
    before = files_under(locate(f"{bucket}/out/m1.zarr"))
    qfl_command(f"predict other cube.tif -o {bucket}/out/m[1].zarr --overwrite")
    assert files_under(locate(f"{bucket}/out/m1.zarr")) == before
    assert not any("partial" in name for name in files_under(locate(f"{bucket}/out")))
