import shutil

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

import qfl_dask as qfl
from qfl_dask.io.images import decoding
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.outputs.archive_stores import ingest_images
from qfl_dask.io.outputs.staging import Output
from tests.support import CLASSES, refuse_to_compute, texture, write_tiff

PIXELS = texture("checks", np.random.default_rng(0), 40, 30)


def test_a_folder_opens_lazily_with_names_labels_and_sizes(folder):
    with dask.config.set(scheduler=refuse_to_compute):
        images = qfl.open_images(folder)
    assert dict(images.sizes) == {"image": 24, "y": 24, "x": 25, "band": 3}
    assert images.label.values.tolist() == np.repeat(CLASSES, 8).tolist()
    assert images.file.values[9] == str(folder / "columns" / "columns1.tif")
    assert (images.height.values[9], images.width.values[9]) == (23, 23)
    np.testing.assert_array_equal(images[9, :23, :23], Image.open(images.file.values[9]))
    assert not images[9, 23:].values.any()


def test_a_glob_and_a_list_of_files_keep_their_classes(folder):
    for source in f"{folder}/*/*[01].tif", sorted(folder.glob("*/*[01].tif")):
        assert qfl.open_images(source).label.values.tolist() == np.repeat(CLASSES, 2).tolist()


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (["a/1.tif", "b/deep/2.tif", "loose.tif"], ["a", "b", ""]),
        (["Images/a/1.tif", "Images/b/2.tif"], ["a", "b"]),
        (["test/a/1.tif", "train/a/2.tif", "train/b/3.tif"], ["a", "a", "b"]),
        (["train/a/1.tif", "train/b/2.tif", "unlabeled/3.tif"], ["a", "b", ""]),
        (["a/images/1.tif", "b/images/2.tif"], ["a", "b"]),
        (["n/a/1.tif", "n/b/2.tif", "s/a/3.tif", "s/b/4.tif"], [""] * 4),
        (["only/1.tif", "only/2.tif"], ["only", "only"]),
        (["1.tif", "2.tif"], ["", ""]),
        (["forêt [é]/1.TIF", "x y/2.Tiff"], ["forêt [é]", "x y"]),
    ],
)
def test_folders_name_the_classes(tmp_path, files, labels):
    for name in files:
        write_tiff(tmp_path / name, PIXELS)
    assert qfl.open_images(tmp_path).label.values.tolist() == labels


def test_collections_named_one_by_one_share_their_classes(folder, own_folder):
    other = shutil.copytree(folder, own_folder.with_name("other"))
    assert set(qfl.open_images([own_folder, other]).label.values) == set(CLASSES)


def test_stray_files_and_circular_links_are_ignored(own_folder, images):
    strays = ".DS_Store", "Thumbs.db", "._rows0.tif", "rows0.tif.aux.xml", "rows0.tif.ovr", "a.txt"
    for name in strays:
        (own_folder / "rows" / name).write_text("stray")
    write_tiff(own_folder / "rows" / ".ipynb_checkpoints" / "rows0.tif", PIXELS)
    (own_folder / "rows" / "up").symlink_to(own_folder)
    np.testing.assert_array_equal(qfl.open_images(own_folder), images)


def test_tiff_png_jpeg_palette_and_opaque_alpha_all_become_rgb(tmp_path):
    picture = Image.fromarray(PIXELS)
    versions = {"a.tif": picture, "b.png": picture, "c.JPG": picture}
    versions |= {"d.png": picture.quantize(), "e.png": picture.convert("RGBA")}
    versions |= {"f.tif": picture.convert("RGBA")}
    for name, version in versions.items():
        version.save(tmp_path / name)
    images = qfl.open_images(tmp_path)
    assert images.dtype == np.uint8
    for image, name in zip(images.values, versions, strict=True):
        expected = np.asarray(Image.open(tmp_path / name).convert("RGB"))
        decoders_differ_by = 5 if name.endswith("JPG") else 0
        np.testing.assert_allclose(image.astype(int), expected, atol=decoders_differ_by)


def test_sixteen_bit_png_keeps_its_depth(tmp_path):
    path = write_tiff(tmp_path / "deep.png", PIXELS * np.uint16(200), driver="PNG")
    np.testing.assert_array_equal(qfl.open_images(path)[0], PIXELS * np.uint16(200))


def test_a_fourth_band_of_data_is_kept_though_gdal_calls_it_alpha(tmp_path):
    four = np.dstack([PIXELS, PIXELS[::-1, :, 0]])
    four[:30, :, 3] = 0  # water
    np.testing.assert_array_equal(qfl.open_images(write_tiff(tmp_path / "a.tif", four))[0], four)


def test_nodata_and_transparency_become_nan(tmp_path):
    hidden = np.arange(30) < 7
    marked = np.where(hidden[:, None], np.uint8(0), PIXELS)
    write_tiff(tmp_path / "a.tif", marked, nodata=0)
    alpha = np.broadcast_to(np.uint8(255) * ~hidden, (40, 30))
    Image.fromarray(np.dstack([PIXELS, alpha])).save(tmp_path / "b.png")
    expected = np.where(hidden[:, None], np.nan, PIXELS)
    np.testing.assert_array_equal(qfl.open_images(tmp_path), [expected, expected])


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7, 0.97])
def test_a_truncated_image_is_an_error_that_names_it(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(qfl.InputError, match=f"cut.{suffix} cannot be read: it is truncated"):
        qfl.open_images(tmp_path).compute()


@pytest.mark.parametrize("odd", [PIXELS[..., :1], PIXELS.astype(np.uint16)])
def test_an_image_of_another_format_is_named(own_folder, odd):
    write_tiff(own_folder / "checks" / "0odd.tif", odd)
    with pytest.raises(qfl.InputError, match=r"0odd.tif has .* most of the images have 3 of uint8"):
        qfl.open_images(own_folder)


def test_missing_and_empty_sources_are_errors(tmp_path):
    with pytest.raises(qfl.InputError, match="nowhere does not exist"):
        qfl.open_images(tmp_path / "nowhere")
    with pytest.raises(qfl.InputError, match=f"{tmp_path} holds no images"):
        qfl.open_images(tmp_path)


def test_an_image_over_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_VALUES", 1000)
    with pytest.raises(qfl.InputError, match=r"checks0.tif has 24×22 pixels .* over the limit"):
        qfl.open_images(folder)


def test_one_huge_image_does_not_pad_the_others(own_folder):
    write_tiff(own_folder / "rows" / "huge.tif", np.zeros((4000, 4000, 3), "u1"), compress="lzw")
    with pytest.raises(qfl.InputError, match=r"huge.tif is so much larger"):
        qfl.open_images(own_folder)


def test_the_image_store_keeps_everything_and_xarray_opens_it(folder, images, tmp_path):
    ingest_images(as_collection(folder), Output(tmp_path / "a.zarr"))
    xr.testing.assert_equal(qfl.open_images(tmp_path / "a.zarr"), images)
    plain = xr.open_zarr(tmp_path / "a.zarr", consolidated=False).images
    np.testing.assert_array_equal(plain, images, strict=True)


def test_a_store_with_a_lost_or_damaged_chunk_is_never_read_as_zeros(folder, tmp_path):
    ingest_images(as_collection(folder), Output(tmp_path / "a.zarr"))
    chunk = tmp_path / "a.zarr/images/c/3/0/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(qfl.InputError, match=r"a.zarr is damaged"):
        qfl.open_images(tmp_path / "a.zarr").compute()
    chunk.unlink()
    with pytest.raises(qfl.InputError, match=r"1 chunk\(s\) of 'images' are missing"):
        qfl.open_images(tmp_path / "a.zarr")


def test_other_peoples_zarr_stores_open(images, tmp_path):
    turned = images.transpose("image", "band", "y", "x").to_dataset(name="tiles")
    turned.to_zarr(tmp_path / "xarray.zarr", consolidated=False)
    zarr.create_array(tmp_path / "bare.zarr", data=images.values)
    for name in "xarray.zarr", "bare.zarr":
        np.testing.assert_array_equal(qfl.open_images(tmp_path / name), images)


def write_stl10(folder, count):
    pixels = np.random.default_rng(0).integers(0, 256, (count, 96, 96, 3), np.uint8)
    stored = b"".join(image.tobytes(order="F") for image in pixels)
    (folder / "train_X.bin").write_bytes(stored)
    (folder / "unlabeled_X.bin").write_bytes(stored)
    (folder / "train_y.bin").write_bytes(bytes([1, 2] * (count // 2)))
    (folder / "class_names.txt").write_text("airplane\nbird\n")
    (folder / "fold_indices.txt").write_text("0 1 \n5 2 3 \n")
    return pixels


def test_stl10_is_read_column_by_column_with_labels_and_folds(tmp_path):
    pixels = write_stl10(tmp_path, 6)
    np.testing.assert_array_equal(qfl.open_images(tmp_path), pixels)
    fold = qfl.open_images(tmp_path / "train_X.bin", fold=1)
    np.testing.assert_array_equal(fold, pixels[[2, 3, 5]])
    assert fold.label.values.tolist() == ["airplane", "bird", "bird"]
    assert set(qfl.open_images(tmp_path / "unlabeled_X.bin").label.values) == {""}
    with pytest.raises(qfl.InputError, match="fold must be from 0 to 1"):
        qfl.open_images(tmp_path, fold=2)
    (tmp_path / "fold_indices.txt").write_text("")
    with pytest.raises(qfl.InputError, match=r"fold_indices.txt is empty"):
        qfl.open_images(tmp_path, fold=0)
    (tmp_path / "train_X.bin").write_bytes(bytes(30_000))
    with pytest.raises(qfl.InputError, match=r"train_X.bin is truncated"):
        qfl.open_images(tmp_path)


def test_the_real_stl10_fold_list_has_ten_folds_of_a_thousand(real_data, tmp_path):
    with (tmp_path / "train_X.bin").open("wb") as file:
        file.truncate(5000 * 96 * 96 * 3)
    shutil.copy(real_data / "formats/stl10_fold_indices.txt", tmp_path / "fold_indices.txt")
    assert [len(qfl.open_images(tmp_path, fold=fold)) for fold in range(10)] == [1000] * 10
