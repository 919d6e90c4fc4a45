"""Pixel models on rasters whose bands or pixel size are not those of training."""

import numpy as np
import pytest
import xarray as xr
from rasterio import Affine

import qfl_dask as qfl
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.rasters.grids import Grid
from tests.support import fields, write_tiff

CUBE, TRUTH, LABELS = fields(bands=4)


def layout(bands):
    """A layout from text such as "a b", "490 560" or "a:490 b:560"."""
    words = [band.split(":") for band in bands.split()]
    names = [x[0] for x in words if not x[0].isdecimal()]
    wavelengths = [float(x[-1]) for x in words if x[-1].isdecimal()]
    return BandLayout(len(words), names or None, wavelengths or None)


@pytest.mark.parametrize(
    ("model", "given", "expected"),
    [
        ("a b a b", "b a c b a", [1, 0, 4, 3]),
        ("490 560 490 560", "560 561 490 492", None),
        ("490 560 490 560", "560 560 492 492", [2, 0, 3, 1]),
        ("june:490 may:490", "may:490 june:490", [1, 0]),
        ("may:490", "june:490 may:490", [1]),
        ("B4:655 B5:865", "B04:665 B05:704 B8A:865", [0, 2]),
        ("B4:655 B5:865", "B04:665 B05:704", None),
        ("B3:560 B3:559", "B3:559 B3:560", [0, 1]),
        ("a b a b", "a b", None),
        ("490 560 490 560", "490 560", None),
        ("may:490 june:490", "may:490", None),
        ("490 560", "490 560 490 560", None),
        ("498 502", "500 900", None),
    ],
)
def test_each_band_of_a_model_needs_one_of_its_own(model, given, expected):
    ours, theirs = layout(model), layout(given)
    if expected is None:
        with pytest.raises(qfl.InputError, match=f"x.tif has {theirs.count} band"):
            ours.indices_in(theirs, range(ours.count), "x.tif")
    else:
        assert ours.indices_in(theirs, range(ours.count), "x.tif").tolist() == expected


def placed(pixels, size, crs="EPSG:32633", corner=(500_000, 4_000_000)):
    transform = Affine(size, 0, corner[0], 0, -size, corner[1])
    array = xr.DataArray(pixels, dims=("y", "x", "band")[: pixels.ndim])
    return Grid(crs, transform, *pixels.shape[:2]).attach(array)


def zoomed(pixels, times):
    return pixels.repeat(times, 0).repeat(times, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("sizes") / "m.qfl"
    qfl.PixelClassifier().fit(placed(CUBE, 30), LABELS).save(path)
    return qfl.load(path)


def test_finer_pixels_get_the_results_of_the_models_own_on_their_grid(model, caplog):
    pixels, own = zoomed(CUBE, 3), placed(CUBE, 30)
    pixels[4, 4] = -1
    fine = placed(pixels, 10).assign_attrs(nodata=-1)
    for method in model.predict_proba, model.transform:
        expected = method(own).values.repeat(3, 1).repeat(3, 2)
        expected[:, 4, 4] = np.nan
        found = method(fine)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
        assert found.rio.transform() == fine.rio.transform()
    assert "has pixels of 10 m. It is resampled to the model's 30 m" in caplog.text


def test_coarser_pixels_are_resampled_or_past_a_limit_refused(model):
    at_30 = model.predict_proba(placed(zoomed(CUBE, 2), 30)).coarsen(y=2, x=2).mean()
    np.testing.assert_allclose(model.predict_proba(placed(CUBE, 60)), at_30, atol=1e-3)
    with pytest.raises(qfl.InputError, match=r"250 m, too coarse for a model of 30 m.*resolution"):
        model.predict(placed(CUBE, 250))


@pytest.mark.parametrize(
    "raster", [placed(CUBE, 28.5), placed(CUBE, 60, "EPSG:3857", (0, 8_400_000)), CUBE]
)
def test_about_the_same_size_on_the_ground_or_none_is_taken_as_it_is(model, raster):
    np.testing.assert_array_equal(*map(model.predict_proba, (raster, placed(CUBE, 30))))


def test_a_crop_of_finer_pixels_is_mapped_in_its_place(model, tmp_path):
    fine = placed(zoomed(CUBE, 3), 10)
    path = write_tiff(tmp_path / "f.tif", fine.values, crs=32633, transform=fine.rio.transform())
    crop = qfl.open_raster(path, bounds=(500_310, 3_999_000, 501_000, 3_999_800))
    np.testing.assert_array_equal(model.predict(crop), model.predict(fine)[20:100, 31:100])


def test_a_raster_across_many_latitudes_is_not_resampled_for_its_own_model(caplog):
    world, labels = placed(CUBE, 1.5, "EPSG:4326", (0, 70)), TRUTH.copy()
    labels[8:] = 0
    model = qfl.PixelClassifier().fit(world, labels)
    model.predict(world)
    model.predict(world[:8])
    assert "resampled" not in caplog.text


def test_a_saved_model_gives_its_maps_the_colours_of_its_classes(tmp_path):
    model = qfl.PixelClassifier().fit(CUBE, LABELS)
    model.class_colours_.update({3: "#1f7a33", 300: "#0000ff"})
    model.save(tmp_path / "m.qfl")
    found = qfl.load(tmp_path / "m.qfl").predict(CUBE).attrs["class_colours"]
    assert found == {3: "#1f7a33", 300: "#0000ff"}


def test_training_rasters_are_brought_to_one_pixel_size(caplog):
    own, labels = placed(CUBE, 30), placed(LABELS, 30)
    mixed = qfl.PixelClassifier().fit([placed(zoomed(CUBE, 2), 15), own], labels)
    plain = qfl.PixelClassifier().fit([own, own], labels)
    assert "has pixels of 15 m" in caplog.text
    assert mixed.summary()["pixel_size"] == "30 m"
    np.testing.assert_array_equal(mixed.class_counts_, plain.class_counts_)
    np.testing.assert_allclose(mixed.predict_proba(own), plain.predict_proba(own), atol=0.01)
