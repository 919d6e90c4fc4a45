"""Scene models and the bands, pixel sizes and whereabouts of their images."""

import csv
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.enums import ColorInterp

import qfl_dask as qfl
from qfl_dask.cli.scene_flags import FeatureFlags
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.io.images import listing, padding
from qfl_dask.io.pixel_sizes import PixelSize
from qfl_dask.jobs import memory
from tests.support import CLASSES, SMALL, texture, write_tiff

RGB = ["red", "green", "blue"]
IMAGES = {
    f"{kind}/{i}.tif": texture(kind, np.random.default_rng([i, n])) // np.uint8([1, 2, 4])
    for n, kind in enumerate(CLASSES)
    for i in range(4)
}


def write(path, pixels, names=RGB, size=10, crs="EPSG:32633", wavelengths=()):
    write_tiff(path, pixels, crs=crs, transform=Affine(size, 0, 500_000, 0, -size, 4_000_000))
    with rasterio.open(path, "r+") as file:
        file.descriptions = names or file.descriptions
        for band, wavelength in enumerate(wavelengths, 1):
            file.update_tags(band, wavelength=wavelength)
    return path


def archive(folder, change=lambda pixels: pixels, **options):
    for name, pixels in IMAGES.items():
        write(folder / name, change(pixels), **options)
    return folder


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def problems(table):
    with table.open() as file:
        return {row["file"].rpartition("/")[2]: row["problem"] for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A saved and loaded model, its training folder, and its probabilities there."""
    folder = archive(tmp_path_factory.mktemp("imaging") / "train", wavelengths=[665, 560, 490])
    qfl.SceneClassifier(qfl.QuaternionFeatures(**SMALL)).fit(folder).save(folder.parent / "m.qfl")
    model = qfl.load(folder.parent / "m.qfl")
    return model, folder, model.predict_proba(folder).values


@pytest.mark.parametrize("way", ["files", "array", "store"])
def test_each_file_is_brought_to_the_models_bands_and_pixel_size(trained, tmp_path, way, caplog):
    model, _, expected = trained
    for number, (name, pixels) in enumerate(IMAGES.items()):
        zoomed, size = (doubled(pixels), 5) if number % 3 else (pixels, 10.3)
        order = [2, 1, 0] if number % 2 else [1, 0, 2]
        write(tmp_path / "new" / name, zoomed[..., order], [RGB[i] for i in order], size)
    images = qfl.open_images(tmp_path / "new") if way == "array" else tmp_path / "new"
    if way == "store":
        qfl.ingest(images, images := tmp_path / "new.zarr")
    np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-6)
    assert caplog.text.count("has pixels of 5 m. It is resampled to the model's 10 m") == 1


def test_wavelengths_overrule_names_and_further_bands_are_passed_over(trained, tmp_path):
    model, _, expected = trained
    options = {"names": [*RGB, "x"], "wavelengths": [490, 560, 842, 665]}
    archive(tmp_path, lambda x: x[..., [2, 1, 1, 0]].astype("u2"), **options)
    np.testing.assert_allclose(model.predict_proba(tmp_path), expected, atol=1e-6)


def test_a_file_of_other_bands_or_far_coarser_pixels_marks_its_own_row(trained, tmp_path):
    folder, pixels = archive(tmp_path / "new"), IMAGES["rows/0.tif"]
    write(folder / "rows/false.tif", pixels, ["nir", "red", "green"])
    write(folder / "rows/coarse.tif", pixels, size=30)
    write(folder / "rows/unnamed.tif", pixels, None, size=1, crs=None)
    trained[0].predict_to(folder, tmp_path / "t.csv")
    found = {name: text for name, text in problems(tmp_path / "t.csv").items() if text}
    assert found.keys() == {"false.tif", "coarse.tif"}
    assert "It lacks blue" in found["false.tif"]
    assert "30 m, too coarse for a model of 10 m" in found["coarse.tif"]


def test_a_picture_is_red_green_and_blue_beside_bands_so_named(tmp_path):
    named = archive(tmp_path / "named", lambda x: x[..., ::-1], names=RGB[::-1])
    for name, pixels in IMAGES.items():
        write_tiff((tmp_path / "png" / name).with_suffix(".png"), pixels, driver="PNG")
    for learned in named, tmp_path / "png":
        features = qfl.QuaternionFeatures(**SMALL).fit(learned)
        np.testing.assert_array_equal(*map(features.transform, (named, tmp_path / "png")))


@pytest.mark.parametrize("features", [qfl.QuaternionFeatures(**SMALL), qfl.QuaternionMoments()])
def test_learning_brings_odd_files_to_the_bands_and_size_of_the_rest(features, tmp_path):
    plain, mixed = archive(tmp_path / "plain"), archive(tmp_path / "mixed")
    for name in list(IMAGES)[::4]:
        write(mixed / name, doubled(IMAGES[name])[..., ::-1], RGB[::-1], 5)
    expected = features.fit(plain).transform(plain).values
    np.testing.assert_allclose(features.fit(mixed).transform(mixed), expected, atol=1e-5)
    assert features.summary()["pixel_size"] == "10 m"


def test_windows_are_in_the_models_pixels(trained, tmp_path):
    pixels = np.hstack([IMAGES[f"{kind}/0.tif"] for kind in CLASSES])
    fine = write(tmp_path / "fine.tif", doubled(pixels)[..., ::-1], RGB[::-1], 5)
    found = trained[0].classify_windows(fine, 24)
    np.testing.assert_allclose(found["probability"][:, 0].T, trained[2][::4], atol=1e-4)
    assert found["map"].rio.transform().a == 240


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        (32633, Affine(10, 0, 500_000, 0, -10, 6_650_000), (10, 10)),
        (3857, Affine(20, 0, 0, 0, -20, 8_399_738), (10, 10)),  # at 60° N
        (4326, Affine(1e-4, 0, 179.9999, 0, -1e-4, 60), (5.58, 11.14)),
        (2263, Affine(100, 0, 1e6, 0, -100, 2e5), (30.48, 30.48)),  # in feet
        (32633, Affine(6, 8, 500_000, 8, -6, 6_650_000), (10, 10)),
    ],
)
def test_pixel_size_is_on_the_ground(crs, transform, metres):
    size = PixelSize.of(rasterio.CRS.from_epsg(crs), transform, 2, 2)
    assert size == pytest.approx(metres, rel=0.005)


def test_exif_orientation_is_applied(tmp_path):
    from PIL import Image

    pixels, exif = texture("rows", np.random.default_rng(0), 16, 32), Image.Exif()
    Image.fromarray(pixels).save(tmp_path / "plain.jpg")
    exif[274] = 6
    Image.fromarray(pixels).save(tmp_path / "turned.jpg", exif=exif)
    plain, turned = (qfl.open_images(tmp_path / f"{x}.jpg")[0] for x in ("plain", "turned"))
    np.testing.assert_array_equal(turned, np.rot90(plain.values, -1))


@pytest.mark.parametrize(("dtype", "place"), [("u1", 5), ("u2", 1), ("f4", 5)])
def test_alpha_is_nodata_among_any_bands_and_beside_a_nodata_value(tmp_path, dtype, place):
    pixels, alpha = np.full((4, 4, 5), 7, dtype), np.full((4, 4), 255)
    pixels[0, 0], alpha[1] = 255, 0
    with_alpha = np.insert(pixels, place, alpha, axis=2)
    path = write_tiff(tmp_path / "a.tif", with_alpha, nodata=255)
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp(6 if band == place else 0) for band in range(6)]
    expected = np.where((pixels == 255) | (alpha == 0)[..., None], np.nan, pixels)
    np.testing.assert_array_equal(qfl.open_images(path)[0], expected)


def test_an_image_too_large_for_memory_stops_nothing(trained, tmp_path, monkeypatch, caplog):
    folder = archive(tmp_path / "new")
    write(folder / "huge.tif", np.tile(IMAGES["rows/0.tif"], (10, 10, 1)))
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 100_000)
    monkeypatch.setattr(memory, "free_memory", lambda: 0)
    features = qfl.QuaternionFeatures(**SMALL).fit(folder)
    assert "learning leaves out an image" in caplog.text
    for summary in (
        qfl.ingest(folder, tmp_path / "i.zarr"),
        features.transform_to(folder, tmp_path / "f.zarr"),
        trained[0].predict_to(folder, tmp_path / "t.csv"),
    ):
        [problem] = summary.problems
        assert summary.n_rows == 13
        assert "huge.tif is too large for the memory" in problem


def test_running_out_of_memory_while_encoding_marks_one_row(tmp_path, monkeypatch):
    folder = archive(tmp_path / "new")
    features, pooled = qfl.QuaternionMoments().fit(folder), MomentCodebook.pooled
    write(folder / "huge.tif", np.tile(IMAGES["rows/0.tif"], (10, 10, 1)))

    def pooled_if_small(self, like, pixels):
        if like.image_size[0] > 100:
            raise MemoryError
        return pooled(self, like, pixels)

    monkeypatch.setattr(MomentCodebook, "pooled", pooled_if_small)
    features.transform_to(folder, tmp_path / "f.zarr")
    stored = qfl.open_features(tmp_path / "f.zarr")
    assert stored.file[stored.missing].values.tolist() == [str(folder / "huge.tif")]


def test_ingest_never_pads_a_block_to_a_plainly_larger_image(tmp_path, monkeypatch):
    folder = archive(archive(tmp_path / "new") / "more").parent
    write(folder / "huge.tif", np.tile(IMAGES["rows/0.tif"], (10, 10, 1)))
    monkeypatch.setattr(padding, "_PLAINLY_LARGE", 0)
    [problem] = qfl.ingest(folder, tmp_path / "i.zarr").problems
    assert "huge.tif is so much larger" in problem
    assert qfl.open_images(tmp_path / "i.zarr").shape == (25, 24, 24, 3)


def test_ingest_leaves_out_an_image_that_all_others_would_be_padded_to(tmp_path, monkeypatch):
    folder = archive(tmp_path / "new")
    write(folder / "long.tif", np.tile(IMAGES["rows/0.tif"], (1, 30, 1)))
    monkeypatch.setattr(padding, "_HARMLESS_PIXELS", 0)
    monkeypatch.setattr(padding, "_MAX_PADDING", 4)
    [problem] = qfl.ingest(folder, tmp_path / "i.zarr").problems
    stored = qfl.open_images(tmp_path / "i.zarr")
    assert "long.tif is so much larger" in problem
    np.testing.assert_array_equal(stored[~stored.missing.values], list(IMAGES.values()))


def test_a_flag_that_switches_the_method_says_so(capsys):
    assert isinstance(FeatureFlags(stride=2).features_to_learn(), qfl.QuaternionFeatures)
    assert "--stride belongs to --preset paper" in capsys.readouterr().err
    FeatureFlags(preset="paper", stride=2).features_to_learn()
    assert not capsys.readouterr().err


def test_a_project_folder_updates_wherever_it_moves(trained, tmp_path, monkeypatch):
    model, project = trained[0], archive(tmp_path / "p" / "tiles").parent

    def update():
        monkeypatch.chdir(project)
        return [
            qfl.ingest("tiles", "out/i.zarr", update=True).n_new,
            model.features_.transform_to(project / "tiles", "f.zarr", update=True).n_new,
            model.predict_to("tiles", "out/t.csv", update=True).n_new,
            model.predict_to("f.zarr", "chained.csv", update=True).n_new,
        ]

    assert update() == [12] * 4
    for number, name in enumerate(["q", "deeper/still/r"]):
        project = tmp_path / shutil.move(project, tmp_path / name)
        write(project / f"tiles/rows/new{number}.tif", IMAGES["rows/0.tif"])
        write(project / "tiles/rows/1.tif", IMAGES[f"rows/{number}.tif"])
        assert update() == [2] * 4
    assert update() == [None] * 4


@pytest.mark.parametrize("place", ["f.zarr", "p/tiles/f.zarr", "p/out/f.zarr"])
def test_a_store_that_moves_alone_still_updates(trained, tmp_path, place):
    features, folder = trained[0].features_, archive(tmp_path / "p" / "tiles")
    features.transform_to(folder, tmp_path / "p/f.zarr")
    (tmp_path / "p/out").mkdir()
    write(folder / "rows/new.tif", IMAGES["rows/0.tif"])
    store = (tmp_path / "p/f.zarr").rename(tmp_path / place)
    assert features.transform_to(folder, store, update=True).n_new == 1


@pytest.mark.parametrize("source", ["tiles", "i.zarr"])
def test_search_finds_the_files_from_any_working_folder(trained, tmp_path, monkeypatch, source):
    monkeypatch.chdir(archive(tmp_path / "p" / "tiles").parent)
    qfl.ingest("tiles", "i.zarr")
    trained[0].features_.transform_to(source, "out/f.zarr")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p").rename("q")
    found = qfl.search("q/out/f.zarr", "rows/2.tif", 1)
    assert found.file.item() == "tiles/rows/2.tif"
    assert found.path.item() == found.query_path.item() == str(tmp_path / "q/tiles/rows/2.tif")


def test_a_glob_keeps_the_account_in_its_url(monkeypatch):
    fs = SimpleNamespace(glob=lambda _: ["box/x/a.tif"], unstrip_protocol="abfs://".__add__)
    monkeypatch.setattr(listing, "locate", lambda _: SimpleNamespace(fs=fs, path="box/x/*.tif"))
    assert listing.matches("abfs://box@account/x/*.tif") == ["abfs://box@account/x/a.tif"]


def test_class_folders_that_differ_only_in_spelling_are_one_class(tmp_path):
    for name in "train/for\u00eat", "train/water", "test/fore\u0302t", "test/water.", "test":
        write(tmp_path / name / "a.tif", IMAGES["rows/0.tif"])
    assert sorted(set(qfl.open_images(tmp_path).label.values)) == ["", "for\u00eat", "water"]
