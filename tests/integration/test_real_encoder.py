"""The real DINOv2, from the hub."""

import numpy as np
import pytest

import qfl_dask as qfl
from tests.support import CLASSES, texture

pytestmark = pytest.mark.integration

NAME = "facebook/dinov2-small"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"


def test_dinov2_finds_and_tags_textures(qfl_command, folder):
    qfl_command("scenes train", folder, "--encoder", NAME, "-o model.qfl")
    model, random = qfl.load("model.qfl"), np.random.default_rng(1)
    assert model.summary()["encoder"] == {"name": NAME, "sha256": SHA256, "bands": [1, 2, 3]}

    kinds = np.repeat(CLASSES, 3)
    rows = model.features_.transform(np.stack([texture(x, random) for x in kinds])).compute()
    assert model.classify(rows, max_novelty=np.inf).prediction.values.tolist() == kinds.tolist()
    of_network = rows.values[:, np.char.startswith(rows.feature.values.astype(str), "network")]
    nearest = np.argsort(-of_network @ of_network.T, axis=1)[:, 1]
    assert (kinds[nearest] == "checks").tolist() == (kinds == "checks").tolist()
