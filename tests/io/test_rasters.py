import dask
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr
from scipy.io import savemat

import qfl_dask as qfl
from qfl_dask.io.outputs.maps import Origin, ingest_raster
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.opening import open_stored
from tests.support import GRID, fields, refuse_to_compute, write_tiff

CUBE, TRUTH, LABELS = fields(270, 300, 5)
PLANES = np.moveaxis(CUBE, 2, 0)


def test_every_format_opens_lazily_as_the_same_cube(tmp_path):
    write_tiff(tmp_path / "striped.tif", CUBE, **GRID)
    write_tiff(tmp_path / "tiled.tif", CUBE, tiled=True, compress="deflate", interleave="band")
    write_tiff(tmp_path / "envi.img", CUBE, driver="ENVI")
    np.save(tmp_path / "last.npy", CUBE.astype(">i2"))
    savemat(tmp_path / "cube.mat", {"cube": CUBE, "truth": TRUTH, "wavelengths": np.arange(5)})
    dataset = xr.Dataset({"radiance": (("y", "x", "wavelength"), CUBE)})
    dataset.to_zarr(tmp_path / "other.zarr", consolidated=False)
    for name in "striped.tif", "tiled.tif", "envi.img", "last.npy", "cube.mat", "other.zarr":
        with dask.config.set(scheduler=refuse_to_compute):
            cube = qfl.open_raster(tmp_path / name)
        assert cube.dims == ("band", "y", "x")
        np.testing.assert_array_equal(cube, PLANES)
    assert qfl.open_labels(tmp_path / "cube.mat", like=cube).max() == 300


@pytest.mark.parametrize("options", [{}, {"tiled": True}, {"endianness": "big"}])
def test_many_interleaved_bands_are_sorted_into_planes(tmp_path, options):
    cube = fields(259, 257, 45)[0]
    found = qfl.open_raster(write_tiff(tmp_path / "cube.tif", cube, **options))
    np.testing.assert_array_equal(found, np.moveaxis(cube, 2, 0), strict=True)


def test_the_band_axis_of_a_bare_array_is_inferred_or_given():
    assert qfl.open_raster(PLANES[:, :, :270]).shape == (5, 270, 270)
    assert qfl.open_raster(PLANES, band_axis="first").shape == PLANES.shape


def test_several_candidate_arrays_are_listed(tmp_path):
    savemat(tmp_path / "two.mat", {"a": CUBE, "b": CUBE[..., :2]})
    with pytest.raises(qfl.InputError, match=r"holds a \(270, 300, 5\), b .* `variable`"):
        qfl.open_raster(tmp_path / "two.mat")
    assert len(qfl.open_raster(tmp_path / "two.mat", variable="b")) == 2


def test_scale_and_offset_are_applied_and_nodata_becomes_nan(tmp_path):
    path = write_tiff(tmp_path / "scaled.tif", CUBE, nodata=int(CUBE[0, 0, 0]), **GRID)
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets = [1e-4] * 5, [-0.1] * 5
    expected = np.where(CUBE[0, 0, 0] == PLANES, np.nan, PLANES * 1e-4 - 0.1)
    for source in path, rioxarray.open_rasterio(path):
        np.testing.assert_allclose(qfl.open_raster(source), expected, atol=1e-6)


def test_alpha_masks_the_other_bands(tmp_path):
    rgba = np.dstack([CUBE[..., :3] // 20, 255 * (TRUTH > 3)]).astype(np.uint8)
    cube = qfl.open_raster(write_tiff(tmp_path / "rgba.tif", rgba))
    np.testing.assert_array_equal(cube, np.where(TRUTH > 3, PLANES[:3] // 20, np.nan))


@pytest.mark.parametrize("name", ["cube.tif", "tiled.tif", "cube.img", "cube.npy", "cube.mat"])
def test_a_truncated_file_is_an_error_that_names_it(tmp_path, name):
    write_tiff(tmp_path / "cube.tif", CUBE)
    write_tiff(tmp_path / "tiled.tif", CUBE, tiled=True)
    write_tiff(tmp_path / "cube.img", CUBE, driver="ENVI")
    np.save(tmp_path / "cube.npy", CUBE)
    savemat(tmp_path / "cube.mat", {"cube": CUBE})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:700_000])
    with pytest.raises(qfl.InputError, match=f"{name} (cannot be read|is truncated|is damaged)"):
        qfl.open_raster(tmp_path / name).compute()


def test_the_cube_store_keeps_crs_wavelengths_and_nodata(tmp_path):
    path = write_tiff(tmp_path / "cube.tif", CUBE, nodata=-9999, **GRID)
    with rasterio.open(path, "r+") as file:
        for band in file.indexes:
            file.update_tags(band, wavelength=band / 2)
    ingest_raster(open_stored(path), Output(tmp_path / "cube.zarr"), Origin())
    plain = xr.open_zarr(tmp_path / "cube.zarr", decode_coords="all", consolidated=False).cube
    for cube in open_stored(tmp_path / "cube.zarr"), plain:
        np.testing.assert_array_equal(cube, PLANES, strict=True)
        assert (cube.rio.crs, cube.rio.transform()) == (GRID["crs"], GRID["transform"])
        assert cube.rio.nodata == -9999
        assert cube.wavelength.values.tolist() == [500, 1000, 1500, 2000, 2500]


def test_declared_nodata_makes_zero_a_class(tmp_path):
    values = np.array([[0, 1, 255]] * 2, np.uint8)[..., None]
    for options, classes in ({}, {1, 255}), ({"nodata": 255}, {0, 1}):
        path = write_tiff(tmp_path / f"{len(options)}.tif", values, **options, **GRID)
        for source in path, rioxarray.open_rasterio(path, masked=True):
            labels = qfl.open_labels(source)
            assert set(labels.values.ravel()) == classes | {labels.attrs["nodata"]}


@pytest.mark.parametrize("name", ["map.tif", "map.zarr"])
@pytest.mark.parametrize("angle", [0, 20, 90])
@pytest.mark.parametrize(("start", "step"), [(0, 1), (10, 3)])
def test_a_map_lies_where_its_pixels_do(tmp_path, name, angle, start, step):
    transform = GRID["transform"] @ rasterio.Affine.rotation(angle)
    path = write_tiff(tmp_path / "in.tif", LABELS[..., None], **GRID | {"transform": transform})
    part = np.s_[start::step, 2 * start :: step]
    qfl.write_map(qfl.open_raster(path)[0][part].assign_attrs(nodata=0), tmp_path / name)
    found = qfl.open_raster(tmp_path / name)
    np.testing.assert_array_equal(found[0], LABELS[part], strict=True)
    assert (found.rio.crs, found.rio.nodata) == (GRID["crs"], 0)
    for x, y in (0, 0), (5, 7):
        expected = transform @ (2 * start + x * step + 0.5, start + y * step + 0.5)
        assert found.rio.transform() @ (x + 0.5, y + 0.5) == pytest.approx(expected, abs=1e-3)


def test_overwriting_a_map_removes_its_old_overviews(tmp_path):
    for name in "map.tif", "map.tif.ovr":
        write_tiff(tmp_path / name, LABELS[..., None])
    qfl.write_map(xr.DataArray(TRUTH, dims=("y", "x")), tmp_path / "map.tif", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["map.tif"]


def test_labels_that_are_upside_down_are_refused_without_a_crs():
    axes = {"y": np.arange(270.0), "x": np.arange(300.0)}
    cube = xr.DataArray(PLANES, axes, ("band", "y", "x"))
    with pytest.raises(qfl.InputError, match=r"covers \(-0.5, 269.5\) to"):
        qfl.open_labels(xr.DataArray(LABELS, axes)[::-1], like=cube)


def test_a_mask_makes_zero_a_class_and_an_unused_marker_is_ambiguous():
    values = np.array([[0, 1, 2]] * 2)
    assert qfl.open_labels(np.ma.masked_equal(values, 2)).values[0, :2].tolist() == [0, 1]
    declared = xr.DataArray(values, dims=("y", "x"), attrs={"nodata": 255})
    with pytest.raises(qfl.InputError, match="0 may be a class or the background"):
        qfl.open_labels(declared).compute()
    np.testing.assert_array_equal(qfl.open_labels(declared, unlabelled=255), values)


def test_nodata_may_be_given_or_come_from_a_bare_zarr_array(tmp_path):
    fill = int(CUBE[0, 0, 0])
    zarr.create_array(tmp_path / "bare.zarr", data=CUBE, attributes={"nodata": fill})
    for cube in qfl.open_raster(CUBE, nodata=fill), qfl.open_raster(tmp_path / "bare.zarr"):
        np.testing.assert_array_equal(cube.isnull(), fill == PLANES)


def test_real_files_open(real_data):
    salinas = qfl.open_raster(real_data / "salinas-a/SalinasA_corrected.mat")
    assert salinas.shape == (204, 83, 86)
    labels = qfl.open_labels(real_data / "salinas-a/SalinasA_gt.mat", like=salinas)
    assert np.unique(labels)[1:].tolist() == [1, 10, 11, 12, 13, 14]
    with pytest.raises(qfl.InputError, match=r"Jasper.mat holds .*Y \(198, 10000\)"):
        qfl.open_raster(real_data / "jasper-ridge/Jasper.mat")
    envi = qfl.open_raster(real_data / "formats/caltech_425_7_7_nm")
    assert 370 < envi.wavelength[0] < envi.wavelength[-1] < 2510
