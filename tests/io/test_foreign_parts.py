import sys

import numpy as np
import pytest
import skops.io
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures
from sklearn.svm import SVC

import qfl_dask as qfl
from qfl_dask.io.foreign_parts import foreign_data, foreign_part
from qfl_dask.io.model_store import ModelData

CLASSES = np.arange(90) % 3
TABLE = np.random.default_rng(0).normal(size=(90, 4)) + CLASSES[:, None]
FOREST = RandomForestClassifier(3, random_state=0)


def doubled(table):
    return 2 * table


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(SelectKBest(k=3), PolynomialFeatures(), FOREST),
        GradientBoostingClassifier(n_estimators=2),
        HistGradientBoostingClassifier(max_iter=2),
        CalibratedClassifierCV(SVC()),
        KNeighborsClassifier(),
        KNeighborsClassifier(algorithm="ball_tree"),
        MLPClassifier(4, tol=1),
    ],
)
def test_stock_estimators_load_untrusted_and_keep_one_checksum(estimator):
    data = foreign_data("part", fitted := clone(estimator).fit(TABLE, CLASSES))
    first, second = (foreign_part(data, "part", ()) for _ in range(2))
    assert foreign_data("part", fitted).checksum() == data.checksum()
    assert {foreign_data("part", x).checksum() for x in (first, second)} == {data.checksum()}
    np.testing.assert_array_equal(first.predict_proba(TABLE), fitted.predict_proba(TABLE))


@pytest.mark.parametrize(
    ("column", "value"), [("children_left", 10**6), ("children_right", 0), ("feature", 4)]
)
def test_a_tree_that_points_astray_is_refused(column, value):
    forest = clone(FOREST).fit(TABLE, CLASSES)
    getattr(forest.estimators_[1].tree_, column)[0] = value
    with pytest.raises(ValueError, match="out of range"):
        foreign_part(foreign_data("part", forest), "part", ())


def test_a_mask_hides_no_index_from_the_checks(monkeypatch):
    boosted = HistGradientBoostingClassifier(max_iter=1).fit(TABLE, CLASSES)
    tree = boosted._predictors[0][0]
    tree.nodes["left"][0] = 10**6
    tree.nodes = np.ma.array(tree.nodes)
    tree.nodes["left"][0] = np.ma.masked
    ours = qfl.RotationEnsemble(n_estimators=1).fit(TABLE, CLASSES)
    state = ours.__getstate__()
    state["forest_"][1]["roots"] = np.ma.masked_equal(np.array([10**6], "i4"), 10**6)
    monkeypatch.setattr(qfl.RotationEnsemble, "__getstate__", lambda self: state)
    for part in boosted, ours:
        stored = ModelData({}, {"part": np.frombuffer(skops.io.dumps(part), "u1")})
        with pytest.raises(ValueError, match="out of range"):
            foreign_part(stored, "part", ())


def test_other_code_loads_only_if_it_is_trusted():
    data, name = foreign_data("part", FunctionTransformer(doubled)), f"{__name__}.doubled"
    with pytest.raises(qfl.InputError, match=rf'trusted=\["{name}"\]'):
        foreign_part(data, "part", ())
    assert foreign_part(data, "part", [name]).transform(np.ones(1)) == 2


def test_what_cannot_be_saved_says_why(monkeypatch):
    with pytest.raises(qfl.InputError, match=r"FunctionTransformer cannot be saved.*lambda"):
        foreign_data("part", FunctionTransformer(lambda x: x))
    with pytest.raises(qfl.InputError, match="qfl's QuaternionFeatures cannot"):
        foreign_data("part", make_pipeline(qfl.QuaternionFeatures()))
    monkeypatch.setitem(sys.modules, "skops.io", None)
    with pytest.raises(qfl.InputError, match=r"\.\[skops\]"):
        foreign_data("part", FOREST)
