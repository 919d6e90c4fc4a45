"""Opening a raster, and planning a few of its blocks, must not cost a task a chunk."""

import pickle
import tracemalloc

import dask.array as da
import geopandas as gpd
import numpy as np
import pytest
import rasterio
import zarr
from hypothesis import given
from hypothesis import strategies as st

import qfl_dask as qfl
from qfl_dask.io.labels.layers import UNLABELLED
from qfl_dask.io.rasters import reshaping
from qfl_dask.jobs.culling import TaskSource
from qfl_dask.jobs.runner import persist_array, stages_of
from qfl_dask.jobs.scheduling import current_scheduler
from tests.support import GRID, ground_box, write_tiff

SIDE, FAR = 100_000, 60_000  # the files hold zeros, but for a patch of sevens at FAR


def sparse_tiff(path, bands, dtype="uint16", coarseness=1, **profile):
    side, at = SIDE // coarseness, FAR // coarseness
    transform = GRID["transform"] @ rasterio.Affine.scale(coarseness)
    profile |= {"tiled": True, "sparse_ok": True, "bigtiff": "yes"}
    with rasterio.open(
        path, "w", "GTiff", side, side, bands, GRID["crs"], transform, dtype, **profile
    ) as file:
        file.write(np.full((bands, 8, 8), 7, dtype), window=((at, at + 8), (at, at + 8)))
    return path


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("huge")
    sparse_tiff(folder / "4.tif", 4)
    sparse_tiff(folder / "40.tif", 40)
    sparse_tiff(folder / "fine.tif", 1, "uint8", nodata=255)
    sparse_tiff(folder / "coarse.tif", 1, "uint8", coarseness=2)
    for name, dims in ("cube", ("band", "y", "x")), ("plane", ("y", "x")):
        shape, chunks = (4, SIDE, SIDE)[-len(dims) :], (4, 256, 256)[-len(dims) :]
        stored = zarr.create_array(
            folder / f"{name}.zarr", shape=shape, chunks=chunks, dtype="u2", dimension_names=dims
        )
        stored[..., FAR : FAR + 8, FAR : FAR + 8] = 7
    return folder


@pytest.fixture
def traced(huge, monkeypatch):
    monkeypatch.chdir(huge)
    qfl.open_labels("plane.zarr", like="4.tif")  # imports what is needed
    tracemalloc.start()
    yield
    tracemalloc.stop()


def block_at(array, *pixel):
    """The block that holds a pixel, from a graph of a few tasks; and the pixel's value."""
    assert sum(len(x) for x in array.dask.layers.values() if x.is_materialized()) < 20
    starts = [np.cumsum([0, *sizes]) for sizes in array.chunks]
    index = [int(x.searchsorted(at, "right")) - 1 for x, at in zip(starts, pixel, strict=True)]
    graph = TaskSource([array]).graph_for([key := (array.name, *index)])
    assert len(graph) < 250
    assert tracemalloc.get_traced_memory()[1] < 30 << 20
    tracemalloc.stop()  # reading may take more
    block = current_scheduler()(graph, key)
    tracemalloc.start()
    return block, block[tuple(at - x[i] for at, x, i in zip(pixel, starts, index, strict=True))]


INNER = ground_box(1000, 1000, 99_000, 99_000).bounds


@pytest.mark.parametrize("file", ["4.tif", "40.tif"])
@pytest.mark.parametrize(
    ("options", "at", "expected"),
    [
        ({"scale": 2, "offset": 1, "nodata": 0}, FAR, 15),
        ({"bands": [4, 1]}, FAR, 7),
        ({"bounds": INNER}, FAR - 1000, 7),
        ({"resolution": 60, "bands": [1, 2]}, FAR // 2, 7),
        ({"mask": "coarse.tif", "mask_values": [7]}, FAR, np.nan),
    ],
)
def test_every_way_of_reading_is_lazy(traced, file, options, at, expected):
    np.testing.assert_equal(block_at(qfl.open_raster(file, **options).data, 0, at, at)[1], expected)


@pytest.mark.parametrize(
    "source", [["fine.tif", "coarse.tif"], ["40.tif", "coarse.tif"], "cube.zarr", "plane.zarr"]
)
def test_band_files_and_stores_are_lazy(traced, source):
    cube = pickle.loads(pickle.dumps(qfl.open_raster(source)))
    assert block_at(cube.data, len(cube) - 1, FAR, FAR)[1] == 7


@pytest.mark.parametrize(
    "options", [{"source": "coarse.tif"}, {"source": "fine.tif", "unlabelled": 0}]
)
def test_label_rasters_are_lazy(traced, options):
    labels = qfl.open_labels(like="40.tif", **options)
    assert block_at(labels.data, FAR, FAR)[1] == 7
    assert block_at(labels.data, 0, 0)[1] == UNLABELLED
    assert not stages_of(labels.data)


def test_a_block_with_no_shape_takes_no_memory(traced):
    box = ground_box(FAR, FAR, FAR + 8, FAR + 8)
    frame = gpd.GeoDataFrame({"class": [5]}, geometry=[box], crs=GRID["crs"])
    opened = qfl.open_labels(frame, like="40.tif")
    for labels in opened, qfl.open_labels(opened, like="40.tif"):
        for array, inside, outside in (labels.data, 5, UNLABELLED), (labels["shape"].data, 1, 0):
            assert block_at(array, FAR, FAR)[1] == inside
            block, value = block_at(array, 0, 0)
            assert (block.strides, value) == ((0, 0), outside)


@pytest.mark.parametrize(("corner", "zero"), [(np.nan, 0), (2, UNLABELLED)])
def test_a_stage_finds_whether_zero_is_a_class(tmp_path, corner, zero):
    values = np.zeros((1100, 1100, 1), "f4")
    values[5, 5], values[-1, -1] = 1, corner
    labels = qfl.open_labels(write_tiff(tmp_path / "labels.tif", values)).data
    assert [stage.shape for stage in stages_of(labels)] == [labels.numblocks, (1, 1)]
    for found in persist_array(labels, "Labels"), labels:
        assert found[5, 4:6].compute().tolist() == [zero, 1]


def test_empty_chunks_do_not_hinder_a_mask():
    values = np.arange(24.0).reshape(4, 6, 1)
    cube = da.from_array(values, ((2, 0, 2), (6,), (1,)))
    found = qfl.open_raster(cube, mask=values[..., 0], mask_values=[13])
    np.testing.assert_array_equal(found[0], np.where(values == 13, np.nan, values)[..., 0])


@given(st.data())
def test_reshaping_agrees_with_numpy(data):
    values, sizes = np.arange(6 * 9 * 8).reshape(6, 9, 8), st.tuples(*[st.integers(1, 9)] * 3)
    cube, other = (da.from_array(x, data.draw(sizes)) for x in (values, values / 2))
    bands = data.draw(st.lists(st.integers(0, 5), min_size=1, max_size=8))
    spans = [(data.draw(st.integers(0, 3)), data.draw(st.integers(4, n))) for n in values.shape]
    window = tuple(slice(*span) for span in spans)
    np.testing.assert_array_equal(reshaping.take_bands(cube, bands), values[bands])
    np.testing.assert_array_equal(reshaping.crop(cube, *spans), values[window])
    joined = reshaping.concatenate([cube, other])
    np.testing.assert_array_equal(joined, np.concatenate([values, values / 2]))
