"""Scene models of other people's transformers, classifiers and embeddings."""

import json
from pathlib import Path

import dask
import distributed
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import qfl_dask as qfl
from tests.support import CLASSES, SMALL, refuse_to_compute, texture

random = np.random.default_rng(0)
TARGETS = np.arange(600) % 4
NAMES = np.array(list("abcd"))[TARGETS]
TABLE = random.normal(size=(600, 32)) + 0.45 * random.normal(size=(4, 32))[TARGETS]
FILES = [f"tile{i}.tif" for i in range(600)]
EMBEDDINGS = xr.DataArray(
    1000 * TABLE + 50, {"file": ("image", FILES), "label": ("image", NAMES)}, ("image", "feature")
)


def roughness(batch):
    return np.column_stack(
        [np.abs(np.diff(batch.astype(float), axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)]
    )


class Roughness:
    def fit(self, batch, y=None):
        self.mean = roughness(batch).mean()

    def transform(self, batch):
        return xr.DataArray((roughness(batch) - self.mean).T, dims=("feature", "image"))


TRANSFORMERS = [
    FunctionTransformer(roughness),
    make_pipeline(FunctionTransformer(roughness), PCA(3), FunctionTransformer()),
    Roughness(),
]


@pytest.mark.parametrize("transformer", TRANSFORMERS)
def test_any_transformer_trains_saves_tags_and_searches(transformer, folder, images, tmp_path):
    model = qfl.SceneClassifier(transformer).fit(folder).save(tmp_path / "model")
    assert not hasattr(transformer, "mean")
    with dask.config.set(scheduler=refuse_to_compute):
        found = model.classify(images.copy(data=images.chunk(image=5, y=9).data))
    np.testing.assert_array_equal(found.prediction, images.label)
    with pytest.raises(qfl.InputError, match=r"trusted=.*test_parts\.[rR]oughness"):
        qfl.load(tmp_path / "model")
    trusted = [f"{__name__}.roughness", f"{__name__}.Roughness"]
    loaded = qfl.load(tmp_path / "model", trusted=trusted)
    loaded.predict_to(folder, tmp_path / "tags.csv")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "tags.csv").confidence, found.confidence, 1e-3
    )
    assert model.predict_to(folder, tmp_path / "tags.csv").n_new is None
    similar = qfl.search(folder, images[-1], top=8, transformer=transformer)
    assert similar.label.values.tolist() == [["rows"] * 8]


def test_a_part_that_cannot_be_saved_still_works_on_a_cluster(folder, images, cluster, tmp_path):
    model = qfl.SceneClassifier(FunctionTransformer(lambda x: x.std(axis=1).mean(axis=1)), SVC())
    expected = clone(model).fit(folder).predict(folder).values
    with distributed.Client(cluster):
        model.fit(folder).predict_to(folder, tmp_path / "tags.csv")
    assert pd.read_csv(tmp_path / "tags.csv").label.tolist() == expected.tolist()
    with pytest.raises(qfl.InputError, match=r"cannot be saved.*lambda"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_transformer_maps_windows_as_it_labels_images(images):
    model = qfl.SceneClassifier(TRANSFORMERS[0]).fit(images)
    mosaic = np.hstack([texture(kind, random, 40, 300) for kind in CLASSES])
    crops = np.lib.stride_tricks.sliding_window_view(mosaic, (20, 20, 3))[::9, ::9, 0]
    expected = model.predict_proba(crops.reshape(-1, 20, 20, 3)).values.T
    found = model.classify_windows(mosaic, 20, 9).probability
    np.testing.assert_allclose(found, expected.reshape(3, *crops.shape[:2]), atol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(9, random_state=0), make_pipeline(PCA(5), qfl.LinearSVM())],
)
def test_any_classifier_gives_its_own_probabilities(estimator, images, features, tmp_path):
    table = features.transform(images).values
    expected = clone(estimator).fit(table, images.label.values).predict_proba(table)
    qfl.SceneClassifier(features, estimator).fit(images).save(tmp_path / "model")
    np.testing.assert_allclose(qfl.load(tmp_path / "model").predict_proba(images), expected, 1e-4)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 0), (1e-6, 0), (1e4, -3e4), (1, 1e9), (np.logspace(-4, 4, 32), 7)]
)
def test_embeddings_of_any_scale_do_as_well_as_logistic_regression(scale, offset, tmp_path):
    table = TABLE * scale + offset
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(table[:100], NAMES[:100])
    qfl.SceneClassifier().fit(table[:100], NAMES[:100]).save(tmp_path / "model")
    found = qfl.load(tmp_path / "model").classify(table[100:]).compute()
    accuracy = np.mean(found.prediction.values == NAMES[100:])
    assert accuracy > peer.score(table[100:], NAMES[100:]) - 0.02
    assert float(found.confidence.mean()) == pytest.approx(accuracy, abs=0.08)


def test_a_model_of_embeddings_refuses_what_is_not_like_them(images):
    model = qfl.SceneClassifier().fit(EMBEDDINGS)
    for call in lambda: model.predict(images), lambda: model.classify_windows(images[0], 8):
        with pytest.raises(qfl.InputError, match="embeddings of 32 features, and takes no images"):
            call()
    with pytest.raises(qfl.InputError, match=r"has 31 features, but .* trained on 32"):
        model.predict(EMBEDDINGS[:, 1:])
    with pytest.raises(qfl.InputError, match="NaN or infinity"):
        model.predict(EMBEDDINGS.where(EMBEDDINGS > 0)).compute()
    with pytest.raises(qfl.InputError, match="give a Pipeline as `classifier`"):
        qfl.SceneClassifier(PCA(2)).fit(EMBEDDINGS)


@pytest.mark.parametrize("table", [EMBEDDINGS.T.chunk(image=70, feature=9), TABLE + 1e9])
def test_plain_search_ranks_embeddings_by_cosine_about_their_mean(table):
    centred = TABLE - TABLE.mean(axis=0)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    found = qfl.search(table, table[:2] if len(table) == 600 else table[:, :2], 5, diffusion=False)
    np.testing.assert_array_equal(found.row, np.argsort(-unit[:2] @ unit.T)[:, :5])
    np.testing.assert_allclose(found[:, 0], 1, atol=1e-4)


def test_the_commands_take_a_foreign_store(qfl_command):
    store = EMBEDDINGS.assign_coords(file=EMBEDDINGS.file.astype(object)).drop_vars("label")
    store.to_dataset(name="x").to_zarr(
        "e.zarr", consolidated=False, encoding={"x": {"chunks": (250, 20)}}
    )
    pd.DataFrame({"file": FILES, "kind": NAMES})[:200].to_csv("known.csv", index=False)
    labels = "--labels known.csv --label-field kind"
    assert "4 classes from 200 images" in qfl_command("scenes train e.zarr -o model", labels).out
    assert "already finished" in qfl_command("scenes train e.zarr -o model", labels).out
    qfl_command("predict model e.zarr -o tags.csv")
    assert pd.read_csv("tags.csv").file.tolist() == FILES
    zarr.create_array("bare.zarr", data=EMBEDDINGS.values)
    qfl_command("predict model bare.zarr -o bare.csv")
    assert np.mean(pd.read_csv("bare.csv").label == NAMES) > 0.85
    qfl_command("scenes evaluate e.zarr --json r.json --report r.html", labels)
    assert json.loads(Path("r.json").read_text())["overall_accuracy"]["mean"] > 0.8
    assert qfl_command("scenes search e.zarr tile7.tif").out.startswith("1.0000  tile7.tif\n")
    assert "embeddings" in qfl_command("info model").out


def test_a_nested_parameter_changes_only_itself(folder, features, classifier, tmp_path):
    before = qfl.SceneClassifier(random_state=7).get_params()
    after = qfl.SceneClassifier(random_state=7).set_params(features__n_colours=8).get_params()
    assert {k for k in before if before[k] != after[k]} == {"features", "features__n_colours"}
    assert after["features__random_state"] == 7
    features.transform_to(folder, tmp_path / "f.zarr")
    model = qfl.SceneClassifier().set_params(classifier__random_state=0).fit(tmp_path / "f.zarr")
    paper = qfl.SceneClassifier.from_preset("paper", **{f"features__{k}": SMALL[k] for k in SMALL})
    assert model.fingerprint == paper.fit(folder).fingerprint == classifier.fingerprint


@pytest.mark.parametrize("is_model", [False, True])
def test_fit_to_trains_once_and_then_loads(own_folder, tmp_path, is_model):
    def new(**changes):
        features = qfl.QuaternionFeatures(**SMALL | changes)
        return qfl.SceneClassifier(features) if is_model else features

    first, second, path = new(), new(), tmp_path / "out"
    assert (first.fit_to(own_folder, path), second.fit_to(own_folder, path)) == (True, False)
    assert first.summary() == second.summary() == qfl.load(path).summary()
    with pytest.raises(qfl.InputError, match="another setting"):
        new(n_words=8).fit_to(own_folder, path)
    (own_folder / "rows" / "rows0.tif").unlink()
    assert second.fit_to(own_folder, path, overwrite=True)
