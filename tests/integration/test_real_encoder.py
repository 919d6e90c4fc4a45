"""The real DINOv2, from the hub."""

import numpy as np
import pytest

import qfl_dask as qfl
from qfl_dask.features.networks.network import Network
from tests.support import CLASSES, texture

pytestmark = pytest.mark.integration
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

NAME = "facebook/dinov2-small"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"


def test_dinov2_finds_and_tags_textures(qfl_command, folder):
    qfl_command("scenes train", folder, "--encoder", NAME, "-o model.qfl")
    model, random = qfl.load("model.qfl"), np.random.default_rng(1)
    assert model.summary()["encoder"] == {"name": NAME, "sha256": SHA256, "bands": [1, 2, 3]}

    kinds = np.repeat(CLASSES, 3)
    rows = model.features_.transform(np.stack([texture(x, random) for x in kinds])).compute()
    is_checked = (kinds == "checks").tolist()  # the other two differ only by a turn
    found = model.classify(rows, max_novelty=np.inf).prediction.values
    assert (found == "checks").tolist() == is_checked
    of_network = rows.values[:, np.char.startswith(rows.feature.values.astype(str), "network")]
    nearest = np.argsort(-of_network @ of_network.T, axis=1)[:, 1]
    assert (kinds[nearest] == "checks").tolist() == is_checked


def test_the_class_token_is_that_of_transformers_own_loading():
    picture = texture("checks", np.random.default_rng(0), 224, 224)[None] / np.float32(255)
    standardised = (picture - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        pixels = torch.tensor(standardised).float().permute(0, 3, 1, 2)
        expected = transformers.AutoModel.from_pretrained(NAME)(pixels).pooler_output[0].numpy()
    found = Network.find(NAME, False).embed(picture, False)[0, : len(expected)]
    assert found @ expected / np.linalg.norm(expected) > 0.995
