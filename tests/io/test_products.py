"""Satellite products open in the units of their metadata, with their own bands."""

import json
import shutil

import numpy as np
import pytest
import rasterio

import qfl_dask as qfl
from tests.io.test_formats import stac_item
from tests.support import GRID, ground_box, write_shapes, write_tiff

SCENE = "T33SWV_20230501T100031"


def write_bands(path, count=1, value=3000, dtype="u2", **profile):
    """A file of one value, but for fill in the first pixel and saturation in the second."""
    pixels = np.full((20, 30, count), value, dtype)
    pixels[0, 0], pixels[0, 1] = 0, np.iinfo(dtype).max
    if path.suffix == ".jp2":
        profile |= {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
    return write_tiff(path, pixels, **GRID, **profile)


def write_sentinel_metadata(folder, scene):
    offsets = "".join(f'<BOA_ADD_OFFSET band_id="{i}">-1000</BOA_ADD_OFFSET>' for i in range(13))
    files = "".join(f"<IMAGE_FILE>GRANULE/{scene}_{x}_10m</IMAGE_FILE>" for x in ("B04", "B08"))
    unit = "<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>"
    (folder / "MTD_MSIL2A.xml").write_text(f"<a>{files}{unit}{offsets}</a>")


def assert_holds(cube, *values):
    np.testing.assert_allclose(cube[:, -1, -1], values, rtol=1e-6)


@pytest.mark.parametrize("suffix", ["jp2", "tif"])
def test_sentinel_2_is_reflectance_in_any_wrapping(tmp_path, suffix):
    product = tmp_path / "S2B.SAFE"
    files = [
        write_bands(product / f"GRANULE/L2A/IMG_DATA/R10m/{SCENE}_{band}_10m.{suffix}", value=value)
        for band, value in (("B04", 2000), ("B08", 4000))
    ]
    write_sentinel_metadata(product, SCENE)
    zipped = shutil.make_archive(tmp_path / "download", "zip", tmp_path, product.name)
    for source in product, files, zipped, product / "MTD_MSIL2A.xml":
        assert_holds(cube := qfl.open_raster(source), 0.1, 0.3)
        assert cube[0, 0, :3].isnull().values.tolist() == [True, True, False]
        assert cube.wavelength.values.tolist() == [665, 833]
    assert_holds(qfl.open_raster(files, scale=1e-4, offset=-0.1), 0.1, 0.3)
    assert_holds(qfl.open_raster(files, scale=1e4), 1000, 3000)
    assert qfl.info(zipped)["band_names"] == ["B04", "B08"]


def test_a_zipped_product_is_masked_by_its_own_layer(tmp_path):
    write_bands(tmp_path / f"a.SAFE/{SCENE}_B04_10m.jp2")
    classes = np.where(np.arange(30) < 9, 8, 4).astype("u1")[None, :, None].repeat(20, 0)
    write_tiff(tmp_path / f"a.SAFE/{SCENE}_SCL_20m.tif", classes, **GRID)
    zipped = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.SAFE")
    cube = qfl.open_raster(zipped, mask="SCL", mask_values=[8])
    np.testing.assert_array_equal(cube[0].isnull(), classes[..., 0] == 8)


def test_a_files_own_band_number_overrules_its_name(tmp_path):
    files = [write_bands(tmp_path / f"band{number}.tif") for number in (1, 2)]
    for path, description in zip(files, ("B2", "B8"), strict=True):
        with rasterio.open(path, "r+") as file:
            file.descriptions = [description]
    assert qfl.open_raster(files).band_name.values.tolist() == ["B2", "B8"]


def test_metadata_counts_only_for_the_files_that_it_lists(tmp_path):
    band = write_bands(tmp_path / "older/T22HBD_20210122T133229_B04_10m.jp2")
    write_sentinel_metadata(tmp_path, SCENE)
    assert_holds(qfl.open_raster(band), 3000)


def test_a_zip_may_hold_one_raster_and_vectors_are_called_so(tmp_path):
    write_bands(tmp_path / "one/a.tif", 2)
    assert_holds(
        qfl.open_raster(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "one")), 3000, 3000
    )
    write_bands(tmp_path / "one/b.tif")
    with pytest.raises(qfl.InputError, match=r"holds .\.tif, .\.tif\. Unzip it"):
        qfl.open_raster(shutil.make_archive(tmp_path / "b", "zip", tmp_path / "one"))
    write_shapes(tmp_path / "a.gpkg", [ground_box(0, 0, 2, 2)], crop=["corn"])
    with pytest.raises(qfl.InputError, match="holds vectors"):
        qfl.open_raster(tmp_path / "a.gpkg")


def test_landsat_level_2_has_its_temperature_in_kelvin(tmp_path):
    band = write_bands(tmp_path / "LC09_L2SP_1_ST_B10.TIF", value=44_000)
    fields = "TEMPERATURE_MULT_BAND_ST_B10 = 0.00341802\nTEMPERATURE_ADD_BAND_ST_B10 = 149.0"
    (tmp_path / "LC09_L2SP_1_MTL.txt").write_text(fields)
    assert_holds(qfl.open_raster(band), 299.39288)


def test_landsat_level_1_is_reflectance_for_its_sun(tmp_path):
    files = [write_bands(tmp_path / f"LC08_L1TP_1_B{n}.TIF", value=10_000) for n in (4, 10)]
    (tmp_path / "LC08_L1TP_1_MTL.txt").write_text(
        "SUN_ELEVATION = 30.0\nRADIANCE_MULT_BAND_4 = 0.01\nRADIANCE_ADD_BAND_4 = -50\n"
        "RADIANCE_MULT_BAND_10 = 3.8E-04\nRADIANCE_ADD_BAND_10 = 0.1\n"
        "REFLECTANCE_MULT_BAND_4 = 2.0E-05\nREFLECTANCE_ADD_BAND_4 = -0.1\n"
    )
    assert_holds(cube := qfl.open_raster(files), 0.2, 3.9)
    assert cube[:, 0, 0].isnull().all()


def test_hls_bands_of_one_number_are_other_colours(tmp_path):
    def wavelengths(product, *bands):
        files = [
            write_bands(tmp_path / f"HLS.{product}.T33SWV.2023160T0945.v2.0.{x}.tif") for x in bands
        ]
        return qfl.open_raster(files).wavelength.values.tolist()

    assert wavelengths("L30", "B02", "B05", "B06") == wavelengths("S30", "B02", "B8A", "B11")
    assert wavelengths("L30", "B05", "B06") == [865, 1609]
    assert wavelengths("S30", "B05", "B06") == [704, 740]


def test_planetscope_is_reflectance_with_named_bands(tmp_path):
    scene = "20230501_101010_24a1_3B_AnalyticMS"
    eight = qfl.open_raster(
        write_bands(tmp_path / f"{scene}_SR_8b_clip.tif", 8), bands=["red", "nir"]
    )
    assert_holds(eight, 0.3, 0.3)
    assert eight.wavelength.values.tolist() == [665, 865]
    radiance = write_bands(tmp_path / f"{scene}_clip.tif", 4)
    assert_holds(qfl.open_raster(radiance, bands=["nir"]), 3000)
    each = "".join(f"<p:reflectanceCoefficient>{n}e-5</p:reflectanceCoefficient>" for n in "1234")
    (tmp_path / f"{scene}_metadata_clip.xml").write_text(f'<a xmlns:p="planet">{each}</a>')
    assert_holds(qfl.open_raster(radiance, bands=["nir", "blue"]), 0.12, 0.03)


def test_enmap_has_the_wavelengths_and_scale_of_its_metadata(tmp_path):
    name = "ENMAP01-____L2A-DT0000001867_20220724T104526Z"
    image = write_bands(tmp_path / name / f"{name}-SPECTRAL_IMAGE.TIF", 2, dtype="i2")
    write_bands(tmp_path / name / f"{name}-QL_VNIR.TIF", 3)
    bands = "".join(
        f"<bandID><wavelengthCenterOfBand>{centre}</wavelengthCenterOfBand>"
        "<GainOfBand>0.0001</GainOfBand><OffsetOfBand>0</OffsetOfBand></bandID>"
        for centre in (418.2, 2445.5)
    )
    metadata = tmp_path / name / f"{name}-METADATA.XML"
    metadata.write_text(f"<a><bandCharacterisation>{bands}</bandCharacterisation></a>")
    zipped = shutil.make_archive(tmp_path / "download", "zip", tmp_path, name)
    for source in image, metadata, tmp_path / name, zipped:
        assert_holds(cube := qfl.open_rasters(source).only(), 0.3, 0.3)
        assert cube.wavelength.values.tolist() == [418.2, 2445.5]


def item_of(tmp_path, assets, **properties):
    """An item whose assets are given as key: (file name, its "eo:bands" entry, other fields)."""
    item = json.loads((path := stac_item(tmp_path, **properties)).read_text())
    item["assets"] = {
        key: {"href": str(write_bands(tmp_path / name)), "eo:bands": [band], "roles": ["data"]}
        | more
        for key, (name, band, more) in assets.items()
    }
    path.write_text(json.dumps(item))
    return path


def test_a_stac_item_gives_its_finest_assets_each_with_its_own_offset(tmp_path):
    red = {"name": "B04", "common_name": "red"}
    assets = {
        "red_60m": ("60.tif", red, {"raster:bands": [{"spatial_resolution": 60}]}),
        "red-jp2": ("B04.jp2", red, {"gsd": 30}),
        "red": ("B04.tif", red, {"gsd": 30}),
    }
    properties = {"s2:processing_baseline": "05.09", "earthsearch:boa_offset_applied": True}
    item = item_of(tmp_path, assets, **properties)
    assert qfl.open_raster(item).band_name.values.tolist() == ["red"]
    assert_holds(cube := qfl.open_raster(item, bands=["red", "red-jp2"]), 0.3, 0.2)
    assert cube[:, 0, :2].isnull().all()


def test_a_usgs_item_is_scaled_and_its_thermal_band_comes_only_if_asked(tmp_path):
    assets = {
        "red": ("LC08_L2SP_1_SR_B4.TIF", {"name": "B4", "common_name": "red"}, {}),
        "lwir11": ("LC08_L2SP_1_ST_B10.TIF", {"name": "B10", "common_name": "lwir11"}, {}),
    }
    item = item_of(tmp_path, assets)
    assert_holds(qfl.open_raster(item), 3000 * 2.75e-5 - 0.2)
    assert_holds(qfl.open_raster(item, bands=["lwir11"]), 3000 * 0.00341802 + 149)
