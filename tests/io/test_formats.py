"""Each kind of file that holds a cube gives the same cube."""

import json

import h5py
import numpy as np
import pytest
import rasterio.shutil
import rasterio.warp
import xarray as xr
from rasterio.transform import array_bounds
from scipy.io import savemat

import qfl_dask as qfl
from qfl_dask.io.rasters.opening import identity_of
from tests.support import GRID, fields, write_tiff

CUBE = fields(20, 30, 4)[0]
PLANES = np.moveaxis(CUBE, 2, 0)
WAVELENGTHS = np.array([500.0, 900, 1400, 2000])
HEADER = """ENVI
samples = 30
lines = 20
bands = 4
header offset = 0
data type = 2
interleave = bip
byte order = 0
wavelength = {0.5, 0.9, 1.4, 2.0}
bbl = {1, 1, 0, 1}
"""


def assert_placed(cube):
    assert (cube.rio.crs, cube.rio.transform()) == (GRID["crs"], GRID["transform"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"driver": "COG"}),
        ("a.tif", {"interleave": "band"}),
        ("a.img", {"driver": "HFA"}),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}),
        *(("a.dat", {"driver": "ENVI", "interleave": order}) for order in ("bsq", "bil", "bip")),
    ],
)
def test_gdal_formats(tmp_path, name, options):
    cube = qfl.open_raster(write_tiff(tmp_path / name, CUBE, **GRID, **options))
    np.testing.assert_array_equal(cube, PLANES, strict=True)
    np.testing.assert_array_equal(cube[1:, 3:9, 20:], PLANES[1:, 3:9, 20:])
    assert_placed(cube)


def test_a_vrt_changes_with_its_source(tmp_path):
    rasterio.shutil.copy(write_tiff(tmp_path / "a.tif", CUBE, **GRID), tmp_path / "a.vrt", "VRT")
    np.testing.assert_array_equal(cube := qfl.open_raster(tmp_path / "a.vrt"), PLANES)
    assert identity_of(qfl.open_raster(tmp_path / "a.vrt")) == identity_of(cube)
    write_tiff(tmp_path / "a.tif", CUBE + 1, **GRID)
    assert identity_of(qfl.open_raster(tmp_path / "a.vrt")) != identity_of(cube)


@pytest.mark.parametrize("named", ["cube.img", "cube.hdr"])
@pytest.mark.parametrize(
    "header",
    [
        HEADER,
        HEADER.upper(),
        HEADER.replace("\n", "\r\n") + "data ignore value =\r\nfwhm = {}\r\n",
        HEADER.replace("byte order = 0\n", ""),
        HEADER.replace("lines", "; samples = 9 {sic\nlines"),
        "\ufeff" + HEADER.replace("\ndata", "\n\tdata"),
    ],
    ids=["clean", "capitals", "empty values", "no byte order", "comment", "mark and tab"],
)
def test_envi_headers_as_they_come(tmp_path, header, named):
    CUBE.tofile(tmp_path / "cube.img")
    (tmp_path / "cube.hdr").write_bytes(header.encode())
    cube = qfl.open_raster(tmp_path / named)
    np.testing.assert_array_equal(cube, PLANES, strict=True)
    np.testing.assert_allclose(cube.wavelength, WAVELENGTHS)
    assert (cube.good.values.tolist(), cube.rio.nodata) == ([True, True, False, True], None)


def test_envi_scale_and_ignore_value(tmp_path):
    CUBE.tofile(tmp_path / "cube")
    more = f"reflectance scale factor = 10000\ndata ignore value = {CUBE[0, 0, 0]}\n"
    (tmp_path / "cube.hdr").write_text(HEADER + more)
    expected = np.where(CUBE[0, 0, 0] == PLANES, np.nan, PLANES / 10_000)
    np.testing.assert_allclose(qfl.open_raster(tmp_path / "cube"), expected, rtol=1e-6)


def placed_dataset(tmp_path):
    cube = qfl.open_raster(write_tiff(tmp_path / "source.tif", CUBE, **GRID)).compute()
    cube.attrs["grid_mapping"] = "spatial_ref"
    return cube.drop_encoding().to_dataset(name="radiance")


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_netcdf_with_a_time_a_scale_and_other_names(tmp_path, engine):
    dataset = placed_dataset(tmp_path).assign_coords(band=WAVELENGTHS)
    dataset = dataset.rename(band="wavelength", y="northing", x="easting")
    dataset["radiance"] = dataset.radiance.expand_dims("time").transpose(..., "wavelength")
    dataset.radiance.attrs |= {"scale_factor": 0.5, "_FillValue": CUBE[0, 0, 0]}
    dataset.to_netcdf(tmp_path / "a.nc", engine=engine)
    cube = qfl.open_raster(tmp_path / "a.nc")
    np.testing.assert_array_equal(cube, np.where(CUBE[0, 0, 0] == PLANES, np.nan, PLANES / 2))
    np.testing.assert_array_equal(cube.wavelength, WAVELENGTHS)
    assert_placed(cube)


def test_a_variable_for_each_band(tmp_path):
    names = ["red", "green", "blue", "nir"]
    dataset = placed_dataset(tmp_path).radiance.assign_coords(band=names).to_dataset("band")
    dataset.to_netcdf(tmp_path / "a.nc")
    for source in tmp_path / "a.nc", dataset:
        np.testing.assert_array_equal(cube := qfl.open_raster(source), PLANES)
        assert cube.band_name.values.tolist() == names
        assert_placed(cube)
    dataset.assign(cloud=(dataset.red > 0).astype("u1")).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(
        qfl.InputError, match=r"red, green, blue, nir, cloud\. .*`variable='A,B,C'`"
    ):
        qfl.open_raster(tmp_path / "b.nc")
    np.testing.assert_array_equal(
        qfl.open_raster(tmp_path / "b.nc", variable="nir,red"), PLANES[[3, 0]]
    )


def test_neon(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("SITE/Reflectance")
        group.attrs["Band_Window_1_Nanometers"] = [1340, 1445]
        group["Reflectance_Data"] = CUBE
        group["Reflectance_Data"].attrs.update(Scale_Factor=1e4, Data_Ignore_Value=CUBE[0, 0, 0])
        group["Metadata/Spectral_Data/Wavelength"] = WAVELENGTHS
        group["Metadata/Ancillary_Imagery/Weather_Quality_Indicator"] = CUBE[..., :3]
        group["Metadata/Coordinate_System/EPSG Code"] = "32633"
        info = "UTM, 1.000, 1.000, 500000.00, 4000000.0, 30, 30, 33, North, WGS-84, units=Meters, 0"
        group["Metadata/Coordinate_System/Map_Info"] = info
    cube = qfl.open_raster(tmp_path / "a.h5")
    np.testing.assert_allclose(cube, np.where(CUBE[0, 0, 0] == PLANES, np.nan, PLANES / 1e4))
    assert cube.good.values.tolist() == [True, True, False, True]
    assert_placed(cube)


def test_emit_is_put_on_the_map_by_its_lookup_table(tmp_path):
    rows, columns = np.mgrid[:30, :20][::-1] + 1  # the swath, turned over
    rows[:2] = columns[:2] = 0
    attrs = {
        "geotransform": GRID["transform"].to_gdal(),
        "spatial_ref": rasterio.CRS.from_epsg(32633).wkt,
    }
    swath = xr.Dataset(
        {"reflectance": (("downtrack", "crosstrack", "bands"), CUBE / 1)}, attrs=attrs
    )
    lookup = {"glt_y": (("ortho_y", "ortho_x"), rows), "glt_x": (("ortho_y", "ortho_x"), columns)}
    bands = {"wavelengths": ("bands", WAVELENGTHS), "good_wavelengths": ("bands", [1, 1, 0, 1])}
    groups = {
        "/": swath,
        "location": xr.Dataset(lookup),
        "sensor_band_parameters": xr.Dataset(bands),
    }
    xr.DataTree.from_dict(groups).to_netcdf(
        tmp_path / "a.nc", encoding={"/": {"reflectance": {"_FillValue": -9999}}}
    )
    cube = qfl.open_raster(tmp_path / "a.nc")
    np.testing.assert_array_equal(cube, np.where(rows > 0, PLANES.swapaxes(1, 2), np.nan))
    assert cube.good.values.tolist() == [True, True, False, True]
    assert_placed(cube)


def test_both_matlab_formats(tmp_path):
    savemat(tmp_path / "old.mat", {"cube": CUBE, "wavelengths": WAVELENGTHS})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["data/cube"], file["wavelengths"] = CUBE.T, WAVELENGTHS[:, None]
    with (tmp_path / "new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    for name in "old.mat", "new.mat":
        np.testing.assert_array_equal(cube := qfl.open_raster(tmp_path / name), PLANES)
        np.testing.assert_array_equal(cube.wavelength, WAVELENGTHS)


def test_an_unclear_band_axis_names_the_flag(tmp_path):
    np.save(tmp_path / "a.npy", PLANES)
    with pytest.raises(qfl.InputError, match=r"shape \(4, 20, 30\). Say which .* `band_axis`"):
        qfl.open_raster(tmp_path / "a.npy")
    np.testing.assert_array_equal(qfl.open_raster(tmp_path / "a.npy", band_axis="first"), PLANES)


def stac_item(tmp_path, **properties):
    assets = {}
    for band, name in enumerate(["red", "nir", "scl"]):
        write_tiff(tmp_path / f"{name}.tif", CUBE[..., [band]], **GRID)
        assets[name] = {"href": f"./{name}.tif", "type": "image/tiff", "roles": ["data"]}
        assets[name] |= {"proj:shape": [20, 30], "proj:transform": list(GRID["transform"])[:6]}
        assets[name]["raster:bands"] = [{"data_type": "int16", "nodata": 0}]
        if name != "scl":
            assets[name]["raster:bands"][0] |= {"scale": 1e-4, "offset": -0.1}
            assets[name]["eo:bands"] = [{"name": f"B0{band + 1}", "common_name": name}]
    box = rasterio.warp.transform_bounds(
        GRID["crs"], 4326, *array_bounds(20, 30, GRID["transform"])
    )
    ring = [(box[i], box[j]) for i, j in ((0, 1), (2, 1), (2, 3), (0, 3), (0, 1))]
    item = {"type": "Feature", "stac_version": "1.0.0", "id": "a", "links": [], "assets": assets}
    item |= {"bbox": box, "geometry": {"type": "Polygon", "coordinates": [ring]}}
    item["properties"] = {"datetime": "2023-05-01T00:00:00Z", "proj:epsg": 32633} | properties
    item["stac_extensions"] = [
        f"https://stac-extensions.github.io/{name}/v1.1.0/schema.json"
        for name in ("projection", "raster", "eo")
    ]
    (tmp_path / "item.json").write_text(json.dumps(item))
    return tmp_path / "item.json"


def test_a_stac_item_has_its_scale_offset_and_mask(tmp_path):
    item, hidden = stac_item(tmp_path), int(CUBE[5, 5, 2])
    cube = qfl.open_raster(item, mask="scl", mask_values=[hidden])
    expected = np.where(PLANES[2] == hidden, np.nan, PLANES[:2] * 1e-4 - 0.1)
    np.testing.assert_allclose(cube, expected, atol=1e-7)
    assert_placed(cube)
    assert identity_of(qfl.open_raster(item)) == identity_of(qfl.open_raster(item))
    item = stac_item(tmp_path, **{"earthsearch:boa_offset_applied": True})
    np.testing.assert_allclose(qfl.open_raster(item, bands=["B02"]), PLANES[[1]] * 1e-4)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ((9, 9, 5000), "5,000 bands, over"),
        ((10**6, 10**6, 1), "`bounds`"),
        ((9, 10**7, 1), "a side"),
    ],
)
def test_a_raster_past_a_limit_is_refused_unread(tmp_path, size, message):
    bands = '<VRTRasterBand dataType="Byte"/>' * size[2]
    root = f'<VRTDataset rasterYSize="{size[0]}" rasterXSize="{size[1]}">{bands}</VRTDataset>'
    (tmp_path / "a.vrt").write_text(root)
    with pytest.raises(qfl.InputError, match=message):
        qfl.open_raster(tmp_path / "a.vrt")


@pytest.mark.parametrize(
    ("name", "shape", "crs"),
    [
        ("L3B_S2B_00390821JXN0L2A_20210319_20220730_C01.nc", (6, 668, 668), 8858),
        ("RGBA.uint16.tif", (3, 411, 634), 32612),
        ("an_hsi_img_for_tgt_det_demo.mat", (72, 36, 36), None),
        ("ang20170323t202244_rdn_7000-7010.hdr", (425, 10, 10), None),
        ("caltech_425_7_7_nm.hdr", (425, 7, 7), 32611),
        ("cog_rgba.tif", (3, 232, 383), 26913),
        ("enmap.tif", (177, 7, 10), 32633),
        ("envi_rgbsmall_bil.img", (3, 49, 50), 4326),
        ("ex.h5", (426, 30, 30), 32611),
        ("uint16_envi_bigendian.hdr", (1, 20, 20), 26711),
    ],
)
def test_real_files(real_data, name, shape, crs):
    cube = qfl.open_raster(real_data / "formats" / name)
    assert (cube.compute().shape, cube.rio.crs and cube.rio.crs.to_epsg()) == (shape, crs)


def test_cf_attributes_say_which_axis_is_which_and_where(tmp_path):
    dataset = placed_dataset(tmp_path).rename(spatial_ref="crs", x="i", y="j")
    dataset.radiance.attrs["grid_mapping"] = "crs"
    for name, axis in ("i", "X"), ("j", "Y"):
        dataset[name] = (name, dataset[name].values / 1000, {"axis": axis, "units": "km"})
    dataset.transpose("band", "i", "j").to_netcdf(tmp_path / "a.nc")
    np.testing.assert_array_equal(cube := qfl.open_raster(tmp_path / "a.nc"), PLANES)
    qfl.write_map((cube[0] > 0).astype("u1"), tmp_path / "map.tif")
    mapped = qfl.open_raster(tmp_path / "map.tif")
    assert mapped.rio.crs == GRID["crs"]
    assert mapped.rio.transform().almost_equals(GRID["transform"])


def test_latitudes_and_longitudes_beside_the_axes_place_a_cube(tmp_path):
    places = {"lat": ("y", 50 - np.arange(20) / 8), "lon": ("x", 7 + np.arange(30) / 8)}
    xr.Dataset({"a": (("band", "y", "x"), PLANES)}, places).to_netcdf(tmp_path / "a.nc")
    cube = qfl.open_raster(tmp_path / "a.nc")
    assert (cube.rio.crs, cube.rio.transform() @ (0.5, 0.5)) == ("EPSG:4326", (7, 50))


@pytest.mark.parametrize(
    ("attrs", "given"),
    [
        ({"missing_value": np.int16(-9)}, None),
        ({"data_ignore_value": -9, "_FillValue": np.int16(-8)}, None),
        ({"valid_range": np.array([0, 9999], "i2")}, None),
        ({}, -9),
    ],
)
def test_any_mark_of_nodata_comes_before_the_scale(tmp_path, attrs, given):
    planes = np.where(np.arange(30) < 2, np.int16(-9), PLANES)
    variable = ("band", "y", "x"), planes, attrs | {"scale_factor": 0.5}
    xr.Dataset({"a": variable}).to_netcdf(tmp_path / "a.nc")
    found = qfl.open_raster(tmp_path / "a.nc", nodata=given)
    np.testing.assert_array_equal(found, np.where(planes == -9, np.nan, planes / 2))


def test_a_stac_asset_of_several_bands(tmp_path):
    item = json.loads(stac_item(tmp_path).read_text())
    write_tiff(tmp_path / "all.tif", CUBE, **GRID)
    asset = {k: v for k, v in item["assets"]["scl"].items() if k != "raster:bands"} | {
        "href": "all.tif"
    }
    named = {"eo:bands": [{"name": x, "common_name": x} for x in ("red", "green", "blue", "nir")]}
    for more, bands, expected in ({}, None, PLANES), (named, ["nir", "red"], PLANES[[3, 0]]):
        (tmp_path / "item.json").write_text(json.dumps(item | {"assets": {"image": asset | more}}))
        np.testing.assert_array_equal(
            qfl.open_raster(tmp_path / "item.json", bands=bands), expected
        )
