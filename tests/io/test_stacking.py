import numpy as np
import pytest
from rasterio import Affine

import qfl_dask as qfl
from tests.support import GRID, fields, small_recipe, write_tiff

CUBE, TRUTH, LABELS = fields(36, 48, 3)
PLANES = np.moveaxis(CUBE, 2, 0)


def write_band(path, plane, coarser=1, **profile):
    transform = GRID["transform"] @ Affine.scale(coarser)
    return write_tiff(path, plane[..., None], **GRID | {"transform": transform} | profile)


def repeated(plane, times):
    return plane.repeat(times, -2).repeat(times, -1)


@pytest.fixture
def files(tmp_path):
    sizes = {"B02": 1, "B05": 2, "B01": 6}
    each = zip(sizes.items(), PLANES, strict=True)
    return [write_band(tmp_path / f"s_{name}.tif", x[::n, ::n], n) for (name, n), x in each]


def test_bands_come_to_the_finest_grid_or_to_the_one_asked_for(files):
    cube = qfl.open_raster(files[::-1])
    expected = [repeated(PLANES[2, ::6, ::6], 6), repeated(PLANES[1, ::2, ::2], 2), PLANES[0]]
    np.testing.assert_array_equal(cube, expected)
    assert cube.band_name.values.tolist() == ["B01", "B05", "B02"]
    coarse = qfl.open_raster(files, resolution=60)
    np.testing.assert_allclose(coarse[0], PLANES[0].reshape(18, 2, 24, 2).mean((1, 3)))
    np.testing.assert_array_equal(coarse[1], PLANES[1, ::2, ::2])
    assert coarse.rio.transform() == GRID["transform"] @ Affine.scale(2)


def test_a_model_finds_its_bands_by_name(files, tmp_path):
    model = small_recipe().fit(qfl.open_raster(files), LABELS)
    extra = write_band(tmp_path / "s_B8A.tif", PLANES[0] * 0)
    expected = model.predict(qfl.open_raster(files))
    np.testing.assert_array_equal(model.predict(qfl.open_raster([extra, *files[::-1]])), expected)
    with pytest.raises(qfl.InputError, match=r"\(B02, B05, B8A\), but .* \(B02, B05, B01\)"):
        model.predict(qfl.open_raster([*files[:2], extra]))


def test_each_band_file_may_have_its_own_nodata(tmp_path):
    markers, planes = [-9999, 0, np.nan], PLANES.astype("f4")
    for band, marker in enumerate(markers):
        planes[band, band] = marker
        write_band(tmp_path / f"{band}.tif", planes[band], nodata=marker)
    found = qfl.open_raster(sorted(tmp_path.iterdir())).isnull().values
    np.testing.assert_array_equal(found.all(axis=2), np.eye(3, 36))
    assert found.sum() == 3 * 48


@pytest.mark.parametrize("rule", [{"mask_values": [8, 9]}, {"mask_bits": [3]}])
def test_a_mask_hides_every_pixel_that_it_touches(files, tmp_path, rule):
    flags = np.random.default_rng(0).choice(np.array([4, 4, 4, 4, 0, 8, 9], "u1"), (18, 24))
    mask = write_band(tmp_path / "mask.tif", flags, 2, nodata=0)
    fine = qfl.open_raster(files, mask=mask, **rule)
    np.testing.assert_array_equal(fine.isnull().all("band"), repeated(flags >= 8, 2))
    coarse = qfl.open_raster(files, mask=mask, resolution=180, **rule)
    np.testing.assert_array_equal(coarse[0].isnull(), (flags >= 8).reshape(6, 3, 8, 3).any((1, 3)))
    with pytest.raises(qfl.InputError, match="Say what to hide"):
        qfl.open_raster(files, mask=mask)


def test_bounds_keep_the_pixels_that_reach_into_them(files):
    cube = qfl.open_raster(files, bounds=(500_060, 3_999_700, 500_155, 3_999_970))
    np.testing.assert_array_equal(cube[0], PLANES[0, 1:10, 2:6])
    assert cube.rio.transform() == GRID["transform"] @ Affine.translation(2, 1)
    with pytest.raises(qfl.InputError, match=r"bounds \(15, 36, 16, 37\) miss .* covers \(500000"):
        qfl.open_raster(files, bounds=(15, 36, 16, 37))


@pytest.mark.parametrize("offset", [0, -1000])
def test_sentinel_2_is_reflectance_before_and_after_its_offset_came(tmp_path, offset):
    product, lossless = tmp_path / "S2A.SAFE", {"reversible": True, "quality": 100}
    numbers = (PLANES - offset).astype("u2")
    numbers[0, 0] = 0
    for band, name, n in (0, "B02_10m", 1), (2, "B02_20m", 2), (1, "B11_20m", 2), (2, "SCL_20m", 2):
        path = product / f"GRANULE/L2A/IMG_DATA/R{n}0m/T33SWV_20230501T100031_{name}.jp2"
        write_band(path, numbers[band, ::n, ::n], n, driver="JP2OpenJPEG", **lossless)
    offsets = (f'<BOA_ADD_OFFSET band_id="{i}">{offset}</BOA_ADD_OFFSET>' for i in range(13))
    unit = "<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>"
    (product / "MTD_MSIL2A.xml").write_text(f"<a>{unit}{''.join(offsets) if offset else ''}</a>")
    expected = np.array([PLANES[0], repeated(PLANES[1, ::2, ::2], 2)]) / 10_000
    expected[0, 0] = np.nan
    np.testing.assert_allclose(qfl.open_raster(product), expected, atol=1e-7)


def test_single_bands_of_one_place_need_stack(files):
    with pytest.raises(qfl.InputError, match=r"single bands of the same ground.* `stack=True`"):
        qfl.open_rasters(files)
    assert len(qfl.open_rasters(files, stack=True)) == 1


def test_a_manifest_lists_bands_in_rows_or_in_a_cell(tmp_path):
    rows = "Scene;Bands;Mask;Labels\na;1.tif;m.tif;\na;2.tif;;a.gpkg\n\nb;x\\1.tif | x\\2.tif;;\n"
    (tmp_path / "m.csv").write_text(rows)
    a, b = qfl.open_rasters(tmp_path / "m.csv", labels="all.shp").files
    assert (a.name, a.files) == ("a", [f"{tmp_path}/1.tif", f"{tmp_path}/2.tif"])
    assert (a.mask, a.labels) == (f"{tmp_path}/m.tif", f"{tmp_path}/a.gpkg")
    assert (b.files[1], b.mask, b.labels) == (f"{tmp_path}/x/2.tif", None, "all.shp")


def band_files(tmp_path, pattern, names, **profile):
    each = zip(names, PLANES.astype("u2"), strict=True)
    return [write_band(tmp_path / pattern.format(name), x, **profile) for name, x in each]


def test_a_band_number_is_another_colour_on_another_landsat(tmp_path):
    eight, seven = (
        qfl.open_raster(band_files(tmp_path, sensor + "_L2SP_1_SR_B{}_clip.TIF", numbers))
        for sensor, numbers in (("LC08", "234"), ("LE07", "123"))
    )
    model = small_recipe().fit(eight, LABELS)
    np.testing.assert_array_equal(model.predict(seven), model.predict(eight))


def test_landsat_is_reflectance_beside_its_metadata(tmp_path):
    files = band_files(tmp_path, "LC08_L2SP_1_SR_B{}.TIF", "234")
    lines = (
        f"REFLECTANCE_MULT_BAND_{n} = 2.75e-05\nREFLECTANCE_ADD_BAND_{n} = -0.2\n" for n in "234"
    )
    (tmp_path / "LC08_L2SP_1_MTL.txt").write_text("".join(lines))
    np.testing.assert_allclose(qfl.open_raster(files), PLANES * 2.75e-5 - 0.2, atol=1e-7)


def test_loose_sentinel_2_files_from_either_side_of_2022_are_not_mixed(tmp_path):
    old, new = (
        band_files(tmp_path, f"T33SWV_{year}0501T100031_B0{{}}.jp2", "234", driver="JP2OpenJPEG")
        for year in (2020, 2023)
    )
    with pytest.raises(qfl.InputError, match="either side of January 2022"):
        small_recipe().fit(qfl.open_raster(old), LABELS).predict(qfl.open_raster(new))
