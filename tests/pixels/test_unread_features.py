from dataclasses import replace

import numpy as np

import qfl_dask as qfl
from tests.support import fields


def test_a_kind_that_no_member_reads_is_not_computed_and_the_map_is_the_same(monkeypatch):
    cube, _, labels = fields()
    model = qfl.PixelClassifier().fit(cube, labels)
    committee = model.ensemble_.committee_
    discriminant_alone = {"members": committee.members[-1:], "weights": np.ones(1, "f4")}
    model.ensemble_.committee_ = replace(committee, **discriminant_alone)
    features = model.transform(cube).values
    expected = model.ensemble_.predict_proba(features.reshape(len(features), -1).T).T

    monkeypatch.setattr(qfl.EdgeAwareScales, "tile_planes", None)
    found = model.predict_proba(cube).values
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-5)
