import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import qfl_dask as qfl
from qfl_dask.evaluation.metrics import calibration
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.kernels.strata import stratified_folds
from qfl_dask.pixels.labelled import read_training_set
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

CUBE, TRUTH, _ = fields(60, 65, 4)
CORNERS = [(y, x) for y in range(1, 60, 15) for x in range(1, 65, 13)]
BOXES = [ground_box(y, x, y + 6, x + 11) for y, x in CORNERS]
NAMES = [f"class {TRUTH[corner]}" for corner in CORNERS[:-1]] + ["lone field"]


@pytest.fixture
def polygons(tmp_path):
    write_tiff(tmp_path / "cube.tif", CUBE, **GRID)
    return write_shapes(tmp_path / "fields.gpkg", BOXES, label=NAMES)


def splits_of(cube, labels, **asked):
    cube = qfl.open_raster(cube)
    training = read_training_set([(cube, qfl.open_labels(labels, like=cube))], 0)
    labelled, protocol = training.pixels, Protocol(**asked).settled(training)
    targets = np.unique(labelled.classes, return_inverse=True)[1]
    return labelled, protocol, list(protocol.splits(labelled, targets, np.random.default_rng(0)))


def test_polygons_are_held_out_whole_by_default(polygons, tmp_path):
    labelled, protocol, splits = splits_of(tmp_path / "cube.tif", polygons)
    assert (protocol.split, protocol.block_size, len(splits)) == ("spatial", None, 5)
    for training, tested in splits:
        assert set(labelled.shapes[training]).isdisjoint(labelled.shapes[tested])
        assert (
            cdist(labelled.positions[training], labelled.positions[tested], "chebyshev").min() > 5
        )
    np.testing.assert_array_equal(sum(tested for _, tested in splits), labelled.shapes < len(BOXES))


def test_the_largest_polygons_of_a_class_are_in_different_folds():
    sizes = np.array([80, 1, 60, 1, 1, 1, 50, 1, 1, 1, 1, 1])
    for seed in range(5):
        folds = stratified_folds(np.zeros(12, int), 5, np.random.default_rng(seed), sizes)
        assert sorted(np.sum(sizes[fold] > 1) for fold in folds) == [0, 0, 1, 1, 1]
        assert (sum(folds) == 1).all()


@pytest.mark.parametrize(("step", "split"), [(1, "spatial"), (2, "random")])
def test_points_that_touch_are_held_out_together_by_default(step, split):
    places = [(y, x + step * i) for y, x in CORNERS for i in range(3)]
    points = pd.DataFrame([(*at, TRUTH[at]) for at in places], columns=["row", "col", "label"])
    labelled, protocol, splits = splits_of(CUBE, points)
    assert protocol.split == split
    for training, tested in splits:
        assert set(labelled.regions[training]).isdisjoint(labelled.regions[tested])
    assert splits_of(CUBE, points, per_class=3)[1].split == "random"


def test_a_label_raster_is_held_out_in_blocks_with_a_buffer():
    assert splits_of(CUBE, TRUTH)[1].split == "random"
    labelled, _, splits = splits_of(CUBE, TRUTH, split="spatial", buffer=3, per_class=7)
    for training, tested in splits:
        assert (
            cdist(labelled.positions[training], labelled.positions[tested], "chebyshev").min() > 3
        )
        assert training.sum() == 21
    assert (sum(tested for _, tested in splits) == 1).all()


def test_a_class_of_one_field_is_listed_as_not_assessed(qfl_command, polygons):
    printed = qfl_command(
        "pixels evaluate cube.tif --labels fields.gpkg --trees 9 --json r.json"
    ).out
    result = json.loads(Path("r.json").read_text())
    assert (result["not_assessed"], result["n_tested"]) == (["lone field"], 19 * 66)
    assert "lone field" not in result["class_recall"]
    assert result["baselines"]["position only"]["overall_accuracy"]["mean"] < 0.4
    assert result["overall_accuracy"]["mean"] > 0.8
    for words in "whole polygons", "Baseline: position only", "Precision", "tested: lone field":
        assert words in printed


def test_one_polygon_a_class_cannot_be_evaluated(qfl_command, polygons):
    write_shapes(Path("few.gpkg"), BOXES[:3], label=NAMES[:3])
    with pytest.raises(SystemExit, match="several polygons or blocks apart"):
        qfl_command("pixels evaluate cube.tif --labels few.gpkg")


def test_calibration_error_is_the_gap_within_each_tenth():
    found = calibration(
        np.array([0.55] * 2 + [1.0] * 8), np.array([1, 0] + [1] * 6 + [0] * 2, bool)
    )
    assert found["expected_error"] == pytest.approx(0.2 * 0.05 + 0.8 * 0.25)
    assert [part["accuracy"] for part in found["bins"]] == [0.5, 0.75]


@pytest.mark.parametrize("block_size", [None, 20])
def test_ground_is_held_out_of_every_scene_that_shows_it(polygons, tmp_path, block_size):
    first = qfl.open_raster(tmp_path / "cube.tif")
    second = qfl.open_raster(tmp_path / "cube.tif", resolution=15)[:, 8:]
    dissolved = gpd.read_file(polygons).dissolve("label").reset_index()
    dissolved.to_file(tmp_path / "other.gpkg")
    sources = (first, polygons), (second, tmp_path / "other.gpkg")
    both = read_training_set([(x, qfl.open_labels(y, like=x)) for x, y in sources], 0)
    labelled = both.pixels
    ours, theirs = (labelled.take(labelled.raster == number) for number in (0, 1))
    ground = np.column_stack(
        [np.append(ours.y, theirs.y // 2 + 4), np.append(ours.x, theirs.x // 2)]
    )
    protocol, targets = Protocol(block_size=block_size).settled(both), labelled.classes - 1
    splits = list(protocol.splits(labelled, targets, np.random.default_rng(0)))
    assert len(splits) == 5
    for training, tested in splits:
        assert cdist(ground[training], ground[tested], "chebyshev").min() > 5
