import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import distributed
import numpy as np
import pandas as pd
import pytest

import qfl_dask as qfl
from qfl_dask.errors import InputError
from qfl_dask.features.networks.network import Network
from qfl_dask.features.networks.rendering import Rendering, seen_bands
from qfl_dask.io.band_layouts import BandLayout
from tests.support import CLASSES, texture, write_tiff

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY |= {"intermediate_size": 32}
SIDE, WIDTH = 24, 48


def save_network(path, seed=0):
    torch.manual_seed(seed)
    config = transformers.ViTConfig(image_size=SIDE, patch_size=8, **TINY)
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(path)
    return path


def with_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def textures(count=4, side=SIDE, seed=0):
    random = np.random.default_rng(seed)
    return np.stack([texture(kind, random, side, side) for kind in CLASSES for _ in range(count)])


def fitted(network, images, **params):
    return qfl.QuaternionMoments(n_textures=2, encoder=network, **params).fit(images)


def network_part(features, images):
    rows = features.transform(images).values[:, :WIDTH]
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("network"))


@pytest.fixture
def own_network(network, tmp_path):
    return shutil.copytree(network, tmp_path / "network")


@pytest.fixture(scope="module")
def joined(network):
    return fitted(network, textures())


def test_a_row_is_the_networks_part_and_then_the_default_row(joined):
    rows = joined.transform(textures(2, seed=1)).values
    own = qfl.QuaternionMoments(n_textures=2).fit(textures()).transform(textures(2, seed=1)).values
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3)
    np.testing.assert_allclose(rows[:, WIDTH:-16] * 2**0.5, own[:, :-16], atol=1e-3)
    np.testing.assert_array_equal(rows[:, -16:], own[:, -16:])
    assert joined.get_feature_names_out()[[0, WIDTH]].tolist() == ["network0", "component0"]


def test_a_row_does_not_depend_on_its_company(joined):
    images = textures(2, seed=1)
    alone = np.vstack([joined.transform(image[None]).values for image in images])
    np.testing.assert_allclose(joined.transform(images).values, alone, atol=1e-3)


@pytest.mark.integration
def test_a_cluster_gives_the_same_rows(joined, network, cluster):
    expected = joined.transform(textures()).values
    with distributed.Client(cluster):
        found = fitted(network, textures()).transform(textures()).values
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=5e-3)


def test_the_commands_take_a_network(qfl_command, network, own_folder, tmp_path):
    qfl_command("scenes learn", own_folder, "--encoder", network, "-o codebook.qfl")
    qfl_command("scenes encode codebook.qfl", own_folder, "-o features.zarr")
    new = write_tiff(own_folder / "rows/new.tif", texture("rows", np.random.default_rng(5)))
    qfl_command("scenes encode codebook.qfl", own_folder, "-o features.zarr --update")
    qfl_command("scenes train features.zarr --encoder", network, "-o model.qfl")
    qfl_command("predict model.qfl", own_folder, "-o labels.csv --max-novelty inf")

    table = pd.read_csv(tmp_path / "labels.csv")
    assert len(table) == 25
    assert (table["label"] == "checks").tolist() == table["file"].str.contains("checks").tolist()
    assert qfl.search("features.zarr", new, 1).file.item().endswith("new.tif")
    digest = hashlib.sha256((network / "model.safetensors").read_bytes()).hexdigest()
    for saved in "codebook.qfl", "model.qfl":
        about = qfl.load(saved).summary()["encoder"]
        assert about == {"name": str(network), "sha256": digest, "bands": [1, 2, 3]}


def test_a_window_gets_the_networks_part_of_that_image(joined):
    images = textures(2, seed=1)
    raster, corners = np.hstack(images), np.arange(len(images)) * SIDE
    [rows] = joined.codebook_.window_rows(raster, np.zeros(1, int), corners, SIDE)
    found = rows[:, :WIDTH] / np.linalg.norm(rows[:, :WIDTH], axis=1, keepdims=True)
    np.testing.assert_allclose(found, network_part(joined, images), atol=2e-3)


def test_other_weights_under_the_name_are_refused(own_network, folder, tmp_path):
    features = qfl.QuaternionMoments(n_textures=2, encoder=own_network)
    features.fit_to(folder, tmp_path / "codebook")
    save_network(own_network, seed=1)
    with pytest.raises(InputError, match="has other weights"):
        qfl.load(tmp_path / "codebook").transform_to(folder, tmp_path / "features.zarr")


def test_a_moved_folder_is_found_through_the_environment(own_network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = fitted("network", textures())
    monkeypatch.chdir(tmp_path.parent)
    expected = features.transform(textures()).values
    moved = own_network.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="set QFL_ENCODER_FOLDER"):
        features.transform(textures()).compute()
    monkeypatch.setenv("QFL_ENCODER_FOLDER", str(moved))
    np.testing.assert_array_equal(features.transform(textures()).values, expected)


def test_pickled_weights_are_not_read(own_network):
    (own_network / "model.safetensors").rename(own_network / "pytorch_model.bin")
    with pytest.raises(InputError, match="any other format"):
        fitted(own_network, textures())


def test_a_networks_own_code_is_not_run(own_network, tmp_path):
    (own_network / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with_config(own_network, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(InputError, match="cannot be used"):
        fitted(own_network, textures())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_configuration_does_not_choose_the_kernel_for_attention(own_network, key):
    expected = Network.find(str(own_network), False)
    changed = shutil.copytree(own_network, own_network.with_name("changed"))
    with_config(changed, **{key: "unknown"})
    assert Network.find(str(changed), False) == replace(expected, name=str(changed))


def test_missing_weights_are_not_made_up(own_network):
    with_config(own_network, num_hidden_layers=3)
    with pytest.raises(InputError, match="its weights lack"):
        fitted(own_network, textures())


def test_a_network_for_text_is_refused(tmp_path):
    transformers.BertModel(transformers.BertConfig(vocab_size=8, **TINY)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="takes no images"):
        fitted(tmp_path, textures())


def test_a_convolutional_network_gives_the_means_of_two_layers(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    assert fitted(tmp_path, textures(2)).codebook_.pretrained.network.width == 8 + 12


def test_a_lack_of_the_extra_is_explained(network, monkeypatch):
    monkeypatch.delitem(sys.modules, "qfl_dask.features.networks.loading", raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r'pip install ".\[encoder\]"'):
        fitted(network, textures())


@pytest.mark.integration
def test_training_from_a_store_needs_no_pytorch(joined, folder, tmp_path):
    joined.transform_to(folder, store := tmp_path / "features.zarr")
    program = f"import sys, qfl_dask; qfl_dask.SceneClassifier().fit({str(store)!r}); "
    program += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--encoder net --preset paper", "joins the default method"),
        ("--encoder-bands 1,2,3", "Give --encoder too"),
        ("--encoder net --encoder-bands 1,2", "one band or three"),
        ("--encoder net --encoder-bands 1,2,4", "the bands are 1 to 3"),
        ("--encoder ./nowhere", "is not on this machine"),
    ],
)
def test_bad_flags_are_refused(qfl_command, folder, flags, message):
    with pytest.raises(SystemExit, match=message):
        qfl_command("scenes learn", folder, flags, "-o codebook.qfl")


@pytest.mark.parametrize(
    ("layout", "chosen", "expected", "is_guess"),
    [
        (BandLayout(1), None, [0, 0, 0], False),
        (BandLayout(3), None, [0, 1, 2], False),
        (BandLayout(4, ["B02", "B03", "B04", "B08"]), None, [2, 1, 0], False),
        (BandLayout(4, None, [860.0, 660.0, 480.0, 560.0]), None, [1, 3, 2], False),
        (BandLayout(13), None, [3, 2, 1], True),
        (BandLayout(4), None, [0, 1, 2], True),
        (BandLayout(2, ["VV", "VH"]), ["vh"], [1, 1, 1], False),
        (BandLayout(4), [3, 2, 1], [2, 1, 0], False),
    ],
)
def test_the_network_sees_true_colour(layout, chosen, expected, is_guess, caplog):
    assert seen_bands(layout, chosen) == expected
    assert ("nothing says which" in caplog.text) == is_guess


def test_the_commands_warning_of_a_guess_names_the_flag(qfl_command, tmp_path, caplog):
    write_tiff(tmp_path / "images/a.tif", np.ones((SIDE, SIDE, 5), "u2"))
    with pytest.raises(SystemExit, match="is not on this machine"):
        qfl_command("scenes learn images --encoder ./nowhere -o codebook.qfl")
    assert "sees bands 3, 2, 1. Choose others with --encoder-bands." in caplog.text


def test_other_bands_do_not_reach_the_network(network):
    images = np.concatenate([textures(seed=1)[..., :1], textures()], axis=3).astype("u2") * 40
    features = fitted(network, images, encoder_bands=[2, 3, 4])
    changed = np.concatenate([images[::-1, ..., :1], images[..., 1:]], axis=3)
    before, after = (features.transform(x).values for x in (images, changed))
    assert np.abs(before - after)[:, WIDTH:].max() > 0.05
    parts = network_part(features, images), network_part(features, changed)
    np.testing.assert_allclose(*parts, atol=2e-3)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (10_000, 1000), (30, -25)])
def test_one_stretch_brings_any_scale_to_a_picture(gain, offset):
    pixels = np.random.default_rng(0).uniform(size=(100, 100, 3))
    rendering = Rendering.learn([0, 1, 2], pixels.reshape(-1, 3) * gain + offset)
    np.testing.assert_allclose(rendering(pixels / 2 * gain + offset, 100), pixels / 2, atol=0.005)


def test_skewed_values_are_not_left_dark():
    pixels = np.random.default_rng(0).exponential(size=(100, 100, 1))
    picture = Rendering.learn([0, 0, 0], pixels.reshape(-1, 1))(pixels, 100)
    assert np.median(picture) == pytest.approx(0.4, abs=0.01)


def test_nodata_is_filled_by_mirroring():
    pixels = np.tile(np.array([0, 51, 102, np.nan, -3e38])[:, None], (5, 1, 3))
    picture = Rendering.of_bytes([0, 1, 2])(pixels, 5)
    np.testing.assert_allclose(picture[2, :, 0], [0, 0.2, 0.4, 0.2, 0], atol=1e-6)


@pytest.mark.integration
def test_the_network_sees_all_of_a_large_file(joined, tmp_path):
    small = np.kron(np.random.default_rng(0).integers(256, size=(3, 3, 3)), np.ones((8, 8, 1)))
    large = small.astype("u1").repeat(64, axis=0).repeat(64, axis=1)
    codebook = joined.codebook_
    expected = codebook.pretrained([large[::16, ::16]], False)
    found = network_part(joined, write_tiff(tmp_path / "large.tif", large))
    np.testing.assert_allclose(found, expected, atol=2e-3)
