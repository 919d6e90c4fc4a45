import json
import os
import subprocess
import sys
import weakref
from copy import copy
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import qfl_dask as qfl
from tests.support import SMALL, plain_patches, texture, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's, about NaN


def on_gpu(estimator):
    return copy(estimator).set_params(device="cuda")


@pytest.mark.parametrize(
    ("dtype", "scale", "bands", "size", "stride"),
    [("u1", 1, 3, 5, 1), ("u2", 200, 1, 3, 2), ("f4", 1e-6, 13, 5, 1), ("f8", 1e9, 4, 9, 3)],
)
def test_words_are_those_of_float64_or_near_ties(gpu, dtype, scale, bands, size, stride):
    from qfl_dask.kernels.cuda.words import Bank, encode

    random = np.random.default_rng(0)
    images = (random.uniform(0, 255, (2, 30, 27, bands)) * scale).astype(dtype)
    if images.dtype.kind == "f":
        images[0, 9, 9, 0], images[1, 0, 0, 0] = np.nan, -3e38
    filters, biases = random.normal(size=(70, size**2 * bands)), random.normal(size=70)
    floor = 100 * scale**2
    found = encode(images, size, stride, floor, Bank.of(filters, biases))
    known = np.where(np.abs(images) < 1e30, images, np.nan)
    scores = np.array([plain_patches(x, size, stride, floor) for x in known]) @ filters.T + biases
    has_data = np.isfinite(scores[..., 0])
    np.testing.assert_array_equal(found >= 0, has_data)
    shortfall = (scores.max(axis=3) - np.take_along_axis(scores, found[..., None], 3)[..., 0])[
        has_data
    ]
    assert np.mean(shortfall == 0) >= 0.995
    assert shortfall.max() < 2e-3 * scores[has_data].std()


def test_descriptors_match_the_cpus_for_any_chunks(gpu, images):
    features = qfl.QuaternionFeatures(**SMALL, grid=(2, 3), stride=2).fit(images)
    some = images[[0, 12, 1]]
    whole, cut = (on_gpu(features).transform(x) for x in (some, some.chunk(y=11, x=19)))
    np.testing.assert_array_equal(whole, cut)
    assert np.abs(whole - features.transform(some)).sum("feature").max() < 0.03
    assert whole.data.name != features.transform(some).data.name


def test_k_means_finds_the_cpus_words(gpu, images, features):
    ours = qfl.QuaternionFeatures(**SMALL, device="cuda").fit(images).codebook_.words
    assert np.abs(ours - features.codebook_.words).mean() < 0.02 * np.abs(ours).mean()


def test_k_means_uploads_its_sample_once_and_lets_it_go(gpu):
    from qfl_dask.kernels.cuda import words

    patches, bank = np.eye(3, dtype="f4")[[0, 2, 2]], words.Bank.of(np.eye(3), np.zeros(3))
    with mock.patch.object(words, "resident", wraps=words.resident) as uploads:
        for _ in range(2):
            assert words.word_totals(patches, bank)[:, -1].tolist() == [1, 0, 2]
    assert uploads.call_count == 1
    uploads.reset_mock()
    on_device = weakref.ref(words._samples[id(patches)])
    del patches
    assert on_device() is None


@pytest.mark.parametrize("side", [24, 60])
def test_the_default_features_match_the_cpus_in_images_and_windows(gpu, side):
    random = np.random.default_rng(0)
    pixels = np.array([texture(x, random, side, side + 3) for x in ("rows", "checks")] * 2, "f4")
    pixels[0, 3:9, 4:6] = np.nan
    model = qfl.SceneClassifier(qfl.QuaternionMoments(n_textures=5)).fit(pixels, [1, 2, 1, 2])
    expected = model.features_.transform(pixels)
    np.testing.assert_allclose(on_gpu(model.features_).transform(pixels), expected, atol=2e-4)
    raster = xr.DataArray(np.hstack(pixels[:2]), dims=("y", "x", "band"))
    ours, theirs = (
        x.classify_windows(raster, side, 16).probability for x in (on_gpu(model), model)
    )
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_a_job_on_the_gpu_is_never_mixed_with_one_on_the_cpu(gpu, qfl_command, classifier, folder):
    classifier.save("model")
    command = "predict model", folder / "rows", "-o labels.csv"
    qfl_command(*command, "--device cuda --workers 1")
    assert set(pd.read_csv("labels.csv").label) == {"rows"}
    with pytest.raises(SystemExit, match="made with another device"):
        qfl_command(*command, "--update")
    write_tiff(Path("wide.tif"), texture("rows", np.random.default_rng(0), 30, 60))
    qfl_command("predict model wide.tif -o map.tif --window 24 --device cuda --workers 1")
    assert qfl.open_raster("map.tif").values.tolist() == [[[3, 3]]]


@pytest.mark.integration
def test_without_a_gpu_the_error_says_what_to_install(qfl_command, classifier, folder):
    classifier.save("model")
    words = [sys.executable, "-m", "qfl_dask", "predict", "model", folder, "-o", "labels.csv"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    done = subprocess.run([*words, "--device", "cuda"], env=hidden, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert 'pip install ".[gpu]"' in done.stderr


@pytest.mark.integration
def test_the_kernels_compile_for_tensor_cores(gpu):
    script, real = Path(__file__).with_name("compile_for_gpus.py"), {"TRITON_INTERPRET": "0"}
    printed = subprocess.check_output([sys.executable, script], env=os.environ | real)
    for kernel in json.loads(printed):
        assert kernel["uses_tensor_cores"]
        assert kernel["shared_bytes"] <= 99 << 10  # what the smallest such GPUs have
