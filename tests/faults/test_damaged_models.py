"""Damage is always reported. If the checksum is redone to hide it, no other result comes of it."""

import copy
import json
import shutil
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qfl_dask as qfl
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.stores import open_group, store_type_of
from tests.support import fields, small_recipe

CUBE, _, LABELS = fields(20, 30, 5)
WRONG = [None, "3", -1, 2.5, True, [], {}, [[1]], 10**30, float("nan")]
PLAUSIBLE = [-1, 2.5, True, 10**30]  # for some field, such as a class or a scale


@pytest.fixture(
    scope="module", params=["scene paper", "scene default", "reconstruction", "default"]
)
def saved(request, tmp_path_factory, classifier, images):
    """A model's `path` and `data`; a function to `predict` with one, and its `expected` result."""
    is_scene, path = "scene" in request.param, tmp_path_factory.mktemp("model") / "model"
    if request.param == "scene default":
        classifier = qfl.SceneClassifier(qfl.QuaternionMoments(n_textures=2)).fit(images[::4])
    (classifier if is_scene else small_recipe(request.param).fit(CUBE, LABELS)).save(path)
    given = images[:2] if is_scene else CUBE

    def predict(model):
        return qfl.load(model).predict_proba(given).values

    data = read_model(path, store_type_of(path))
    return SimpleNamespace(path=path, data=data, predict=predict, expected=predict(path))


def paths_in(node, path=()):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [x for key in keys for x in ((*path, key), *paths_in(node[key], (*path, key)))]


def damaged(model, draw):
    """A damaged copy, and whether it might still be a sound model with other parameters."""
    fields, arrays = copy.deepcopy(model.fields), dict(model.arrays)
    name = draw(st.sampled_from(sorted(x for x in arrays if arrays[x].size)))
    match how := draw(st.sampled_from(["json", "json", "short", "range", "dtype", "absent"])):
        case "json":
            *parents, key = draw(st.sampled_from(paths_in(fields)))
            node = fields
            for parent in parents:
                node = node[parent]
            node[key] = draw(st.sampled_from([x for x in WRONG if repr(x) != repr(node[key])]))
        case "short":
            arrays[name] = arrays[name][: draw(st.integers(0, len(arrays[name]) - 1))]
        case "range":
            arrays[name] = array = arrays[name].copy()
            wild = draw(st.sampled_from([-2, 2**31 - 1])) if array.dtype.kind == "i" else np.nan
            array.flat[draw(st.integers(0, array.size - 1))] = wild
        case "dtype":
            arrays[name] = arrays[name].astype(np.int8)
        case "absent":
            del arrays[name]
    is_plausible = how == "json" and node[key] in PLAUSIBLE
    return ModelData(fields, arrays), is_plausible


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@settings(max_examples=40)
@given(data=st.data())
def test_damage_gives_a_clear_error_and_never_another_result(saved, data):
    changed, is_plausible = damaged(saved.data, data.draw)
    assert changed.checksum() != saved.data.checksum()
    # Writing each copy to a store would take ten times as long.
    with (
        patch("qfl_dask.pixels.model.read_model", return_value=changed) as of_pixels,
        patch("qfl_dask.scenes.classifier.read_model", return_value=changed) as of_scenes,
        suppress(qfl.InputError),
    ):
        found = saved.predict(saved.path)
        np.testing.assert_allclose(found.sum(axis=1 if found.ndim == 2 else 0), 1, rtol=1e-5)
        if not is_plausible:
            np.testing.assert_array_equal(found, saved.expected)
    assert of_pixels.called or of_scenes.called


def test_a_model_that_does_not_match_its_checksum_is_damaged(saved, tmp_path):
    group = open_group(shutil.copytree(saved.path, tmp_path / "model"), "r+")
    group.attrs["qfl"] = group.attrs["qfl"] | {"fields": saved.data.fields | {"new": 1}}
    with pytest.raises(qfl.InputError, match="is damaged: its contents do not match"):
        saved.predict(tmp_path / "model")


@settings(max_examples=15)
@given(data=st.data())
def test_a_damaged_file_gives_an_error_or_the_same_values(saved, tmp_path_factory, data):
    model = shutil.copytree(saved.path, tmp_path_factory.mktemp("damaged") / "model")
    file = data.draw(st.sampled_from(sorted(x for x in model.rglob("*") if x.is_file())))
    content = bytearray(file.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= 1 << data.draw(st.integers(0, 7))
    file.write_bytes(content[: data.draw(st.sampled_from([at, None]))])
    with suppress(qfl.InputError):
        np.testing.assert_array_equal(saved.predict(model), saved.expected)


@pytest.mark.parametrize("field", ["shape", "chunk_shape"])
def test_an_array_that_claims_to_be_huge_is_refused_unread(saved, tmp_path, field):
    model = shutil.copytree(saved.path, tmp_path / "model")
    file = sorted(model.glob("*/zarr.json"))[0]
    metadata = json.loads(file.read_text())
    (metadata if field == "shape" else metadata["chunk_grid"]["configuration"])[field][0] = 10**12
    file.write_text(json.dumps(metadata))
    with pytest.raises(qfl.InputError, match="over the limit"):
        qfl.load(model)
